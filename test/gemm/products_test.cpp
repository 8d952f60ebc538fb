// Dense products: types, scales, layouts, sizes, strides and schedules.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/numeric/output_rounding.hpp"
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
      if (!can_multiply({a}, {w})) continue;
      expect_right(
          GemmCase{.m = 5, .product = {.n = 24, .k = 80, .a = {a}, .w = {w}, .c = {kFp16}}});
    }
  }
}

// Replaces the first elements of A, or of the packed weight, on the host and on the device.
enum class Operand { kA, kW };

void replace(const GemmCall& call, Operand operand, const std::vector<float>& values) {
  const DataType type =
      operand == Operand::kA ? call.args().a.dtype : call.args().weight.format.dtype;
  std::vector<std::byte> bytes(values.size() * bytes_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    reference::encode(type, values[i], &bytes[i * bytes_of(type)]);
  }
  for (const GemmArgs* args : {&call.host_args(), &call.args()}) {
    void* data = operand == Operand::kA ? const_cast<void*>(args->a.data) : args->weight.data;
    reference::throw_if_error(runtime::copy(data, bytes.data(), bytes.size()));
  }
}

void expect_each_server_right(GemmCall& call) {
  ASSERT_FALSE(call.servers().empty());
  for (const GemmInstance* instance : call.servers()) {
    EXPECT_EQ(call.run(instance).failure, "")
        << instance->name << " with " << name_of(call.args().weight.format.dtype);
  }
}

// The identity picks out each code of the other operand: subnormals and the largest value too.
TEST_P(Products, ReadEvery8BitCode) {
  std::vector<float> identity(256);
  for (int i = 0; i < 256; i += 17) identity[i] = 1;
  for (const DataType type : kNarrowTypes) {
    std::vector<float> values;
    for (const float value : reference::values_of(type))
      values.push_back(std::isfinite(value) ? value : 0);
    for (const DataType a : {type, kFp16, kBf16}) {
      GemmCall call({.m = 16, .product = {.a = {a}, .w = {type}, .exact = true}});
      replace(call, Operand::kA, identity);
      replace(call, Operand::kW, values);
      expect_each_server_right(call);
    }
  }
}

TEST_P(Products, KeepANanInItsRowOrColumn) {
  for (const DataType type : kNarrowTypes) {
    for (const DataType a : {type, kFp16, kBf16}) {
      GemmCall call({.m = 3, .product = {.a = {a}, .w = {type}}});
      replace(call, Operand::kA, {1, std::nanf("")});
      replace(call, Operand::kW, {std::nanf("")});
      expect_each_server_right(call);
    }
  }
}

// FNUZ has no −0: that code is its NaN.
TEST_P(Products, ATinyNegativeWeightIsPackedAsZeroInFnuz) {
  const reference::DeviceBuffer source(std::vector{-1e-6F});
  reference::DeviceBuffer<std::uint8_t> packed(256);
  for (const auto& [type, code] : {std::pair(kE4m3Fnuz, 0x00), {kE5m2Fnuz, 0x00}, {kE4m3, 0x80}}) {
    packed.fill_bytes(0xff);
    ASSERT_EQ(pack_weight({kFp32, source.data(), 1}, {{type}, 1, 1, 1, packed.data()}).message(),
              "");
    EXPECT_EQ(packed.download()[0], code) << name_of(type);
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
  GemmCase c{.m = 5,
             .product = {.n = 24, .k = 1040, .w = {.bias = kFp32}, .c = {kFp16}, .exact = true}};
  expect_right_on_each_kind(c);
  c.product.workspace = true;
  for (const int parts : {0, 2, 3}) {
    c.split_k = parts;
    expect_right_on_each_kind(c);
  }
  c.split_k = kMaxSplitK;  // More parts than steps.
  c.product.k = 144;
  expect_right(c);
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
    replace(call, Operand::kA, std::vector<float>(128, -1024));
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

// Each sum is 1 + 3 · 2⁻⁹, three quarters of the way from one bf16 to the next.
TEST_P(Products, RoundBf16AsTheBuildSays) {
  constexpr float kRounded = kBf16Rounding == Bf16Rounding::kNearestEven ? 1 + 0x1p-7F : 1;
  const GemmCase c{.product = {.k = 256,
                               .a = {.values = {Distribution::kConstant, 0}},
                               .w = {.values = {Distribution::kConstant, 16}}}};
  for (const auto& [instance, fitted] : each_kind(c)) {
    GemmCall call(fitted);
    replace(call, Operand::kA, {1, 3 * 0x1p-9F});
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
    EXPECT_EQ(reference::decode(kBf16, call.bits().data()), kRounded) << instance->name;
  }
}

TEST_P(Products, OverflowToInfinity) {
  expect_right_on_each_kind(
      GemmCase{.m = 4, .product = {.k = 64, .a = {.values = {.magnitude = 6e4F}}, .c = {kFp16}}});
}

}  // namespace
}  // namespace kiln::test
