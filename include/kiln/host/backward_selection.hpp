// Which instances can serve a backward call, and which of them are best.
#pragma once

#include <span>
#include <tuple>

#include "kiln/attention_backward_instances.hpp"
#include "kiln/host/attention_selection.hpp"
#include "kiln/kernel/attention/backward_params.hpp"

namespace kiln::host {

// A valid call, bound to its device.
struct BackwardCall {
  std::span<const BackwardInstance> instances{};
  BackwardParams params{};
  Device device{};
  Family family{};
  DataType dtype{};
  Pipeline pipeline{};
};

inline bool needs_extras(const BackwardParams& params) {
  return params.zero_padding || params.d_sink_logits != nullptr ||
         params.forward.dropout.random_bytes.data != nullptr;
}

// Whether the main kernel leaves dQ in the strided sums.
inline bool needs_convert(const BackwardConfig& main, const BackwardParams& params) {
  return main.pipeline == Pipeline::kV3 ? !params.own_sums : main.deterministic == Feature::kOff;
}

// The caller's sums come with no counters to order the key blocks, so each needs a copy of its own.
inline bool needs_splits(const BackwardConfig& main, const BackwardParams& params) {
  return params.deterministic && needs_convert(main, params) &&
         params.forward.keys.max_length > main.block_n;
}

inline bool has_splits_for(const BackwardConfig& main, const BackwardParams& params) {
  return params.dq_split_stride != 0 && params.dq_split_stride % kVectorElements == 0 &&
         main.block_n >= params.dq_split_keys;
}

inline const char* refusal_of_main(const BackwardConfig& config, const BackwardCall& call) {
  const BackwardParams& params = call.params;
  const ForwardParams& forward = params.forward;
  if (call.pipeline != Pipeline::kAuto && config.pipeline != call.pipeline) {
    return "another pipeline was asked for";
  }
  if (!serves(config.mask, forward.masked)) return "its mask setting differs";
  if (!serves(config.soft_cap, forward.soft_cap.cap != 0)) return "its soft cap setting differs";
  if (!serves(config.bias, forward.bias.data != nullptr)) return "its bias setting differs";
  if (!serves(config.dbias, params.dbias.data != nullptr)) return "its dbias setting differs";
  if (!serves(config.alibi, forward.alibi.slopes != nullptr)) return "its ALiBi setting differs";
  if (!serves(config.dropout, forward.dropout.probability != 0)) {
    return "its dropout setting differs";
  }
  if (!serves(config.deterministic, params.deterministic)) {
    return "its deterministic setting differs";
  }
  if (needs_splits(config, params) && !has_splits_for(config, params)) {
    return "it needs a split of the accumulator for each of its key blocks";
  }
  if (config.general) return nullptr;
  if (forward.v_layout != Layout::kRowMajor) return "it needs row-major V";
  if (!forward.vector_inputs || !params.vector_d_o || !params.vector_gradients ||
      (needs_convert(config, params) && !params.vector_sums)) {
    return kNeedsVectors;
  }
  for (const std::int64_t stride : {forward.bias.data != nullptr ? forward.bias.row_stride : 0,
                                    params.dbias.data != nullptr ? params.dbias.row_stride : 0}) {
    if (stride < 0 || stride >= kMaxVectorStride) {
      return "it needs the rows of the bias and dbias in rising order, under 8 MB apart";
    }
  }
  if (!is_ordinary_scale(forward.scale)) return "it needs a scale from 1e-18 to 1e18";
  return nullptr;
}

// Why the instance cannot be the call's kernel of that kind, or null.
inline const char* refusal(const BackwardConfig& config, BackwardKernel kernel,
                           const BackwardCall& call) {
  const ForwardParams& forward = call.params.forward;
  if (config.kernel != kernel) return "it is another kind of kernel";
  if (config.family != call.family) return "it is for another target";
  if (kernel == BackwardKernel::kExtras || kernel == BackwardKernel::kSumHeads) return nullptr;
  if (config.dtype != call.dtype) return "it is for another data type";
  if (!holds_heads(config, forward)) return "its head size is too small";
  if (!serves(config.group_mode, forward.queries.starts != nullptr)) return "its mode differs";
  if (kernel == BackwardKernel::kMain) return refusal_of_main(config, call);
  const bool reads_vectors = kernel == BackwardKernel::kDot && !config.general;
  return reads_vectors && !(forward.vector_output && call.params.vector_d_o) ? kNeedsVectors
                                                                             : nullptr;
}

// Lower is better: v3 before v2, then the time that a score takes. A general instance, with its two
// passes and its tests, goes at about half of its tile's speed.
inline auto rank(const BackwardConfig& config) {
  const double width = config.head_dim_qk + config.head_dim_v;
  return std::tuple(config.pipeline != Pipeline::kV3,
                    width * (config.general ? 2.1 : 1) / std::max(config.speed, 1));
}

// Null if none serves.
inline const BackwardInstance* select(BackwardKernel kernel, const BackwardCall& call) {
  const BackwardInstance* best = nullptr;
  for (const BackwardInstance& instance : call.instances) {
    if (refusal(instance.config, kernel, call) != nullptr) continue;
    if (best == nullptr || rank(instance.config) < rank(best->config)) best = &instance;
  }
  return best;
}

}  // namespace kiln::host
