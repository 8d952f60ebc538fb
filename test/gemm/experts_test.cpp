// The stages of a mixture of experts, and the whole layer.
#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <utility>

#include "gemm/fixtures.hpp"
#include "support/index_arrays.hpp"

namespace kiln::test {
namespace {

constexpr MoeStage kStages[] = {MoeStage::kGateOnly, MoeStage::kGateUp, MoeStage::kDown};

MoeCase routed(MoeStage stage) {
  return {.stage = stage,
          .routes = {.tokens = 9, .top_k = 2, .experts = 3},
          .product = {.n = 32, .k = 48, .w = {.bias = DataType::kFp32}, .workspace = true}};
}

LayerCase layer() {
  return {.routes = {.tokens = 9, .top_k = 2, .experts = 3},
          .gated = true,
          .product = {.n = 96, .k = 64, .w = {.bias = DataType::kBf16}},
          .down_n = 40,
          .down = {.bias = DataType::kFp32}};
}

using Experts = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Experts);

TEST_P(Experts, ApplyEachActivation) {
  using enum ActivationKind;
  for (const Activation& activation :
       {Activation{kNone}, {kSilu}, {kGelu}, {kGeluTanh}, {kSwiglu}, {kSwiglu, 0.5F, 1.25F}}) {
    MoeCase c = routed(activation.kind == kGelu ? MoeStage::kGateOnly : MoeStage::kGateUp);
    c.routes.experts = 2;
    c.activation = activation;
    // Large enough for SwiGLU's clamps; and a C that tells the two GELUs apart.
    c.product.a.values.magnitude = 3;
    c.product.c.dtype = DataType::kFp32;
    expect_right_on_each_kind(c);
  }
}

TEST_P(Experts, TakeGatesOfAnySize) {
  for (const ActivationKind kind : {ActivationKind::kSilu, ActivationKind::kGelu,
                                    ActivationKind::kGeluTanh, ActivationKind::kSwiglu}) {
    MoeCase c = routed(MoeStage::kGateOnly);
    c.routes = {.tokens = 4};
    c.activation.kind = kind;
    c.product.a.values.magnitude = 1e14F;
    expect_right_on_each_kind(c);
  }
}

TEST_P(Experts, ScaleByTheRowOfAAndByTheExpert) {
  for (const MoeStage stage : kStages) {
    for (const auto& [type, scaling] :
         {std::pair(DataType::kE4m3, Scaling::kPerRow), {DataType::kE4m3, Scaling::kPerBlock}}) {
      MoeCase c = routed(stage);
      c.routes.experts = 2;
      // The up values start in the middle of a block of scales.
      c.product = {.n = 144, .k = 144, .a = {type, scaling}, .w = {.scaling = scaling}};
      expect_right_on_each_kind(c);
    }
    MoeCase wide = routed(stage);
    wide.product.a.scaling = wide.product.w.scaling = Scaling::kPerRow;
    expect_right(wide);
  }
}

TEST_P(Experts, TakeAnyBlockOfTheSort) {
  for (const int block : {16, 48, 128}) {
    MoeCase c = routed(MoeStage::kGateUp);
    c.routes = {.tokens = 50, .top_k = 1, .experts = 2, .skewed = true};
    c.block = block;
    expect_right(c);
  }
}

TEST_P(Experts, AddTheSlotsWithOrWithoutAWorkspace) {
  for (const bool workspace : {false, true}) {
    MoeCase c = routed(MoeStage::kDown);
    c.routes = {.tokens = 5, .top_k = 3, .experts = 2, .repeats = true};
    c.product.n = 35;
    c.product.workspace = workspace;
    c.weighted = workspace;
    expect_right_on_each_kind(c);
  }
}

// Some tokens have no route at all, and must become 0.
TEST_P(Experts, ARouteToNoExpertAddsNothing) {
  for (const int one_in : {1, 2}) {
    for (const bool workspace : {false, true}) {
      MoeCase c = routed(MoeStage::kDown);
      c.routes.absent_one_in = one_in;
      c.product.workspace = workspace;
      expect_right(c);
    }
    LayerCase c = layer();
    c.routes.absent_one_in = one_in;
    c.wide_experts = true;
    expect_right(c);
  }
}

TEST_P(Experts, StayInBoundsUnderWrongRoutes) {
  using Limits = std::numeric_limits<std::int32_t>;
  using Sorted = decltype(MoeGemmArgs::sorted);
  constexpr std::pair<const std::int32_t* Sorted::*, std::int32_t> kMistakes[] = {
      {&Sorted::rows, 2 << 24 | 8},  // The last token, and a slot past top_k.
      {&Sorted::rows, Limits::min()},     {&Sorted::experts, 3},
      {&Sorted::experts, Limits::min()},  {&Sorted::used_rows, Limits::max()},
      {&Sorted::used_rows, Limits::min()}};
  for (const MoeStage stage : {MoeStage::kGateUp, MoeStage::kDown}) {
    for (const auto& [instance, c] : each_kind(routed(stage))) {
      MoeCall call(c);
      for (const auto& [array, wrong] : kMistakes) {
        const std::int32_t* mirror = call.host_args().sorted.*array;
        const std::int32_t right = *mirror;
        overwrite(mirror, call.args().sorted.*array, 0, wrong);
        ASSERT_EQ(call.launch(instance).message(), "");
        ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
        EXPECT_EQ(call.damage(), "") << instance->name << ", " << wrong;
        overwrite(mirror, call.args().sorted.*array, 0, right);
      }
    }
  }
}

TEST_P(Experts, ALayerRunsOnSpecialisedInstances) {
  const LayerCall call(layer());
  for (const GemmChoice& choice : explain_fused_moe(call.args())) {
    ASSERT_TRUE(choice.chosen != nullptr) << choice.describe();
    EXPECT_FALSE(choice.chosen->config.general) << choice.describe();
  }
  expect_right(layer());
}

TEST_P(Experts, ALayerTakesOddSizesAndStrides) {
  for (const bool gated : {false, true}) {
    LayerCase c = layer();
    c.gated = gated;
    c.routes_gap = 3;
    c.weights_dtype = DataType::kBf16;
    c.product = {.n = 22,
                 .k = 13,
                 .a = {.dtype = DataType::kFp16, .rows = {1, 2}},
                 .c = {DataType::kFp32, {1, 3}}};
    c.down_n = 19;
    c.activation.kind = ActivationKind::kSwiglu;
    expect_right(c);
  }
}

// The sort takes 256 at a time.
TEST_P(Experts, ALayerTakesHundredsOfExperts) {
  expect_right(LayerCase{.routes = {.tokens = 6, .top_k = 2, .experts = 600}});
}

// Exact first sums leave no doubt about how the activations between the products are quantised.
TEST_P(Experts, ALayerTakes8BitWeights) {
  for (const DataType x : {DataType::kBf16, DataType::kE4m3}) {
    for (const Scaling scaling : {Scaling::kPerRow, Scaling::kPerBlock}) {
      LayerCase c = layer();
      c.routes.experts = 2;
      c.product = {.n = 384,
                   .k = 144,
                   .a = {x, bytes_of(x) == 1 ? scaling : Scaling::kNone},
                   .w = {DataType::kE4m3, scaling},
                   .exact = true};
      c.down.scaling = scaling;
      expect_right(c);
    }
  }
}

}  // namespace
}  // namespace kiln::test
