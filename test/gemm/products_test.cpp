// Dense products: types, scales, layouts, sizes, strides and schedules.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::test {
namespace {

using enum DataType;
using enum Scaling;

using Products = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Products);

TEST_P(Products, TakeEveryPairOfTypes) {
  for (const DataType a : kDataTypes) {
    for (const DataType w : kDataTypes) {
      if (!can_multiply(a, w)) continue;
      expect_right(
          GemmCase{.m = 5, .product = {.n = 24, .k = 80, .a = {a}, .w = {w}, .c = {kFp16}}});
    }
  }
}

// The identity picks out each code of the other operand: subnormals and the largest value too.
TEST_P(Products, ReadEvery8BitCode) {
  for (const DataType type : kNarrowTypes) {
    for (const DataType a : {type, kFp16, kBf16}) {
      GemmCall call({.m = 16, .product = {.a = {a}, .w = {type}, .c = {kFp32}}});
      for (const GemmArgs* args : {&call.host_args(), &call.args()}) {
        std::vector<std::uint8_t> codes(256);
        std::vector<std::byte> identity(256 * bytes_of(a));
        for (int i = 0; i < 256; ++i) {
          codes[i] = std::isfinite(reference::values_of(type)[i]) ? i : 0;
          reference::encode(a, i % 17 == 0 ? 1 : 0, &identity[i * bytes_of(a)]);
        }
        ASSERT_TRUE(runtime::copy(args->weight.data, codes.data(), codes.size()).ok());
        ASSERT_TRUE(
            runtime::copy(const_cast<void*>(args->a.data), identity.data(), identity.size()).ok());
      }
      ASSERT_TRUE(call.chosen() != nullptr);
      EXPECT_EQ(call.run().failure, "") << name_of(a) << " × " << name_of(type);
    }
  }
}

TEST_P(Products, TakeEveryTypeOfCAndOfBias) {
  for (const auto& [c, bias] :
       {std::pair(kFp16, kFp32), std::pair(kBf16, kFp16), std::pair(kFp32, kBf16)}) {
    expect_right(GemmCase{.m = 9, .product = {.n = 40, .k = 64, .w = {.bias = bias}, .c = {c}}});
  }
}

TEST_P(Products, TakeEveryPairOfScalings) {
  for (const Scaling w : {kNone, kPerRow, kPerBlock}) {
    for (const Scaling a : {kNone, kPerRow, kPerBlock}) {
      expect_right(GemmCase{
          .m = 3,
          .product = {.n = 136, .k = 272, .a = {kE4m3, a}, .w = {.scaling = w, .bias = kFp32}}});
    }
    expect_right(GemmCase{.m = 3, .product = {.n = 136, .k = 272, .w = {kE4m3, w}}});
  }
}

TEST_P(Products, FollowTheStridesOfTheScales) {
  for (const Scaling scaling : {kPerRow, kPerBlock}) {
    for (const ScaleOrder order : {ScaleOrder::kByRow, ScaleOrder::kByBlock, ScaleOrder::kShared}) {
      expect_right_on_each_kind(GemmCase{
          .m = 7,
          .product = {.k = 260, .a = {kE4m3, scaling, order, 3}, .w = {.scaling = scaling}}});
    }
  }
}

TEST_P(Products, ReadEveryLayout) {
  using enum WeightLayout;
  for (const WeightLayout layout :
       {kStripes16, kStripes32, kStripes16Interleaved, kStripes16Narrow}) {
    ProductCase product{
        .n = 270, .k = 41, .a = {kE5m2Fnuz}, .w = {.scaling = kPerRow, .layout = layout}};
    expect_right(GemmCase{.m = 2, .product = product});
    if (layout == kStripes16Narrow) continue;
    product.a = {};
    product.w.scaling = kNone;
    expect_right(GemmCase{.m = 2, .product = product});
  }
}

TEST_P(Products, NeedNoPadding) {
  for (const auto [m, n, k] :
       {std::array{1, 1, 1}, {2, 15, 7}, {17, 17, 9}, {33, 129, 65}, {3, 5, 0}}) {
    for (const DataType type : {kFp16, kE4m3}) {
      expect_right(
          GemmCase{.m = m, .product = {.n = n, .k = k, .a = {type}, .w = {.bias = kBf16}}});
    }
  }
}

TEST_P(Products, TakeViewsOfWiderBuffers) {
  expect_right_on_each_kind(GemmCase{
      .m = 19,
      .product = {.n = 40, .k = 72, .a = {.rows = {.gap = 32}}, .c = {.rows = {.gap = 48}}}});
}

TEST_P(Products, TakeAnyAlignmentAndDirection) {
  for (const Rows& a : {Rows{.offset = 1}, Rows{.gap = 1}, Rows{.step = Step::kBackward},
                        Rows{.step = Step::kBroadcast}}) {
    for (const DataType type : {kBf16, kE4m3}) {
      expect_right(GemmCase{.m = 6,
                            .product = {.n = 24,
                                        .k = 48,
                                        .a = {.dtype = type, .rows = a},
                                        .w = {.bias = kFp16, .bias_rows = a},
                                        .c = {.rows = {a.offset, a.gap}}}});
    }
  }
}

// Integers leave no room for a lost, doubled or rounded term, however long the sum is.
TEST_P(Products, SplitKAddsEveryTermOnce) {
  for (const bool workspace : {false, true}) {
    GemmCase c{.m = 5,
               .product = {.n = 24,
                           .k = 1040,
                           .w = {.bias = kFp32},
                           .c = {kFp16},
                           .exact = true,
                           .workspace = workspace}};
    for (const int parts : {0, 2, 3}) {
      c.split_k = parts;
      expect_right_on_each_kind(c);
    }
    c.split_k = kMaxSplitK;  // More parts than steps.
    c.product.k = 144;
    expect_right(c);
  }
}

TEST_P(Products, SplitKKeepsEachBlockWithItsScales) {
  expect_right_on_each_kind(GemmCase{.m = 3,
                                     .product = {.k = 592,
                                                 .a = {kE4m3, kPerBlock},
                                                 .w = {.scaling = kPerBlock},
                                                 .workspace = true},
                                     .split_k = 3});
}

// Each part is beyond fp16's range, and their sum is 0.
TEST_P(Products, SplitKAddsFloats) {
  GemmCase c{.product = {.k = 256,
                         .a = {.values = {Distribution::kConstant, 1024}},
                         .w = {.values = {Distribution::kConstant, 16}},
                         .c = {kFp16},
                         .workspace = true},
             .split_k = 2};
  for (const auto& [instance, fitted] : each_kind(c)) {
    GemmCall call(fitted);
    std::vector<std::uint16_t> negative(128);
    for (std::uint16_t& code : negative) reference::encode(fitted.product.a.dtype, -1024, &code);
    for (const GemmArgs* args : {&call.host_args(), &call.args()}) {
      ASSERT_TRUE(runtime::copy(const_cast<void*>(args->a.data), negative.data(), 256).ok());
    }
    const Verdict verdict = call.run(instance);
    EXPECT_EQ(verdict.failure, "") << instance->name;
    EXPECT_EQ(verdict.o_error, 0) << instance->name;
  }
}

TEST_P(Products, APersistentBlockTakesTileAfterTile) {
  const int units = current_device().compute_units;
  for (auto [instance, c] : each_kind(GemmCase{.schedule = GemmSchedule::kPersistent})) {
    const GemmConfig& config = instance->config;
    c.m = (units * config.blocks_per_cu + 1) * config.block_m - 5;
    c.product.n = config.block_n + 8;
    c.product.k = config.block_k + 16;
    expect_right_on(*instance, c);
  }
}

TEST_P(Products, APersistentKernelSplitsK) {
  expect_right(GemmCase{.m = 70,
                        .product = {.n = 136, .k = 272, .workspace = true},
                        .split_k = 2,
                        .schedule = GemmSchedule::kPersistent});
}

TEST_P(Products, OverflowToInfinity) {
  expect_right_on_each_kind(
      GemmCase{.m = 4, .product = {.k = 64, .a = {.values = {.magnitude = 6e4F}}, .c = {kFp16}}});
}

}  // namespace
}  // namespace kiln::test
