// The slim kernel of sm_90a's decode instances, under each of its plans.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "kiln/host/attention_params.hpp"
#include "kiln/host/slim_plan.hpp"
#include "support/attention_call.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

std::vector<const ForwardInstance*> slim_instances(int most_cache_bytes) {
  std::vector<const ForwardInstance*> found;
  if (std::ranges::count(targets(), Target::kSm90a) == 0) return found;
  for (const ForwardInstance& each : attention_forward_instances()) {
    const ForwardConfig& config = each.config;
    if (config.decode && host::has_slim_kernel(config) &&
        bytes_of(config.kv_dtype) <= most_cache_bytes) {
      found.push_back(&each);
    }
  }
  return found;
}

struct Cutting {
  Cuts cuts = Cuts::kEven;
  int shares = 1;
  bool clustered = false;
};

class Slim : public testing::TestWithParam<const ForwardInstance*> {
 protected:
  static const ForwardConfig& config() { return GetParam()->config; }
  static bool has_8_bit_cache() { return bytes_of(config().kv_dtype) == 1; }

  static AttentionCase decoding(const std::vector<int>& lengths) {
    AttentionCase c{.dtype = config().dtype,
                    .batch = static_cast<int>(lengths.size()),
                    .head_ratio = 4,
                    .head_dim_qk = config().head_dim_qk,
                    .head_dim_v = config().head_dim_v,
                    .keys = {.lengths = lengths, .form = LengthForm::kLengths},
                    .lse = true,
                    .sink_logits = {Per::kHead},
                    .cache = {.page_size = 16},
                    .workspace = true};
    if (has_8_bit_cache()) {
      c.kv_dtype = config().kv_dtype;
      c.k_descale = c.v_descale = {Per::kSequence};
    }
    return c;
  }

  // As on a chip of so many compute units.
  static void expect_right(const AttentionCase& c, int compute_units,
                           std::optional<Cutting> expected) {
    SCOPED_TRACE(print_record(c));
    AttentionCall call(c);
    const ForwardParams params = host::make_params(call.args());
    Device device = current_device();
    device.compute_units = compute_units;
    ASSERT_TRUE(host::is_slim(params));
    const DecodeParams plan = host::plan_slim_decode(params, device).params;
    if (expected) {
      EXPECT_EQ(std::tuple(plan.cuts, plan.shares.value(), plan.peer_bits != 0),
                std::tuple(expected->cuts, expected->shares, expected->clustered));
    }
    reference::throw_if_error(GetParam()->launch(params, device, nullptr));
    EXPECT_EQ(call.check(GetParam()).failure, "");
  }

 private:
  ScopedOptions options_{{.target = Target::kSm90a}};
};

class SlimOn8Bits : public Slim {};

std::string slim_name(const testing::TestParamInfo<const ForwardInstance*>& info) {
  const ForwardConfig& config = info.param->config;
  return std::string(name_of(config.dtype)) + "_" + std::string(name_of(config.kv_dtype)) + "_d" +
         std::to_string(config.head_dim_qk);
}

INSTANTIATE_TEST_SUITE_P(, Slim, testing::ValuesIn(slim_instances(2)), slim_name);
INSTANTIATE_TEST_SUITE_P(, SlimOn8Bits, testing::ValuesIn(slim_instances(1)), slim_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Slim);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SlimOn8Bits);

TEST_P(Slim, ClustersMergeTheirParts) {
  for (const auto& [blocks, keys, heads] : {std::tuple(2, 130, 1), {4, 300, 8}, {8, 529, 7}}) {
    AttentionCase c = decoding({keys, 17, 0});
    c.head_ratio = heads;
    c.workspace = blocks == 4;
    expect_right(c, 132, Cutting{.shares = blocks, .clustered = true});
  }
}

TEST_P(Slim, ManyShortSequencesStayWhole) {
  AttentionCase c = decoding({70, 1, 64, 33, 16});
  c.num_heads_kv = 2;
  c.cache = {.slots = true, .spare = 2, .appended = 1};
  expect_right(c, 2, Cutting{});
}

// Above 32 sequences a lane adds up several, and no block guesses.
TEST_P(Slim, BalancesSequencesThatMightBeLong) {
  for (const int batch : {4, 35}) {
    AttentionCase c = decoding({3, 0, 700, 16});
    c.batch = batch;
    c.keys.padding = 17000;
    c.keys.lengths.resize(batch, 1);
    const int shares = has_8_bit_cache() ? (batch == 4 ? 36 : 35) : (batch == 4 ? 16 : 19);
    expect_right(c, 19, Cutting{.cuts = Cuts::kBalanced, .shares = shares});
  }
}

TEST_P(Slim, OneLongSequenceIsCutEvenly) {
  expect_right(decoding({9000}), 3, Cutting{.shares = has_8_bit_cache() ? 6 : 3});
}

// A wave looks up 32 blocks of 16 keys at a time.
TEST_P(Slim, FollowsALongTableOfAnyPageSize) {
  for (const int page_size : {16, 48, 0}) {
    AttentionCase c = decoding({4 * 16 * 67 + 5});
    c.cache.page_size = page_size;
    c.workspace = false;
    expect_right(c, 1, Cutting{});
  }
}

TEST_P(Slim, TakesSeveralQueriesWindowsAndSmallerHeads) {
  for (const int window : {0, 5, 150}) {
    AttentionCase c = decoding({260, 2});
    c.head_ratio = 2;
    c.num_heads_kv = 3;
    c.queries.lengths = {4};
    const int vector = 16 / bytes_of(config().kv_dtype);
    c.head_dim_qk -= vector;
    c.head_dim_v -= 3 * vector;
    c.o.offset = 1;
    c.mask = {.left = window, .right = 0};
    expect_right(c, 20, Cutting{.shares = 2, .clustered = true});
  }
}

// Against an 8-bit cache, bf16 queries become fp16, each row by its own factor.
TEST_P(Slim, KeepsQueriesOfAnySize) {
  for (const int exponent : {-40, 40}) {
    const int shift = config().dtype == DataType::kBf16 ? exponent : exponent / 8;
    AttentionCase c = decoding({40});
    c.head_ratio = kSlimRows;
    c.q.values = {Distribution::kOutliers, std::ldexp(1.F, shift)};
    c.scale = std::ldexp(0.1F, -shift);
    expect_right(c, 1, Cutting{});
  }
}

TEST_P(SlimOn8Bits, TakesDescalesOfAnySign) {
  for (const float magnitude : {-2.F, 0.F}) {
    AttentionCase c = decoding({40, 0, 7});
    c.num_heads_kv = 2;
    c.k_descale.magnitude = magnitude;
    c.v_descale.magnitude = -3;
    expect_right(c, 1, Cutting{});
  }
}

// With one key, O is V and the LSE is the score.
TEST_P(SlimOn8Bits, ReadsEveryFiniteCodeExactly) {
  AttentionCase c = decoding({1});
  c.num_heads_kv = 256 / c.head_dim_v;
  c.cache = {};
  c.sink_logits = c.v_descale = {};
  AttentionCall call(c, [](auto& /*q*/, auto& k, auto& v) {
    for (int code = 0; code < 256; ++code) {
      const bool is_nan = code % 128 == 127;
      static_cast<std::uint8_t*>(k.data)[code] = is_nan ? 0 : code;
      static_cast<std::uint8_t*>(v.data)[code] = is_nan ? 0 : code;
    }
  });
  ASSERT_TRUE(host::is_slim(host::make_params(call.args())));
  const Verdict verdict = call.run(GetParam());
  EXPECT_EQ(verdict.failure, "");
  EXPECT_EQ(verdict.o_error, 0);
}

TEST_P(Slim, IsRightForRandomCalls) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1U)); };
    std::vector<int> lengths(1 + up_to(4));
    for (int& length : lengths) length = up_to(1 << up_to(9));
    AttentionCase c = decoding(lengths);
    c.seed = seed;
    c.num_heads_kv = 1 + up_to(1);
    c.head_ratio = 1 + up_to(7);
    c.queries.lengths = {1 + up_to(kSlimRows / c.head_ratio - 1)};
    c.keys.padding = 1 + 9000 * up_to(1);
    c.cache.page_size = 16 * up_to(2);
    if (up_to(1) == 0) c.mask = {.left = up_to(200), .right = up_to(2)};
    expect_right(c, 1 + up_to(20), std::nullopt);
  }
}

TEST_P(Slim, LeavesToTheOtherKernelWhatItCannotDo) {
  using Change = void (*)(AttentionCase&);
  for (const Change change : std::initializer_list<Change>{
           [](AttentionCase& c) { c.head_ratio = 9; },
           [](AttentionCase& c) { c.queries.form = LengthForm::kLengths; },
           [](AttentionCase& c) { c.keys.form = LengthForm::kCumulative; },
           [](AttentionCase& c) { c.cache.page_size = 24; },
           [](AttentionCase& c) { c.cache.first_keys = {3}; },
           [](AttentionCase& c) { c.cache.unknown_sizes = true; },
           [](AttentionCase& c) { c.mask = {.left = 5, .right = 0, .sink_tokens = 2}; },
           [](AttentionCase& c) { c.soft_cap.cap = 3; },
           [](AttentionCase& c) { c.alibi = {Per::kHead}; },
           [](AttentionCase& c) { c.bias.on = true; }, [](AttentionCase& c) { c.scale = -1.F; },
           [](AttentionCase& c) { c.q.layout.offset = 1; },
           [](AttentionCase& c) { c.v.layout.offset = 1; },
           [](AttentionCase& c) { c.batch_invariant = true; }}) {
    AttentionCase c = decoding({40});
    change(c);
    EXPECT_FALSE(host::is_slim(host::make_params(AttentionCall(c).args()))) << print_record(c);
  }
}

}  // namespace
}  // namespace kiln::test
