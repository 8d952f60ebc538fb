// A backward call as the kernels see it, and an instance's constants.
#pragma once

#include <cstdint>

#include "kiln/attention_backward_instances.hpp"
#include "kiln/kernel/attention/params.hpp"

namespace kiln {

// Kiln's own sums of dQ have room for each sequence to fill whole strips of so many rows.
inline constexpr int kSumsStripRows = 16;

// Terms of dK and dV, in the workspace. Each takes the place of a head there.
struct GradientParts {
  int count = 1;
  TensorView<void> dk;
  TensorView<void> dv;
};

// A valid AttentionBackwardArgs, normalised as ForwardParams is, with its workspace shared out.
//
// With dropout the kernels work with (1 − probability) · dS, and the gains make up for it.
struct BackwardParams {
  ForwardParams forward;
  TensorView<const void> d_o;
  TensorView<void> dq;
  TensorView<void> dk;
  TensorView<void> dv;
  TensorView<void> dbias;
  float* d_sink_logits;
  LseView delta;  // (1 − probability) · D, from the dot kernel.
  // Zero when the main kernel starts, and still to be multiplied by qk_gain. A kernel that converts
  // them itself may lay out Kiln's own as it likes, within host/backward_workspace.hpp's size.
  TensorView<float> dq_sums;
  std::int64_t dq_split_stride;  // If it is not 0, each dq_split_keys keys have a copy of them.
  int dq_split_keys;  // As the caller must allow for, and then as the main kernel uses them.
  bool own_sums;      // They are in the workspace.
  std::uint64_t* strip_counters;  // Beside Kiln's own sums, as forward.tile_counter then is.
  std::int64_t padded_rows;  // A head's in Kiln's own sums: a batch entry's, or all the packed.
  // What the dot kernel sets to zero.
  Vector* zeroed;
  std::int64_t zeroed_vectors;
  int heads_per_gradient;  // The query heads that a head of dK and dV sums over.
  // At most one of these two counts is above 1.
  GradientParts head_parts;   // Of each group of query heads, in the inputs' type.
  GradientParts query_parts;  // Of each query head's rows, in float.
  int total_queries;          // Of group mode; 0 if not given.
  int total_keys;
  float v_gain;           // Of dV and dbias: 1 / (1 − probability).
  float qk_gain;          // Of dQ and dK: the scale times that.
  bool vector_d_o;        // As GlobalTile::vectors.
  bool vector_gradients;  // The same for dQ, dK and dV.
  bool vector_sums;
  bool deterministic;
  bool zero_padding;
  bool dot_zeroes_dq;  // Of the blocks of queries that see no key, which the main kernel passes by.
};

// Device code cannot refer to kConfig itself, only to constants taken from it.
template <class Instance>
struct BackwardTraits {
  using Arch = typename Instance::Arch;
  using Element = ElementOf<Instance::kConfig.dtype>;
  static constexpr bool kFp32 = sizeof(Element) == 4;
  static constexpr int kHeadDimQk = Instance::kConfig.head_dim_qk;
  static constexpr int kHeadDimV = Instance::kConfig.head_dim_v;
  static constexpr bool kGeneral = Instance::kConfig.general;
  static constexpr Feature kGroupMode = Instance::kConfig.group_mode;
  static constexpr Feature kMask = Instance::kConfig.mask;
  static constexpr Feature kSoftCap = Instance::kConfig.soft_cap;
  static constexpr Feature kBias = Instance::kConfig.bias;
  static constexpr Feature kDbias = Instance::kConfig.dbias;
  static constexpr Feature kAlibi = Instance::kConfig.alibi;
  static constexpr Feature kDropout = Instance::kConfig.dropout;
  static constexpr Feature kDeterministic = Instance::kConfig.deterministic;
  static constexpr int kBlockM = Instance::kConfig.block_m;  // Queries of a step.
  static constexpr int kBlockN = Instance::kConfig.block_n;  // Keys of a block.
  static constexpr int kWaves = Instance::kConfig.waves;
  static constexpr int kStages = Instance::kConfig.stages;
  static constexpr int kBlocksPerCu = Instance::kConfig.blocks_per_cu;
  static constexpr int kHeld = Instance::kConfig.held;
  static constexpr int kColumns = Instance::kConfig.columns;
};

}  // namespace kiln
