// A forward call as the decode kernel sees it, and an instance's constants.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

// Where a sequence's keys are cut into parts.
enum class Cuts {
  kEven,      // Into `shares` parts, whatever their number.
  kByLength,  // Into parts_by_length(), so that no other sequence has a say.
  kBalanced,  // All sequences lie end to end, and that is cut into `shares` equal pieces.
};

// Stands in for an index among the partial states, for results that are final.
inline constexpr int kOnlyPart = -1;

// Of the slim kernel: the (query, head) pairs of a block, and the keys that a wave takes at a time.
inline constexpr int kSlimRows = 8;
inline constexpr int kSlimKeys = 16;
inline constexpr int kSlimBlocksPerCu = 3;

KILN_HOST_DEVICE int parts_by_length(int keys) { return clamp_to(ceil_div(keys, 512), 1, 32); }

struct DecodeParams {
  ForwardParams call;  // It may have partials that the caller did not ask for.
  Cuts cuts;
  Divisor shares;       // Of each sequence, or if they are balanced of the whole batch.
  PartRange* ranges;    // Null if the cuts are even.
  Divisor kv_heads;     // The grid is [share, row block, key head], so that blocks that read
  Divisor row_blocks;   // neighbouring memory run together. A block takes every so many row blocks.
  Divisor head_groups;  // The wave tiles that one query's heads fill.
  Divisor wave_queries;  // The queries in each.
  bool vector_queries;
  bool vector_cache;       // Rows of K and V are whole, aligned 16-byte vectors.
  int early_blocks = 0;    // So many may guess at their keys while earlier kernels still run.
  int first_sequence = 0;  // Of this launch.
  // In the slim kernel, a key head's 2^peer_bits even shares may be a cluster, which merges them
  // itself. They are then last in the grid, and all early.
  int peer_bits = 0;
};

// Whether the lanes of one wave of the slim kernel can hold every length that matters to a block.
KILN_HOST_DEVICE bool watches_all_lengths(const DecodeParams& params) {
  return params.cuts != Cuts::kBalanced || params.call.batch <= 32;
}

// A block's waves form teams. A team's waves have the same rows and keys, and each a part of O's
// columns.
template <class Instance>
struct DecodeTraits : ForwardTraits<Instance> {
  using Forward = ForwardTraits<Instance>;
  using Arch = typename Forward::Arch;
  static constexpr bool kGeneral = true;
  static constexpr bool kPacksHeads = true;
  static constexpr bool kLatent = Instance::kConfig.latent;
  // Every 8-bit value is an fp16 too, and gets there in fewer instructions than to bf16.
  using Operand = std::conditional_t<Forward::kDescaled, Fp16, typename Forward::Element>;

  static constexpr int kThreads = Forward::kWaves * Arch::kWaveSize;
  static constexpr int kWaveRows = Arch::Lanes::kRows;
  static constexpr int kTeams = Forward::kBlockM / kWaveRows;
  static constexpr int kTeamWaves = Forward::kWaves / kTeams;
  static constexpr int kWaveColumns = Forward::kHeadDimV / kTeamWaves;
  static constexpr int kStageKeys = Forward::kBlockN;
  // What a wave takes at a time. To its scores and its mask, that is a block.
  static constexpr int kBlockN = kStageKeys / kTeams;
  static constexpr bool kSlim = false;
};

}  // namespace kiln
