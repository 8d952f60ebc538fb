// Products with MX weights: dense, grouped and routed. The harness draws a scale for each block,
// and elements from all codes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "gemm/fixtures.hpp"
#include "kiln/reference/mx.hpp"

namespace kiln::test {
namespace {

using enum DataType;

constexpr MxPair kHalfByFp4{kBf16, kE2m1};
constexpr MxPair kFp4ByFp4{kE2m1, kE2m1};

// Sets blocks of a dense call's operands, on the host and then on the device.
class MxEditor {
 public:
  enum class Side { kA, kW };

  explicit MxEditor(GemmCall& call) : call_(call), host_(call.host_args()) {}

  DataType type(Side side) const {
    return side == Side::kA ? host_.a.dtype : host_.weight.format.dtype;
  }

  // A 16-bit A has no scale to set.
  void set(Side side, int row, int block, const std::function<float(int)>& value, int scale) const {
    reference::MxCodes codes{};
    const bool is_mx = bytes_of(type(side)) == 1;
    auto* a_row = static_cast<std::byte*>(const_cast<void*>(host_.a.data)) + row * a_row_bytes();
    for (int i = 0; i < kMxBlock; ++i) {
      reference::encode(type(side), value(i),
                        is_mx ? static_cast<void*>(&codes[i]) : a_row + 2 * (block * kMxBlock + i));
    }
    const auto byte = static_cast<std::uint8_t>(scale);
    if (side == Side::kW) {
      reference::write_codes(host_.weight, 0, row, block, codes);
      host_.weight.mx_scales[reference::mx_scale_offset(host_.weight, 0, row, block)] = byte;
    } else if (is_mx) {
      reference::write_codes(host_.a.dtype, a_row, block, codes);
      const auto offset = reference::mx_scale_offset(host_.a_scales, host_.weight.k, row, block);
      const_cast<std::uint8_t*>(host_.a_scales.mx_data)[offset] = byte;
    }
  }

  void expect_each_server_right() const {
    upload_edits();
    ASSERT_FALSE(call_.servers().empty());
    for (const GemmInstance* instance : call_.servers()) {
      EXPECT_EQ(call_.run(instance).failure, "")
          << instance->name << ": " << name_of(type(Side::kA)) << " x " << name_of(type(Side::kW));
    }
  }

  void upload_edits() const {
    const GemmArgs& device = call_.args();
    const auto upload = [](const void* to, const void* from, std::int64_t bytes) {
      if (to != nullptr)
        reference::throw_if_error(runtime::copy(const_cast<void*>(to), from, bytes));
    };
    upload(device.a.data, host_.a.data, host_.m * a_row_bytes());
    upload(device.a_scales.mx_data, host_.a_scales.mx_data, a_scale_bytes());
    upload(device.weight.data, host_.weight.data, packed_bytes(host_.weight));
    upload(device.weight.mx_scales, host_.weight.mx_scales, scale_count(host_.weight));
    call_.forget_expected();
  }

 private:
  std::int64_t a_row_bytes() const { return host_.a.row_stride * bits_of(host_.a.dtype) / 8; }
  std::int64_t a_scale_bytes() const {
    const MxScaleLayout layout = host_.a_scales.mx_layout;
    return layout == MxScaleLayout::kStrided
               ? host_.m * host_.a_scales.row_stride
               : reference::mx_tile_bytes(layout, host_.m, host_.weight.k);
  }

  GemmCall& call_;
  const GemmArgs& host_;
};

// One side's blocks are ones, and their scales spell their numbers, a digit for each run. Row i of
// the other side picks out block i. So each output is one block's sum, and no two blocks have the
// same scale in every run.
void expect_own_scales(const GemmInstance& instance, MxEditor::Side side, bool in_eights) {
  using Side = MxEditor::Side;
  const GemmConfig& config = instance.config;
  const bool is_w = side == Side::kW;
  const int rows = std::max(is_w ? config.block_n : config.block_m, 32) + 8;
  // Each block takes a row of the other side, and a slim instance has only so many.
  const int blocks = config.slim ? config.block_m : config.block_k / kMxBlock + 8;
  const ProductCase product{
      .n = is_w ? rows : blocks,
      .k = blocks * kMxBlock,
      .a = {.scale_order = in_eights ? ScaleOrder::kTiles8 : ScaleOrder::kByRow},
      .w = {.scale_layout = in_eights ? MxScaleLayout::kTiles8 : MxScaleLayout::kTiles4}};
  GemmCall call(suited(GemmCase{.m = is_w ? blocks : rows, .product = product}, config));
  const MxEditor editor(call);
  for (int i = 0; i < blocks * blocks; ++i) {
    const auto picks = [&](int) { return i / blocks == i % blocks ? 1.F : 0.F; };
    editor.set(is_w ? Side::kA : Side::kW, i / blocks, i % blocks, picks, 127);
  }
  // Every scale is a normal number of the type that the elements are decoded to.
  const int base = config.a_dtype == kFp16 ? 24 : 128;
  for (int unit = 1; unit < rows * blocks; unit *= base) {
    for (int i = 0; i < rows * blocks; ++i) {
      editor.set(
          side, i / blocks, i % blocks, [](int) { return 1.F; }, 127 - base / 2 + i / unit % base);
    }
    editor.upload_edits();
    EXPECT_EQ(call.run(&instance).failure, "") << instance.name << (is_w ? ": W" : ": A");
  }
}

class MxProducts : public OnTarget {
 protected:
  // In the layout that the target's own pipeline reads.
  static ProductCase fast(ProductCase c, MxPair pair) {
    c.w.layout = fastest_layout({pair.w, Scaling::kMx}, family_of(GetParam()));
    return with_types(c, pair);
  }
};
KILN_RUN_ON_EVERY_TARGET(MxProducts);

// Five blocks end in the middle of a tile of scales, whose padding is NaN.
TEST_P(MxProducts, TakeEveryPairInEveryLayout) {
  using enum WeightLayout;
  int turn = 0;
  for (const MxPair pair : mx_pairs()) {
    for (const WeightLayout layout : {kStripes16, kStripes16GateUp, kStripes16Paired}) {
      const auto tiles = ++turn % 2 == 0 ? MxScaleLayout::kTiles4 : MxScaleLayout::kTiles8;
      const ProductCase product{.n = layout == kStripes16GateUp ? 64 : 40,
                                .k = 160,
                                .w = {.layout = layout, .scale_layout = tiles},
                                .c = {turn % 4 == 0 ? kFp32 : kFp16}};
      expect_right(GemmCase{.m = 5, .product = with_types(product, pair)});
    }
  }
}

// The identity picks out each code of the other operand, with scales from the least to the most
// that keep the product finite.
TEST_P(MxProducts, ReadEveryCodeAtAnyScale) {
  using Side = MxEditor::Side;
  constexpr int kSize = 64;
  for (const MxPair pair : mx_pairs()) {
    GemmCall call({.m = kSize, .product = fast({.n = kSize, .k = kSize}, pair)});
    const MxEditor editor(call);
    for (const Side side : {Side::kW, Side::kA}) {
      const DataType type = editor.type(side);
      if (bytes_of(type) > 1) continue;
      const std::span<const float> values = reference::values_of(type);
      const int least = pair.a == kFp16 ? 90 : 0;
      const int most =
          (pair.a == kFp16 ? 142 : 253) - std::ilogb(reference::format_of(type).largest);
      for (int i = 0; i < 2 * kSize; ++i) {
        const int row = i / 2;
        const auto code = [&](int column) {
          const float value = values[(i * kMxBlock + column) % values.size()];
          return std::isnan(value) ? 0 : value;
        };
        const auto identity = [&](int column) {
          return i % 2 * kMxBlock + column == row ? 1.F : 0.F;
        };
        editor.set(side, row, i % 2, code, least + (most - least) * row / (kSize - 1));
        editor.set(side == Side::kW ? Side::kA : Side::kW, row, i % 2, identity, 127);
      }
      editor.expect_each_server_right();
    }
  }
}

TEST_P(MxProducts, GiveEachBlockItsOwnScale) {
  int turn = 0;
  for (const GemmInstance& instance : gemm_instances()) {
    const GemmConfig& config = instance.config;
    if (!config.mx || !runs_on(GetParam(), config) || !is_for(config, GemmCase{})) continue;
    const bool in_eights = ++turn % 2 == 0;
    expect_own_scales(instance, MxEditor::Side::kW, in_eights);
    if (bytes_of(config.a_dtype) != 2) expect_own_scales(instance, MxEditor::Side::kA, !in_eights);
  }
  EXPECT_GT(turn, 0);
}

// Even under the scale NaN, zeros are NaN.
TEST_P(MxProducts, KeepANanInItsRowOrColumn) {
  using Side = MxEditor::Side;
  for (const MxPair pair : mx_pairs()) {
    GemmCall call({.m = 4, .product = fast({.n = 16, .k = 128}, pair)});
    const MxEditor editor(call);
    for (const Side side : {Side::kW, Side::kA}) {
      editor.set(side, 1, 3, [](int) { return 0.F; }, 255);
      if (editor.type(side) != kE4m3) continue;
      editor.set(side, 2, 0, [](int column) { return column == 5 ? NAN : 1.F; }, 120);
    }
    editor.expect_each_server_right();
  }
}

TEST_P(MxProducts, TakeEveryOrderOfTheScalesOfA) {
  using enum ScaleOrder;
  for (const ScaleOrder order : {kByRow, kByBlock, kShared, kTiles4, kTiles8}) {
    const ProductCase product{.n = 16, .k = 288, .a = {.scale_order = order, .scale_gap = 1}};
    expect_right(GemmCase{.m = 35, .product = fast(product, kFp4ByFp4)});
  }
}

TEST_P(MxProducts, TakeRowsOfAAtAnyByte) {
  for (const DataType type : kMxDataTypes) {
    for (const Rows rows : {Rows{.offset = 1, .gap = 3}, {.gap = 48}, {.step = Step::kBackward}}) {
      expect_right(GemmCase{.m = 3, .product = fast({.k = 64, .a = {.rows = rows}}, {type, type})});
    }
  }
}

TEST_P(MxProducts, TakeEveryMBelow32) {
  for (int m = 1; m < 32; ++m) {
    const ProductCase product{.n = 16, .k = 256, .a = {.scale_order = ScaleOrder::kTiles8}};
    expect_right(GemmCase{.m = m, .product = fast(product, kFp4ByFp4)});
  }
}

TEST_P(MxProducts, WithNoColumnsGiveTheBias) {
  expect_right(GemmCase{.m = 2, .product = fast({.k = 0, .w = {.bias = kFp32}}, kFp4ByFp4)});
}

TEST_P(MxProducts, SplitTheirSums) {
  const ProductCase product{
      .n = 24, .k = 1120, .w = {.bias = kBf16}, .exact = true, .workspace = true};
  for (const MxPair pair : {kHalfByFp4, {kE4m3, kE2m1}}) {
    expect_right(GemmCase{.m = 3, .product = fast(product, pair), .split_k = 3});
  }
}

// The groups start within tiles of A's scales, and W's n is no whole tile.
TEST_P(MxProducts, TakeEachGrouping) {
  for (const Grouping grouping : {Grouping::kEnds, Grouping::kRowIndices, Grouping::kMasked}) {
    const ProductCase product{.n = 40, .k = 96, .a = {.scale_order = ScaleOrder::kTiles8}};
    expect_right_on_each_kind(GemmCase{.m = grouping == Grouping::kRowIndices ? 140 : 45,
                                       .product = fast(product, kFp4ByFp4),
                                       .grouping = grouping,
                                       .group_rows = {7, 0, 30}});
  }
}

TEST_P(MxProducts, ReachWeightsOver4GigabytesFromTheirStart) {
  const ProductCase far = fast({.n = 128, .k = 1024, .idle_groups = (1 << 16) + 1}, kHalfByFp4);
  expect_right_on_each_kind(GemmCase{.m = 2, .product = far, .grouping = Grouping::kRowIndices});
}

TEST_P(MxProducts, ServeEachStageOfExperts) {
  for (const MoeStage stage : {MoeStage::kGateOnly, MoeStage::kGateUp, MoeStage::kDown}) {
    for (const WeightLayout layout :
         {WeightLayout::kStripes16Paired, WeightLayout::kStripes16GateUp}) {
      const ProductCase product{.n = 96,
                                .k = 96,
                                .a = {.scale_order = ScaleOrder::kTiles4},
                                .w = {.layout = layout, .bias = kFp32},
                                .workspace = true};
      expect_right_on_each_kind(
          MoeCase{.stage = stage,
                  .routes = {.tokens = 9, .top_k = 2, .experts = 2, .absent_one_in = 5},
                  .product = with_types(product, kFp4ByFp4),
                  .activation = {ActivationKind::kSwiglu}});
    }
  }
}

// 12 and 20 blocks are no whole tiles of 8, and nor are their gates whole tiles of 256 rows.
TEST_P(MxProducts, ServeLayersOf384And640HiddenValues) {
  int turn = 0;
  for (const int hidden : {384, 640}) {
    for (const MxPair pair : {kHalfByFp4, kFp4ByFp4}) {
      const auto tiles = ++turn % 3 == 1 ? MxScaleLayout::kTiles4 : MxScaleLayout::kTiles8;
      const ProductCase product =
          fast({.n = 2 * hidden, .k = 32, .w = {.scale_layout = tiles}}, pair);
      expect_right(
          LayerCase{.routes = {.tokens = 3}, .gated = true, .product = product, .down = product.w});
    }
  }
}

// Only an MX x and an MX `down` have MX between them.
TEST_P(MxProducts, ServeLayersOfMixedFormats) {
  const WeightCase mxfp4{.dtype = kE2m1, .scaling = Scaling::kMx, .bias = kBf16};
  const WeightCase mxfp6{.dtype = kE2m3, .scaling = Scaling::kMx};
  const ProductCase first{.n = 192, .k = 64, .w = {.bias = kBf16}};
  const auto expect_right_layer = [](const ProductCase& product, const WeightCase& down,
                                     MxScaleRule rule = MxScaleRule::kOcp) {
    expect_right(LayerCase{.routes = {.tokens = 4, .top_k = 2, .experts = 2, .absent_one_in = 5},
                           .gated = true,
                           .product = product,
                           .down = down,
                           .activation = {ActivationKind::kSwiglu},
                           .scale_rule = rule});
  };
  expect_right_layer(fast(first, {kE4m3, kE2m1}), mxfp4);
  expect_right_layer(fast(first, kFp4ByFp4), mxfp4, MxScaleRule::kRoundUp);
  expect_right_layer(fast(first, kFp4ByFp4), mxfp6);
  expect_right_layer(fast(first, {kE2m3, kE2m3}), {.dtype = kFp16});
  expect_right_layer(fast(first, kFp4ByFp4), {.dtype = kE4m3, .scaling = Scaling::kPerRow});
  expect_right_layer({.n = 192, .k = 64, .a = {kE4m3, Scaling::kPerRow}}, mxfp4);
}

template <class Args>
using MxFaults = std::initializer_list<std::pair<std::string, std::function<void(Args&)>>>;

TEST(MxValidation, AProductNamesTheArgumentAtFault) {
  const GemmCall call({.m = 3, .product = with_types({.k = 64}, kFp4ByFp4)});
  using Args = GemmArgs;
  static const float kFloat = 1;
  const MxFaults<Args> faults{
      {"a.dtype: is mxfp6, but a weight of mxfp4 takes fp16, bf16, mxfp8 or mxfp4",
       [](Args& args) { args.a.dtype = kE2m3; }},
      {"a.dtype: is e4m3, but a weight of mxfp4 takes",
       [](Args& args) {
         args.a.dtype = kE4m3;
         args.a_scales = {};
       }},
      {"a.dtype: is e2m1, which needs MX scales", [](Args& args) { args.a_scales = {}; }},
      {"a.dtype: must be e4m3, e2m3 or e2m1", [](Args& args) { args.a.dtype = kBf16; }},
      {"a.row_stride: 65 elements of e2m1 are not whole bytes",
       [](Args& args) { ++args.a.row_stride; }},
      {"a_scales.scaling: is MX, but the weight is e4m3",
       [](Args& args) { args.weight.format = {kE4m3}; }},
      {"a_scales.scaling: ",
       [](Args& args) {
         args.a.dtype = kBf16;
         args.a_scales = {Scaling::kPerRow, &kFloat};
       }},
      {"a_scales.data: ", [](Args& args) { args.a_scales.data = &kFloat; }},
      {"a_scales.mx_data: is null", [](Args& args) { args.a_scales.mx_data = nullptr; }},
      {"a_scales.mx_data: is given",
       [](Args& args) {
         args.a.dtype = kBf16;
         args.a_scales.scaling = Scaling::kNone;
       }},
      {"a_scales.mx_data: is not aligned",
       [](Args& args) {
         args.a_scales = {.scaling = Scaling::kMx,
                          .mx_data = args.a_scales.mx_data + 2,
                          .mx_layout = MxScaleLayout::kTiles8};
       }},
      {"a_scales.mx_layout: ",
       [](Args& args) {
         args.a.dtype = kBf16;
         args.a_scales = {.mx_layout = MxScaleLayout::kTiles4};
       }},
      {"a_scales.block_stride: ",
       [](Args& args) { args.a_scales.mx_layout = MxScaleLayout::kTiles4; }},
      {"weight.k: must be a multiple of 32", [](Args& args) { args.weight.k = 48; }},
      {"weight.layout: is for MX",
       [](Args& args) {
         args.weight.format = {kE4m3};
         args.weight.layout = WeightLayout::kStripes16Paired;
       }},
      {"weight.mx_scale_layout: ",
       [](Args& args) {
         args.weight.format = {kE4m3};
         args.weight.mx_scale_layout = MxScaleLayout::kTiles8;
       }},
      {"weight.mx_scales: is given",
       [](Args& args) {
         args.a.dtype = kBf16;
         args.a_scales = {};
         args.weight.format = {kE4m3};
       }},
      {"weight.mx_scales: is null", [](Args& args) { args.weight.mx_scales = nullptr; }},
      {"c.dtype: ", [](Args& args) { args.c.dtype = kE2m1; }},
      {"c.data: overlaps weight.mx_scales",
       [](Args& args) { args.weight.mx_scales = static_cast<std::uint8_t*>(args.c.data); }},
      {"c.data: overlaps a_scales.mx_data",
       [](Args& args) { args.a_scales.mx_data = static_cast<std::uint8_t*>(args.c.data); }}};
  for (const auto& [message, edit] : faults) {
    Args args = call.args();
    edit(args);
    EXPECT_THAT(gemm(args).message(), testing::StartsWith(message));
  }
  EXPECT_TRUE(call.outputs_untouched());
}

TEST(MxValidation, ALayerNamesTheArgumentAtFault) {
  const ProductCase product = with_types({.n = 32, .k = 32}, kHalfByFp4);
  const LayerCall call({.product = product, .down = product.w});
  using Args = FusedMoeArgs;
  const MxFaults<Args> faults{
      {"scale_rule: ", [](Args& args) { args.scale_rule = MxScaleRule::kRoundUp; }},
      {"down.k: ", [](Args& args) { args.down.k = args.gate_up.n = 16; }},
      {"down.mx_scales: ", [](Args& args) { args.down.mx_scales = nullptr; }},
      {"x_scales.mx_data: ", [](Args& args) { args.x_scales.mx_data = args.down.mx_scales; }},
      {"out.data: overlaps gate_up.mx_scales",
       [](Args& args) { args.gate_up.mx_scales = static_cast<std::uint8_t*>(args.out.data); }}};
  for (const auto& [message, edit] : faults) {
    Args args = call.args();
    edit(args);
    EXPECT_THAT(fused_moe(args).message(), testing::StartsWith(message));
  }
  EXPECT_TRUE(call.outputs_untouched());
}

}  // namespace
}  // namespace kiln::test
