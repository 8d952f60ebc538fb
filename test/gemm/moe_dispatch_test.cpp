// What moe_gemm() and fused_moe() refuse, and how they join their kernels. experts_test.cpp checks
// their numbers.
#include "kiln/host/moe_dispatch.hpp"
#include "support/planned_layer.hpp"

#include <algorithm>

#include "exact_calls.hpp"
#include "fixtures.hpp"
#include "forced_plan.hpp"
#include "support/exact_array.hpp"
#include "support/gemm_call.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

using Bytes = reference::DeviceBuffer<std::byte>;
using Indices = reference::DeviceBuffer<std::int32_t>;
using reference::throw_if_error;

constexpr RoutesCase kRoutes{.tokens = 9, .top_k = 3, .experts = 4, .absent_one_in = 4};

MoeCase down_case() {
  return {.stage = MoeStage::kDown,
          .routes = kRoutes,
          .product = {.n = 24, .k = 32, .workspace = true}};
}

LayerCase layer_case(ActivationsCase x = {}, WeightCase weights = {}) {
  return {.routes = kRoutes,
          .gated = true,
          .product = {.n = 288, .k = 32, .a = x, .w = weights, .workspace = true},
          .down_n = 32,
          .down = weights};
}

// The layer by hand, from the same instances: what docs/moe.md says that it does.
std::vector<std::byte> run_in_parts(const FusedMoeArgs& layer) {
  const auto [first, second] = explain_fused_moe(layer);
  throw_if_error(first.status);
  throw_if_error(second.status);
  const auto [tokens, top_k] = std::pair(layer.routes.tokens, layer.routes.top_k);
  const int routes = tokens * top_k;
  const int block = first.chosen->config.block_m;
  const auto capacity = static_cast<int>(sorted_capacity(routes, layer.down.groups, block));
  const Indices rows(capacity);
  const Indices experts(capacity / block);
  const Indices used_rows(1);
  const reference::DeviceBuffer<float> weights(capacity);
  throw_if_error(
      moe_sort({layer.routes,
                layer.down.groups,
                {block, capacity, rows.data(), experts.data(), used_rows.data(), weights.data()}}));

  const std::int64_t k = layer.down.k;
  const DataType hidden_type = host::hidden_type(layer);
  const Bytes hidden(2 * k * routes);
  MoeGemmArgs args{
      .stage = MoeStage::kGateUp,
      .tokens = tokens,
      .top_k = top_k,
      .sorted = {block, capacity, rows.data(), experts.data(), used_rows.data(), weights.data()},
      .a = layer.x,
      .a_scales = layer.x_scales,
      .weight = layer.gate_up,
      .c = {hidden_type, hidden.data(), k}};
  throw_if_error(moe_gemm(args, *first.chosen));

  const Bytes quantized(k * routes);
  const reference::DeviceBuffer<float> scales(k * routes);
  args.a = {hidden_type, hidden.data(), k};
  if (const auto [dtype, scaling] = layer.down.format; bytes_of(layer.x.dtype) == 1) {
    throw_if_error(quantize({routes,
                             layer.down.k,
                             args.a,
                             {dtype, quantized.data(), k},
                             {scaling, scales.data(), k, 1}}));
    args.a = {dtype, quantized.data(), k};
    args.a_scales = {scaling, scales.data(), k, 1};
  }
  const Bytes out(std::size_t{2} * tokens * layer.down.n);
  args.stage = MoeStage::kDown;
  args.weight = layer.down;
  args.c = {DataType::kBf16, out.data(), layer.down.n};
  const Bytes workspace(moe_gemm_workspace_bytes(args));
  args.workspace = {workspace.data(), workspace.size()};
  throw_if_error(moe_gemm(args, *second.chosen));
  return out.download();
}

using JoiningKernels = OnTarget;
KILN_RUN_ON_EVERY_TARGET(JoiningKernels);

TEST_P(JoiningKernels, ALayerGivesTheBitsOfItsParts) {
  constexpr DataType kByte = DataType::kE4m3;
  for (const LayerCase& c :
       {layer_case(), layer_case({}, {kByte, Scaling::kPerRow}),
        layer_case({kByte, Scaling::kPerRow}, {kByte, Scaling::kPerRow}),
        layer_case({kByte, Scaling::kPerBlock}, {kByte, Scaling::kPerBlock})}) {
    LayerCall call(c);
    ASSERT_EQ(call.run().failure, "");
    EXPECT_EQ(call.bits(), run_in_parts(call.args()));
  }
}

// Experts end within a tile, and rows within a step.
LayerCase crowded(ActivationsCase x, WeightCase weights, int n, int k) {
  LayerCase c = layer_case(x, weights);
  c.routes = {.tokens = 53, .top_k = 5, .experts = 2, .repeats = true, .absent_one_in = 7};
  c.product.a.rows.gap = 16;
  c.product.n = n;
  c.product.k = k;
  return c;
}

void expect_the_bits_of_gathered_rows(const LayerCase& c) {
  LayerCall sorted(c);
  throw_if_error(PlannedLayer(sorted.args()).launch());
  ASSERT_EQ(sorted.check().failure, "");
  LayerCall gathered(c);
  const PlannedLayer layer(gathered.args(), false);
  ASSERT_FALSE(layer.sorted().x || layer.sorted().hidden);
  throw_if_error(layer.launch());
  ASSERT_EQ(gathered.check().failure, "");
  EXPECT_EQ(sorted.bits(), gathered.bits());
}

TEST_P(JoiningKernels, ALayerOfManyTokensGivesTheSameBitsFromSortedRows) {
  using enum DataType;
  const bool is_sm90 = current_device().target == Target::kSm90a;
  std::vector cases{crowded({kBf16}, {}, 160, 328), crowded({kFp16}, {}, 224, 328),
                    crowded({kE4m3, Scaling::kPerBlock}, {kE4m3, Scaling::kPerBlock}, 512, 656)};
  for (const GemmInstance& instance : gemm_instances()) {
    const GemmConfig& config = instance.config;
    if (!config.mx || config.routed != Feature::kOn || !host::takes_sorted_rows(config)) continue;
    const auto has_types = [&](const LayerCase& c) {
      return c.product.a.dtype == config.a_dtype && c.product.w_dtype() == config.w_dtype;
    };
    if (std::ranges::any_of(cases, has_types)) continue;
    cases.push_back(crowded({config.a_dtype},
                            {config.w_dtype, Scaling::kMx, WeightLayout::kStripes16Paired}, 448,
                            1056));
  }
  for (const LayerCase& c : cases) {
    const auto [x, hidden] = PlannedLayer(LayerCall(c).args()).sorted();
    EXPECT_EQ(x, is_sm90);
    EXPECT_EQ(hidden, is_sm90 && c.product.a.dtype != kE4m3);
    if (!is_sm90) break;
    expect_the_bits_of_gathered_rows(c);
  }
}

using LayersOnHopper = OnTarget;
KILN_RUN_ON_HOPPER(LayersOnHopper);

TEST_P(LayersOnHopper, GiveTheSameBitsWhateverTheirBlocksShare) {
  LayerCase c = crowded({DataType::kBf16}, {.bias = DataType::kFp32}, 288, 328);
  c.routes = {.tokens = 70, .top_k = 5, .experts = 2, .skewed = true, .repeats = true};
  LayerCall call(c);
  const GemmInstance& real = *call.chosen();
  std::vector<std::byte> bits;
  for (const Sharing sharing : kSharings) {
    for (const bool may_sort : {false, true}) {
      if (sharing == Sharing::kTokens && !may_sort) continue;
      const ForcedPlan plan(real, sharing);
      throw_if_error(PlannedLayer(call.args(), may_sort, plan.instance()).launch());
      ASSERT_EQ(call.check().failure, "");
      EXPECT_EQ(plan.launches_as_told(), 2);
      if (bits.empty()) bits = call.bits();
      EXPECT_EQ(call.bits(), bits);
    }
  }
}

// A copy of x pays if each row would otherwise be gathered for many tiles.
TEST_P(JoiningKernels, ALayerSortsOnlyTheRowsThatGainByIt) {
  host::GemmCall bound;
  const GemmHelpers* helpers = nullptr;
  throw_if_error(host::bind_routed(LayerCall(layer_case()).args(), bound, helpers));
  bound.device.compute_units = 132;
  const auto sorted = [&](int tokens, int n) {
    const FusedMoeArgs args{.routes = {.tokens = tokens, .top_k = 4},
                            .x = {DataType::kBf16, nullptr, 2880},
                            .gate_up = {{DataType::kBf16}, n, 2880, 32},
                            .down = {{DataType::kBf16}, 2880, n / 2, 32},
                            .out = {DataType::kBf16, nullptr, 2880}};
    host::Layer layer(args, bound);
    throw_if_error(layer.choose());
    return std::pair(layer.sorted_matrices().x, layer.sorted_matrices().hidden);
  };
  const bool is_sm90 = bound.device.target == Target::kSm90a;
  EXPECT_EQ(sorted(256, 5760), std::pair(false, false));
  EXPECT_EQ(sorted(4096, 1536), std::pair(false, is_sm90));
  EXPECT_EQ(sorted(4096, 5760), std::pair(is_sm90, is_sm90));
}

TEST_P(JoiningKernels, ALayerMayGatherXAndSortItsHiddenRows) {
  LayerCase c = layer_case();
  c.routes = {.tokens = 70, .top_k = 2, .experts = 1, .repeats = true};
  EXPECT_EQ(LayerCall(c).run().failure, "");
}

// On an H100 these take v2 and then v3, whose sums are less exact.
TEST(MoeLayer, IsJudgedByTheKernelOfEachProduct) {
  constexpr DataType kType = DataType::kE4m3;
  LayerCase c{.routes = {.tokens = 18},
              .gated = true,
              .product = {.n = 32, .a = {kType}, .w = {kType, Scaling::kPerBlock}},
              .down_n = 24};
  EXPECT_EQ(LayerCall(c).run().failure, "");
  c = {.routes = {.tokens = 6},
       .gated = true,
       .product = {.n = 32, .a = {kType, Scaling::kPerBlock}, .c = {DataType::kFp16}, .seed = 718}};
  EXPECT_EQ(LayerCall(c).run().failure, "");
}

TEST(MoeLayer, MayOverwriteItsInput) {
  LayerCall call(layer_case());
  ASSERT_EQ(call.run().failure, "");
  FusedMoeArgs args = call.args();
  const Bytes x(call.bits().size());
  throw_if_error(runtime::copy(x.data(), args.x.data, x.size()));
  args.x.data = args.out.data = x.data();
  ASSERT_EQ(fused_moe(args).message(), "");
  EXPECT_EQ(x.download(), call.bits());
}

TEST(MoeLayer, SizesItsWorkspaceWithNoPointers) {
  FusedMoeArgs args{.routes = {.tokens = 1024, .top_k = 8},
                    .x = {DataType::kBf16},
                    .gate_up = {{DataType::kBf16}, 1536, 2048, 128},
                    .down = {{DataType::kBf16}, 2048, 768, 128},
                    .out = {DataType::kBf16}};
  // A row of each product for each route, and under a megabyte more.
  EXPECT_EQ(fused_moe_workspace_bytes(args) >> 20, 1024 * 8 * (768 + 2048) * 2 >> 20);
  // With many tokens, a row of x and a hidden one for each sorted row, unless v3 is ruled out.
  args.routes.tokens = 4096;
  EXPECT_EQ(fused_moe_workspace_bytes(args) >> 20, (4096 * 8 + 128 * 15) * (768 + 2048) * 2 >> 20);
  args.pipeline = Pipeline::kV2;
  EXPECT_EQ(fused_moe_workspace_bytes(args) >> 20, 4096 * 8 * (768 + 2048) * 2 >> 20);
  args.down.k = 767;
  EXPECT_EQ(fused_moe_workspace_bytes(args), 0);
  args.down.k = 768;
  args.routes.tokens = 0;
  EXPECT_EQ(fused_moe_workspace_bytes(args), 0);
}

TEST(MoeLayer, NamesTheArgumentAtFault) {
  using Args = FusedMoeArgs;
  const LayerCall call(layer_case({}, {DataType::kE4m3, Scaling::kPerRow}));
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return fused_moe(args); },
      {{"routes.top_k", [](Args& args) { args.routes.top_k = 0; }},
       {"routes.experts", [](Args& args) { args.routes.experts = nullptr; }},
       {"routes.weights.data", [](Args& args) { args.routes.weights.data = nullptr; }},
       {"x.dtype", [](Args& args) { args.x.dtype = DataType::kFp32; }},
       {"x.data", [](Args& args) { args.x.data = nullptr; }},
       {"x_scales.scaling", [](Args& args) { args.x_scales.scaling = Scaling::kPerRow; }},
       {"gate_up.n", [](Args& args) { args.gate_up.n -= 2; }},
       {"gate_up.scales", [](Args& args) { args.gate_up.scales = nullptr; }},
       {"down.groups", [](Args& args) { --args.down.groups; }},
       {"down.format.dtype", [](Args& args) { args.down.format.dtype = DataType::kE4m3Fnuz; }},
       {"down.layout_version", [](Args& args) { args.down.layout_version = 0; }},
       {"gate_up_bias.dtype", [](Args& args) { args.gate_up_bias = {{}, args.x.data}; }},
       {"down_bias.dtype", [](Args& args) { args.down_bias = {{}, args.x.data}; }},
       {"activation.kind", [](Args& args) { args.activation.kind = ActivationKind{5}; }},
       {"activation.alpha", [](Args& args) { args.activation = {ActivationKind::kSwiglu, NAN}; }},
       {"activation.limit", [](Args& args) { args.activation = {ActivationKind::kSwiglu, 1, -1}; }},
       {"out.dtype", [](Args& args) { args.out.dtype = DataType::kE4m3; }},
       {"out.row_stride", [](Args& args) { args.out.row_stride = 31; }},
       {"out.data", [](Args& args) { args.out.data = args.gate_up.data; }},
       {"out.data", [](Args& args) { args.out.data = args.down.data; }},
       {"out.data", [](Args& args) { args.routes.experts = args.out.data; }},
       {"workspace.bytes", [](Args& args) { args.workspace = {}; }},
       {"workspace.bytes", [](Args& args) { --args.workspace.bytes; }},
       {"workspace.data", [](Args& args) { args.x.data = args.workspace.data; }},
       {"workspace.data", [](Args& args) { args.routes.weights.data = args.workspace.data; }},
       {"pipeline", [](Args& args) { args.pipeline = Pipeline{1}; }}});
  EXPECT_TRUE(call.outputs_untouched());

  Args args = call.args();
  args.out.data = args.down.data;
  EXPECT_EQ(fused_moe(args).message(), "out.data: overlaps down.data, which it would overwrite");
}

// Sorted routes need not come from moe_sort(). The rows of those that a product passes over hold
// garbage in the workspace, which must reach no token.
TEST(MoeProduct, AddsNothingForBlocksOfNoExpert) {
  const MoeCall call(down_case());
  const Indices no_experts(std::vector<std::int32_t>(call.args().sorted.capacity, -1));
  for (const bool with_rows : {true, false}) {
    for (const bool with_workspace : {true, false}) {
      MoeGemmArgs args = call.args();
      args.sorted.experts = no_experts.data();
      if (!with_rows) args.sorted = {.block = 32, .used_rows = args.sorted.used_rows};
      if (!with_workspace) args.workspace = {};
      const ExactArray c(2, {{args.tokens, 29}, {args.weight.n}}, Role::kOutput);
      for (int token = 0; token < args.tokens; ++token) {
        std::memset(c.host(token), 0, std::size_t{2} * args.weight.n);
      }
      args.c = {DataType::kBf16, c.device(), 29};
      ASSERT_EQ(moe_gemm(args).message(), "");
      EXPECT_TRUE(c.is_as_expected());
    }
  }
}

TEST(MoeProduct, NamesTheArgumentAtFault) {
  using Args = MoeGemmArgs;
  const MoeCall call(down_case());
  const auto gated = [](Args& args) { args.stage = MoeStage::kGateUp; };
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return moe_gemm(args); },
      {{"stage", [](Args& args) { args.stage = MoeStage{}; }},
       {"tokens", [](Args& args) { args.tokens = kMaxTokens + 1; }},
       {"top_k", [](Args& args) { args.top_k = kMaxTopK + 1; }},
       {"sorted.block", [](Args& args) { args.sorted.block = 0; }},
       {"sorted.capacity", [](Args& args) { args.sorted.capacity = -1; }},
       {"sorted.rows", [](Args& args) { args.sorted.rows = nullptr; }},
       {"sorted.used_rows", [](Args& args) { args.sorted.used_rows = nullptr; }},
       {"a.dtype", [](Args& args) { args.a.dtype = DataType::kFp16; }},
       {"weight.n", [&](Args& args) { gated(args), --args.weight.n; }},
       {"activation.kind",
        [&](Args& args) { gated(args), args.activation = {ActivationKind{-1}}; }},
       {"c.data", [](Args& args) { args.sorted.weights = static_cast<float*>(args.c.data); }},
       {"workspace.bytes", [](Args& args) { --args.workspace.bytes; }}});
  EXPECT_TRUE(call.outputs_untouched());
}

TEST(MoeProduct, ChecksItsSortedRoutesIfAsked) {
  const MoeCall call(down_case());
  EXPECT_EQ(host::check_sorted_routes(call.args()).message(), "");
  using Args = MoeGemmArgs;
  const Indices large(std::vector<std::int32_t>(call.args().sorted.capacity, 3 << 24));
  expect_refusals<Args>(
      call.args(), host::check_sorted_routes,
      {{"sorted.used_rows[0]", [&](Args& args) { args.sorted.used_rows = large.data(); }},
       {"sorted.experts[0]", [&](Args& args) { args.sorted.experts = large.data(); }},
       {"sorted.rows[0]", [&](Args& args) { args.sorted.rows = large.data(); }}});
}

}  // namespace
}  // namespace kiln::test
