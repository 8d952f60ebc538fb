// What follows from an instance's GemmConfig in AMD's scaled pipeline.
#pragma once

#include "kiln/gemm_instances.hpp"
#include "kiln/tile/stripe_tile.hpp"

namespace kiln {

template <class Instance>
struct ScaledGemmTraits {
  using Arch = typename Instance::Arch;
  using Lanes = typename Arch::StripeLanes;
  using AOperand = typename Arch::template ScaledOperand<Instance::kConfig.a_dtype>;
  using WOperand = typename Arch::template ScaledOperand<Instance::kConfig.w_dtype>;

  static constexpr int kABits = bits_of(Instance::kConfig.a_dtype);
  static constexpr int kWBits = bits_of(Instance::kConfig.w_dtype);
  static constexpr bool kTensorCopies = Instance::kConfig.tensor_copies;
  static constexpr int kBlockM = Instance::kConfig.block_m;
  static constexpr int kBlockN = Instance::kConfig.block_n;
  static constexpr int kBlockK = Instance::kConfig.block_k;
  static constexpr int kWaves = Instance::kConfig.waves;
  static constexpr int kThreads = kWaves * Arch::kWaveSize;

  // A wave multiplies all strips of 16 rows of A by its own stripes of W.
  static constexpr int kStrips = kBlockM / kStripeRows;
  static constexpr int kStripes = kBlockN / kStripeRows / kWaves;
  static constexpr int kSumsPerLane = kStripeRows * kStripeRows / Arch::kWaveSize;
  using Sums = Array<Array<Array<float, kSumsPerLane>, kStripes>, kStrips>;

  // Along K, a step is cut into chunks as deep as one instruction.
  static constexpr int kChunkBlocks = 4;
  static constexpr int kChunkColumns = kChunkBlocks * kMxBlock;
  static constexpr int kChunks = kBlockK / kChunkColumns;
  static_assert(kChunks % 2 == 0, "a step must be whole tiles of scales: raise block_k");

  KILN_DEVICE static int wave() { return Arch::uniform(Arch::thread_index() / Arch::kWaveSize); }
};

}  // namespace kiln
