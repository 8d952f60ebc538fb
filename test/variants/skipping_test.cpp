// A variant's empty blocks cost nothing, and its full ones no mask.
#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "harness.hpp"
#include "kiln/host/attention_params.hpp"
#include "kiln/host/last_round_plan.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln::test {
namespace {

constexpr int kStripes = 5;

AttentionCase striped_case() {
  AttentionCase c = variant_case();
  c.batch = c.head_ratio = 1;
  c.keys.lengths = {kStripes * Handmade::kStripeKeys};
  c.bias.on = true;
  return c;
}

void expect_stripes_right(const AttentionCase& c, std::uint32_t hidden, bool mask_hides_all) {
  AttentionCall call(c);
  write_mask_as_bias(
      call, [&](int, int, int, int key) { return Handmade{.hidden_stripes = hidden}.shows(key); });
  expect_same_as(call, without_bias(call),
                 Handmade{.hidden_stripes = hidden, .mask_hides_all = mask_hides_all});
}

TEST(EmptyBlocks, MayLieAtTheEndsInTheMiddleOrEverywhere) {
  on_each_target<Handmade>([] {
    for (const std::uint32_t hidden : {0b10101U, 0b01110U, 0b11111U}) {
      expect_stripes_right(striped_case(), hidden, false);
    }
  });
}

TEST(EmptyBlocks, MayLieInAWindowOrAmongItsSinkTokens) {
  on_each_target<Handmade>([] {
    AttentionCase c = striped_case();
    c.mask = {.left = 600, .right = 0, .sink_tokens = 400};
    for (const std::uint32_t hidden : {0b01001U, 0b11100U}) expect_stripes_right(c, hidden, false);
  });
}

TEST(EmptyBlocks, MayFillAPieceOfACutTile) {
  on_each_target<Handmade>([] {
    AttentionCase c = striped_case();
    c.queries.lengths = {40};
    c.workspace = true;
    expect_stripes_right(c, 0b01110U, false);
    if (current_device().target != Target::kSm90a) return;

    const AttentionCall call(c);
    const AttentionArgs args = without_bias(call);
    const ForwardConfig& config = explain_attention_forward(args, Handmade{}).chosen->config;
    const auto plan = host::plan_last_round(host::make_params(args), config, 1, current_device());
    EXPECT_GT(plan.round.workers, 2U);
  });
}

TEST(FullBlocks, DoNotAskLogitsMask) {
  on_each_target<Handmade>([] { expect_stripes_right(striped_case(), 0b01111U, true); });
}

#if defined(KILN_BACKEND_EMULATOR)

using Counts = std::map<std::string, std::int64_t>;

Counts matrix_instructions(const AttentionArgs& args, const auto& variant, int times = 1) {
  Counts counts;
  run_on_each_instance(args, variant, [&](const ForwardInstance& instance) {
    counts[instance.name] = times * emulator::last_statistics().matrix_instructions;
    EXPECT_GT(counts[instance.name], 0);
  });
  return counts;
}

TEST(EmptyBlocks, CostNoMatrixInstruction) {
  on_each_target<Handmade>([] {
    AttentionCase c = striped_case();
    c.queries.lengths = {64};
    const AttentionCall call(c);
    const AttentionArgs args = without_bias(call);
    AttentionArgs two_stripes = args;
    two_stripes.keys.max_length = 2 * Handmade::kStripeKeys;
    EXPECT_EQ(matrix_instructions(args, Handmade{.hidden_stripes = 0b10101U}),
              matrix_instructions(two_stripes, Handmade{}));
  });
}

TEST(EmptyBlocks, LeaveTwoDocumentsTheWorkOfTwoSequences) {
  on_each_target<DocumentMask>([] {
    constexpr int kLength = 768;  // Whole tiles of every instance.
    AttentionCase c = variant_case();
    c.batch = c.head_ratio = 1;
    c.queries.lengths = c.keys.lengths = {2 * kLength};
    const AttentionCall call(c);
    std::vector<std::int32_t> documents(std::size_t{2} * kLength);
    std::fill_n(documents.begin() + kLength, kLength, 1);
    const reference::DeviceBuffer device_documents(documents);
    const DocumentMask mask{{}, device_documents.data()};
    AttentionArgs first = call.args();
    first.queries.max_length = first.keys.max_length = kLength;
    EXPECT_EQ(matrix_instructions(call.args(), mask), matrix_instructions(first, mask, 2));
  });
}

#endif

// Shows the keys of a sorted list, and counts the questions.
struct ListedKeys : VariantBase {
  const std::vector<int>* keys;
  int* questions;

  Visibility ClassifyBlock(const auto& /*params*/, std::uint32_t /*batch*/, ScoreBlock block,
                           std::uint32_t /*head*/, std::uint32_t /*kv_head*/) const {
    ++*questions;
    const auto first = std::ranges::lower_bound(*keys, static_cast<int>(block.first_key));
    const bool empty = first == keys->end() || *first > static_cast<int>(block.last_key);
    return empty ? Visibility::kEmpty : Visibility::kPartial;
  }
};

struct SingleKeyBlocks {
  using Variant = ListedKeys;
  using Hooks = VariantTraits<ListedKeys>;
  static constexpr int kBlockM = 1;
  static constexpr int kBlockN = 1;
};

// From the first to the last.
std::vector<int> visited_blocks(const std::vector<int>& shown, int blocks, int& questions) {
  ForwardParams params{};
  params.heads_per_kv = 1;
  const ListedKeys variant{{}, &shown, &questions};
  std::memcpy(params.variant.data, &variant, sizeof(variant));
  Work work{};
  work.queries.length = 1;
  work.keys.length = blocks;
  work.last_block = blocks - 1;
  work.trim_window<SingleKeyBlocks>(params);

  std::vector<int> visited;
  for (int block = work.last_block; block >= 0;
       block = work.visible_block_after<SingleKeyBlocks>(params, block)) {
    visited.insert(visited.begin(), block);
  }
  return visited;
}

TEST(BlockWalk, VisitsExactlyTheBlocksThatAreNotEmpty) {
  constexpr int kBlocks = 11;
  int questions = 0;
  for (unsigned pattern = 1; pattern < 1U << kBlocks; ++pattern) {
    std::vector<int> shown;
    for (unsigned rest = pattern; rest != 0; rest &= rest - 1) {
      shown.push_back(std::countr_zero(rest));
    }
    ASSERT_EQ(visited_blocks(shown, kBlocks, questions), shown);
  }
  EXPECT_EQ(visited_blocks({}, kBlocks, questions).size(), 1);
}

TEST(BlockWalk, GallopsOverEmptyRanges) {
  const std::vector<int> shown{1'000'003, 7'654'321};
  int questions = 0;
  EXPECT_EQ(visited_blocks(shown, 1 << 23, questions), shown);
  EXPECT_LE(questions, 3 * 4 * 23);  // Three gaps, and at most four for each doubling.
}

}  // namespace
}  // namespace kiln::test
