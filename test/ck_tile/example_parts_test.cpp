// What the example's output line does not show: its lengths, its work, and that its check can fail.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "example_process.hpp"
#include "forward/check.hpp"
#include "forward/summary.hpp"
#include "forward/tensors.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

struct ForwardProblem {
  example::ForwardOptions options;
  example::ForwardTensors tensors;
};

ForwardProblem problem_of(const std::string& flags, example::BuiltApis built = {}) {
  const std::vector<std::string> words = split_words(flags);
  const example::CommandLine line(example::forward_flags(),
                                  std::vector<std::string_view>(words.begin(), words.end()));
  example::Random random = example::read_random(line);
  const example::ForwardOptions options = example::read_forward_options(line, random, built);
  return {options, example::make_tensors(options, random)};
}

TEST(ExampleLengths, MissingOnesVaryAroundTheLastAndKeepItsTotal) {
  const auto shape = problem_of("-mode=1 -b=9 -h=1 -d=8 -s=7,100 -s_kpad=120").options.shape;
  const std::vector<int>& lengths = shape.queries.lengths;
  EXPECT_EQ(lengths[0], 7);
  EXPECT_EQ(lengths[1], 100);
  EXPECT_EQ(std::accumulate(lengths.begin(), lengths.end(), 0), 7 + 8 * 100);
  EXPECT_GT(std::set(lengths.begin(), lengths.end()).size(), 3U);
  EXPECT_THAT(lengths, Each(testing::Le(120)));
  EXPECT_EQ(shape.keys.lengths, lengths);
  EXPECT_THAT(shape.keys.capacities, Each(120));
}

TEST(ExampleLengths, TheLastEffectiveLengthStandsForTheRest) {
  const auto shape = problem_of("-b=3 -h=1 -d=8 -s=50 -kv_eff_lens=0,20").options.shape;
  EXPECT_THAT(shape.keys.lengths, ElementsAre(0, 20, 20));
  EXPECT_THAT(shape.keys.capacities, Each(50));
  EXPECT_THAT(shape.queries.lengths, Each(50));
}

TEST(ExampleInputs, FollowTheSeedAndHavePoisonedPadding) {
  const auto keys_with = [](const std::string& seed) {
    return problem_of("-b=1 -h=1 -d=8 -s=4 -kv_eff_lens=3 -seed=" + seed).tensors.k.bytes();
  };
  const auto keys = keys_with("5");
  EXPECT_EQ(keys, keys_with("5"));
  EXPECT_NE(keys, keys_with("6"));
  for (std::size_t i = 0; i < keys.size() / 2; ++i) {
    EXPECT_EQ(std::isnan(reference::decode(DataType::kFp16, &keys[2 * i])), i >= 24) << i;
  }
}

TEST(ExampleWork, CountsEachSequencesVisiblePairs) {
  const ForwardProblem problem =
      problem_of("-mode=1 -b=2 -h=4 -h_k=2 -s=3,2 -s_k=3,5 -d=16 -d_v=8 -mask=b");
  const example::Work work = example::work_of(problem.options);
  EXPECT_EQ(work.flops, 2 * (6 + 9) * (16 + 8) * 4);
  EXPECT_EQ(work.bytes, (5 * 4 + 8 * 2) * (16 + 8) * 2);
  const example::Performance performance = example::performance_of({4e12, 6e9}, 2000);
  EXPECT_DOUBLE_EQ(performance.tflops, 2);
  EXPECT_DOUBLE_EQ(performance.gigabytes_per_second, 3);
}

TEST(ExampleCheck, ToleranceIsUpstreams) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const example::Tolerance tolerance{.relative = 0.01, .absolute = 0.1};
  EXPECT_TRUE(tolerance.accepts(-101.09, -100));
  EXPECT_FALSE(tolerance.accepts(-101.11, -100));
  EXPECT_TRUE(tolerance.accepts(-kInfinity, -kInfinity));
  EXPECT_FALSE(tolerance.accepts(-1e30, -kInfinity));
  EXPECT_FALSE(tolerance.accepts(std::nan(""), 0));
}

// With one key, O is V's only row: the right answer needs no kernel.
TEST(ExampleCheck, FindsPoisonAWrongValueAndWrittenPadding) {
  ForwardProblem problem = problem_of("-b=1 -h=1 -s=2 -q_eff_lens=1 -s_k=1 -d=8");
  const auto faults = [&] {
    return example::find_faults(problem.options, problem.tensors, reference::Processor::kCpu);
  };
  auto& o = problem.tensors.o.bytes();
  EXPECT_THAT(faults(), HasSubstr("O: 8 wrong"));
  std::ranges::copy(problem.tensors.v.bytes(), o.begin());
  EXPECT_EQ(faults(), "");

  problem.options.lse = true;
  EXPECT_THAT(faults(), HasSubstr("LSE: 1 wrong"));
  o[16] = 0;
  EXPECT_THAT(faults(), HasSubstr("O: 1 written in the padding"));
  reference::encode(DataType::kFp16, reference::decode(DataType::kFp16, &o[6]) + 0.003F, &o[6]);
  EXPECT_THAT(faults(), HasSubstr("O: 1 wrong; the first, at sequence 0, head 0, row 0, column 3"));
}

TEST(ExampleCheck, FindsRandomBytesThatWereNotStoredAndSkippedRowsThatWere) {
  ForwardProblem problem = problem_of("-mode=1 -b=2 -h=1 -s=2,5 -d=8 -p_drop=0.5 -min_seqlen_q=2");
  problem.tensors.o.bytes().front() = 0;
  EXPECT_THAT(example::find_faults(problem.options, problem.tensors, reference::Processor::kCpu),
              testing::AllOf(HasSubstr("O: 40 wrong"), HasSubstr("O: 1 written in the padding"),
                             HasSubstr("Random bytes: 25 wrong")));
}

TEST(ExampleCheck, FindsAnAppendThatWroteTooLittleOrTooMuch) {
  ForwardProblem problem = problem_of("-b=1 -h=1 -s=3 -d=8 -s_knew=2 -page_block_size=2");
  example::CacheTensors& cache = problem.tensors.cache;
  cache.v = cache.expected_v;
  *cache.v.at({cache.block_table.back(), 0, 1, 7}) = 0;
  EXPECT_THAT(example::find_faults(problem.options, problem.tensors, reference::Processor::kCpu),
              testing::AllOf(HasSubstr("K's cache: 16 wrong"), HasSubstr("V's cache: 1 wrong")));
}

TEST(ExampleRoute, IsTheFirstBuiltApiThatServesTheFlags) {
  using enum example::Route;
  const auto route = [](const std::string& flags, example::BuiltApis built = {}) {
    return problem_of("-b=1 -h=1 -d=16 -s=4 " + flags, built).options.cache.route;
  };
  EXPECT_EQ(route("-num_splits=0"), kFwd);
  EXPECT_EQ(route("-num_splits=0 -s_k=4096"), kSplitKv);
  EXPECT_EQ(route("-s_knew=1"), kPagedKv);
  EXPECT_EQ(route("-page_block_size=2 -num_splits=2"), kSplitKv);
  EXPECT_EQ(route("-cache_batch_idx=1", {.pagedkv = false}), kSplitKv);
  EXPECT_EQ(route("-s_knew=1", {.splitkv = false, .pagedkv = false}), kFwd);

  testing::internal::CaptureStderr();
  EXPECT_EQ(route("-s_knew=1 -page_block_size=2 -num_splits=2", {false, false, false}), kFwd);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("-s_knew=1: ignored"), HasSubstr("-num_splits=2: ignored"),
                             HasSubstr("-page_block_size=2: ignored")));
}

TEST(ExampleInputs, SlopesAreTheAlibiPapers) {
  EXPECT_THAT(problem_of("-h=6 -s=1 -bias=a").tensors.slopes,
              ElementsAre(0x1p-2F, 0x1p-4F, 0x1p-6F, 0x1p-8F, 0x1p-1F, 0x1p-3F));
}

}  // namespace
}  // namespace kiln::test
