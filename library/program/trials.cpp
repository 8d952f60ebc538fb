// Each call has whole tiles and ragged ones, and goes round its instance's ring of stages.
#include "trials.hpp"

#include "format_trials.hpp"
#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/kernel/gemm/helper_params.hpp"
#include "support/append_call.hpp"
#include "support/backward_call.hpp"
#include "support/gemm_call.hpp"
#include "support/merge_call.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::program {
namespace {

template <class Call, class Case, class Instance>
Trial trial_on(const Instance& instance, const Case& c, const Device& device) {
  return {instance.name, test::replay_command(c, device.target, instance.name),
          [c, &instance] { return Call(c).run(&instance); }};
}

test::Side two_sequences(int first, int second) {
  return {.lengths = {first, second}, .form = test::LengthForm::kLengths};
}

test::AttentionCase causal_case(int queries, int keys, int head_dim) {
  return {.batch = 2,
          .head_dim_qk = head_dim,
          .head_dim_v = head_dim,
          .queries = two_sequences(queries, 3),
          .keys = two_sequences(keys, 19),
          .lse = true,
          .mask = Mask::causal()};
}

std::vector<Trial> trials_for(const ForwardInstance& instance, const Device& device) {
  const ForwardConfig& config = instance.config;
  if (config.family != host::family_for(device, attention_forward_instances())) return {};
  test::AttentionCase c =
      causal_case(config.block_m + 1, (config.stages + 1) * config.block_n + 1, kMaxHeadDim);
  if (config.latent) c.head_dim_qk = kMaxLatentHeadDim;
  if (bytes_of(config.dtype) == 1) c.out_dtype = DataType::kBf16;
  if (config.paged == Feature::kDynamic) c.cache.page_size = 16;
  return {trial_on<test::AttentionCall>(instance, suited(c, config), device)};
}

std::vector<Trial> trials_for(const BackwardInstance& instance, const Device& device) {
  const BackwardConfig& config = instance.config;
  if (config.kernel != BackwardKernel::kMain ||
      config.family != host::family_for(device, attention_backward_instances())) {
    return {};
  }
  // A kernel that walks along the head is the same at any size past two slices of its columns.
  const int head_dim = config.stages == 0 ? config.columns + 16 : kMaxHeadDim;
  const test::BackwardCase c{.forward = causal_case((config.stages + 1) * config.block_m + 1,
                                                    config.block_n + 1, head_dim)};
  return {trial_on<test::BackwardCall>(instance, suited(c, config), device)};
}

std::vector<Trial> trials_for(const AppendInstance& instance, const Device& device) {
  const auto same_type = [&](const AppendInstance& each) { return each.takes(instance.dtype); };
  if (&instance != host::first_for(device, append_instances(), same_type)) return {};
  const test::AppendCase c{.dtype = instance.dtype,
                           .batch = 2,
                           .query_length = 5,
                           .new_length = 5,
                           .lengths = {14, 33},
                           .cache = {.page_size = 16},
                           .rotary_dim = bytes_of(instance.dtype) > 1 ? 32 : 0};
  return {trial_on<test::AppendCall>(instance, c, device)};
}

std::vector<Trial> trials_for(const MergeInstance& instance, const Device& device) {
  if (&instance != host::first_for(device, merge_instances())) return {};
  const test::MergeCase c{
      .batch = 2, .num_heads = 3, .queries = two_sequences(37, 3), .num_parts = 5, .lse = true};
  return {trial_on<test::MergeCall>(instance, c, device)};
}

std::vector<Trial> trials_for(const GemmInstance& instance, const Device& device) {
  const GemmConfig& config = instance.config;
  const bool as_sm80 = host::family_for(device, gemm_instances()) == Family::kSm80;
  if (!test::runs_on(as_sm80 ? Target::kSm80 : device.target, config)) return {};
  const int rings = config.slim ? config.waves : 1;  // Each of them wraps around.
  const test::ProductCase product =
      suited(test::ProductCase{.n = config.block_n + 20,
                               .k = (config.stages + 1) * rings * config.block_k + 21,
                               .a = {.scaling = Scaling::kPerRow},
                               .w = {.scaling = Scaling::kPerRow, .bias = DataType::kFp32},
                               .workspace = true},
             config);
  std::vector<Trial> trials;
  if (config.routed != Feature::kOn) {
    const auto c = suited(test::GemmCase{.m = config.block_m + 3, .product = product}, config);
    trials.push_back(trial_on<test::GemmCall>(instance, c, device));
  }
  if (config.routed != Feature::kOff) {
    const test::MoeCase c{
        .stage = config.gated == Feature::kOff ? MoeStage::kDown : MoeStage::kGateUp,
        .routes = {.tokens = config.block_m / 2 + 3, .top_k = 2, .experts = 2},
        .block = config.block_m,
        .product = product};
    trials.push_back(trial_on<test::MoeCall>(instance, c, device));
  }
  return trials;
}

Trial layer_trial(const char* name, const test::LayerCase& c, Target target) {
  return {name, test::replay_command(c, target), [c] { return test::LayerCall(c).run(); }};
}

}  // namespace

std::vector<Trial> trials_of(const Entry& entry, const Device& device) {
  return std::visit(
      [&]<class Instance>(const Instance& instance) -> std::vector<Trial> {
        if constexpr (std::is_pointer_v<Instance>) {
          return trials_for(*instance, device);
        } else {
          const GemmHelpers* own = host::first_for(device, gemm_helpers());
          if (own == nullptr || own->family != instance.family) return {};
          return format_trials(instance, entry.name);
        }
      },
      entry.instance);
}

std::vector<Trial> layer_trials(Target target) {
  test::LayerCase c{.routes = {.tokens = 19, .top_k = 2, .experts = 4},
                    .gated = true,
                    .product = {.n = 128, .k = 64},
                    .down_n = 64};
  std::vector<Trial> trials{layer_trial("fused_moe", c, target)};
  if (target == Target::kSm90a) {  // There a layer of this size copies its rows to sorted order.
    c.routes = {.tokens = 150, .top_k = 2, .experts = 2};
    c.product.k = 2048;
    trials.push_back(layer_trial("fused_moe (sorted rows)", c, target));
  }
  return trials;
}

}  // namespace kiln::program
