// A forward call as the kernels see it, and an instance's constants.
#pragma once

#include <cstdint>

#include "kiln/attention_instances.hpp"
#include "kiln/kernel/attention/cache.hpp"
#include "kiln/kernel/attention/variant_traits.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/numeric/scaled_tanh.hpp"

namespace kiln {

// A valid AttentionArgs with its defaults filled in. A stride that no element uses is normalised:
// zero for a single batch entry or head, and one padded row for a single row.
struct ForwardParams {
  TensorView<const void> q;
  TensorView<const void> k;
  TensorView<const void> v;
  TensorView<void> o;
  LseView lse;
  Sequences queries;
  Sequences keys;
  int likely_keys;  // A sequence's, for estimates.
  int batch;
  int num_heads_q;
  int heads_per_kv;
  int head_dim_qk;
  int head_dim_v;
  float scale;
  float scale_rest;  // What rounding took from the default scale.
  int window_left;   // kMaxLength if there is no bound.
  int window_right;
  int sink_tokens;
  bool top_left;
  bool masked;
  bool vector_inputs;  // As GlobalTile::vectors.
  bool vector_qk;      // The same, whatever V is.
  bool vector_output;
  std::uint32_t* tile_counter;  // In the workspace, if there is one.
  DataType out_dtype;
  Descale q_descale;
  Descale k_descale;
  Descale v_descale;
  float out_scale;
  Layout v_layout;
  std::int64_t v_column_stride;  // In either layout, v.row_stride steps from key to key.
  SoftCap soft_cap;
  float cap_reciprocal;
  ScaledTanh capping;  // From Q·Kᵀ, with no descale, to a capped score times log₂ e.
  TensorView<const void> bias;
  bool vector_bias;  // Its rows start at multiples of four elements.
  Alibi alibi;
  const float* sink_logits;
  Dropout dropout;
  int skip_up_to;
  CacheMap cache;
  DataType kv_dtype;
  bool latent;     // V is the start of K's rows.
  int num_splits;  // As given.
  // The caller's or in the workspace, if the call is split: see is_split(). Part 0 counts the sink
  // logits. Their batch strides step from sequence to sequence, and are zero if they are packed.
  PartialStates partials;
  bool packed_partials;  // A sequence's rows begin at its start, as those of O in group mode.
  bool vector_partials;
  bool batch_invariant;
  Workspace workspace;
  int skip_over = kMaxLength;  // The decode kernel leaves sequences of more queries untouched.
  Divisor packed_heads{};      // See WaveRows.
  VariantBytes variant{};
};

// Device code cannot refer to kConfig itself, only to constants taken from it.
template <class Instance>
struct ForwardTraits {
  using Arch = typename Instance::Arch;
  using Variant = typename VariantOf<Instance>::Type;
  using Hooks = VariantTraits<Variant>;
  using Element = ElementOf<Instance::kConfig.dtype>;
  using KvElement = ElementOf<Instance::kConfig.kv_dtype>;
  static constexpr bool kQuantized = sizeof(Element) == 1;
  static constexpr bool kDescaled = sizeof(KvElement) == 1;
  static constexpr bool kFp32 = sizeof(Element) == 4;
  static constexpr int kHeadDimQk = Instance::kConfig.head_dim_qk;
  static constexpr int kHeadDimV = Instance::kConfig.head_dim_v;
  static constexpr bool kGeneral = Instance::kConfig.general;
  static constexpr Feature kGroupMode = Instance::kConfig.group_mode;
  static constexpr Feature kMask = Instance::kConfig.mask;
  static constexpr Feature kLse = Instance::kConfig.lse;
  static constexpr Feature kSoftCap = Instance::kConfig.soft_cap;
  static constexpr Feature kBias = Instance::kConfig.bias;
  static constexpr Feature kAlibi = Instance::kConfig.alibi;
  static constexpr Feature kDropout = Instance::kConfig.dropout;
  static constexpr Feature kSkip = Instance::kConfig.skip;
  static constexpr Feature kPaged = Instance::kConfig.paged;
  static constexpr Feature kSplit = Instance::kConfig.split;
  static constexpr int kBlockM = Instance::kConfig.block_m;
  static constexpr int kBlockN = Instance::kConfig.block_n;
  static constexpr int kWaves = Instance::kConfig.waves;
  static constexpr int kWaveRows = kBlockM / kWaves;
  static constexpr bool kPacksHeads = false;
  static constexpr int kStages = Instance::kConfig.stages;
  static constexpr int kBlocksPerCu = Instance::kConfig.blocks_per_cu;
  static constexpr bool kQInRegisters =
      Instance::kConfig.q_in_registers || Hooks::kTransformsQueries;
};

// Scores may wait for such a scale until the softmax, which finds the largest before it scales.
// Dividing a slope by it does not overflow.
KILN_HOST_DEVICE bool is_ordinary_scale(float scale) {
  return scale >= 0x1p-60F && scale <= 0x1p60F;
}

// Whether the sequences' lengths are on the device.
KILN_HOST_DEVICE bool is_ragged(const Sequences& sequences) {
  return sequences.starts != nullptr || sequences.lengths != nullptr ||
         sequences.cumulative_lengths != nullptr;
}

// Whether the kernel writes num_splits partial states, which a second kernel merges.
KILN_HOST_DEVICE bool is_split(const ForwardParams& params) {
  return params.partials.o.data != nullptr;
}

// How many tiles share each block of query rows.
KILN_HOST_DEVICE int parts_of(const ForwardParams& params) {
  return is_split(params) ? params.num_splits : 1;
}

// Whether a feature is in use: a constant, unless the instance leaves it to the call.
template <Feature kFeature>
KILN_HOST_DEVICE constexpr bool enabled(bool in_this_call) {
  return kFeature == Feature::kDynamic ? in_this_call : kFeature == Feature::kOn;
}

// The features that forward and backward share.
template <class Traits>
KILN_DEVICE bool has_cap(const ForwardParams& params) {
  return enabled<Traits::kSoftCap>(params.soft_cap.cap != 0);
}
template <class Traits>
KILN_DEVICE bool has_bias(const ForwardParams& params) {
  return enabled<Traits::kBias>(params.bias.data != nullptr);
}
template <class Traits>
KILN_DEVICE bool has_alibi(const ForwardParams& params) {
  return enabled<Traits::kAlibi>(params.alibi.slopes != nullptr);
}
template <class Traits>
KILN_DEVICE bool has_dropout(const ForwardParams& params) {
  return enabled<Traits::kDropout>(params.dropout.probability != 0);
}

}  // namespace kiln
