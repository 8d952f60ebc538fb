// quantize(), against its rule to the last bit.
#include "exact_calls.hpp"
#include "support/on_target.hpp"
#include "support/quantize_call.hpp"

namespace kiln::test {
namespace {

using Quantizing = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Quantizing);

TEST_P(Quantizing, TakesEveryPairOfTypesAndEveryScaling) {
  std::uint64_t seed = 0;
  for (const DataType source : kWideTypes) {
    for (const DataType values : kByteTypes) {
      for (const Scaling scaling : {Scaling::kNone, Scaling::kPerRow, Scaling::kPerBlock}) {
        expect_exact<QuantizeCall>(
            {.source = source, .values = values, .scaling = scaling, .seed = ++seed});
      }
    }
  }
}

// Teams of one thread, of a wave, of several waves, and rows that do not fit the registers.
TEST_P(Quantizing, TakesRowsOfAnyLength) {
  for (const int k : {0, 1, 33, 1024, 2056, 4096, 8192, 8200, 16391}) {
    for (const Scaling scaling : {Scaling::kPerRow, Scaling::kPerBlock}) {
      expect_exact<QuantizeCall>({.k = k, .scaling = scaling, .seed = static_cast<unsigned>(k)});
    }
  }
}

TEST_P(Quantizing, FollowsAnyStridesAndAlignment) {
  Random random(1);
  for (int round = 0; round < 12; ++round) {
    expect_exact<QuantizeCall>({.m = random.between(1, 70),
                                .k = random.pick({8, 100, 128, 264}),
                                .source = kWideTypes[round % 3],
                                .scaling = random.pick({Scaling::kPerRow, Scaling::kPerBlock}),
                                .gap = random.pick({0, 3, 8, -600}),
                                .shift = random.pick({0, 1, 4}),
                                .transposed_scales = random.one_in(2),
                                .seed = random.bits()});
  }
}

TEST(Quantize, ReachesRowsOver4GigabytesApart) {
  expect_exact<QuantizeCall>({.m = 2, .gap = std::int64_t{1} << 32});
}

TEST(Quantize, DoesNothingWithNoRows) {
  EXPECT_EQ(quantize({.k = 8, .source = {DataType::kFp16}, .values = {DataType::kE5m2}}).message(),
            "");
}

TEST(Quantize, NamesTheArgumentAtFault) {
  using Args = QuantizeArgs;
  const QuantizeCall call({.scaling = Scaling::kPerBlock});
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return quantize(args); },
      {{"m", [](Args& args) { args.m = -1; }},
       {"k", [](Args& args) { args.k = -1; }},
       {"source.dtype", [](Args& args) { args.source.dtype = DataType::kE4m3; }},
       {"values.dtype", [](Args& args) { args.values.dtype = DataType::kFp16; }},
       {"source.data", [](Args& args) { args.source.data = nullptr; }},
       {"source.row_stride", [](Args& args) { args.source.row_stride = INT64_MIN; }},
       {"values.row_stride", [](Args& args) { args.values.row_stride = 255; }},
       {"values.data", [](Args& args) { args.source.data = args.values.data; }},
       {"scales.scaling", [](Args& args) { args.scales.scaling = static_cast<Scaling>(4); }},
       {"scales.data", [](Args& args) { args.scales.scaling = Scaling::kNone; }},
       {"scales.data", [](Args& args) { args.scales.data = nullptr; }},
       {"scales.data", [](Args& args) { args.values.data = args.scales.data; }},
       {"scales.block_stride", [](Args& args) { args.scales.block_stride = 0; }},
       {"scales.row_stride", [](Args& args) { args.scales.row_stride = 1; }}});
}

}  // namespace
}  // namespace kiln::test
