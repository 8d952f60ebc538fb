// What follows from an instance's GemmConfig in the portable pipeline.
#pragma once

#include <type_traits>

#include "kiln/gemm_instances.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/stripe_tile.hpp"

namespace kiln {

template <class Instance>
struct PortableGemmTraits {
  using Arch = typename Instance::Arch;
  using Lanes = typename Arch::StripeLanes;

  static constexpr DataType kAType = Instance::kConfig.a_dtype;
  static constexpr DataType kWType = Instance::kConfig.w_dtype;
  static constexpr int kABytes = bytes_of(kAType);
  static constexpr int kWBytes = bytes_of(kWType);
  static constexpr bool kGeneral = Instance::kConfig.general;
  static constexpr bool kMx = Instance::kConfig.mx;
  static constexpr bool kMxA = kMx && kABytes == 1;
  static constexpr bool kBlockScales =
      !kMx && kWBytes == 1 && Instance::kConfig.block_scales != Feature::kOff;
  static constexpr int kBlockM = Instance::kConfig.block_m;
  static constexpr int kBlockN = Instance::kConfig.block_n;
  static constexpr int kBlockK = Instance::kConfig.block_k;
  static constexpr int kStages = Instance::kConfig.stages;
  static constexpr int kThreads = Instance::kConfig.waves * Arch::kWaveSize;

  // What the matrix instructions multiply. E4M3 has only normal numbers in fp16, and E5M2 in bf16.
  using Given = ElementOf<kAType == kAny8Bit || kMxA ? DataType::kBf16 : kAType>;
  using Operand = std::conditional_t<(Arch::template kStripeDepth<Given> > 0), Given,
                                     std::conditional_t<kAType == DataType::kE4m3, Fp16, Bf16>>;
  static constexpr int kOperandBytes = sizeof(Operand);
  static constexpr int kAGrowth = kOperandBytes / kABytes;  // 2 if it is widened.
  // The vectors of operands that a lane makes of one vector of W, or of one MX block.
  static constexpr int kWGrowth = kMx ? kMxBlock / kVectorElements : kOperandBytes / kWBytes;

  // A wave multiplies all strips of 16 rows of A by its own stripes of W.
  static constexpr int kStrips = kBlockM / kStripeRows;
  static constexpr int kStripes = kBlockN / kStripeRows / Instance::kConfig.waves;
  static constexpr int kSumsPerLane = kStripeRows * kStripeRows / Arch::kWaveSize;
  using Sums = Array<Array<Array<float, kSumsPerLane>, kStripes>, kStrips>;

  // Along K, a step is cut into chunks: as little as can be loaded, multiplied and scaled by
  // itself.
  static constexpr int kTurnColumns = Lanes::kLanesPerRow * kVectorBytes / kOperandBytes;
  static constexpr int kDepth = Arch::template kStripeDepth<Operand>;
  static constexpr int kChunkTurns =
      kBlockScales ? kScaleBlock / kTurnColumns : max_of(kDepth, kWGrowth);
  static constexpr int kChunkColumns = kChunkTurns * kTurnColumns;
  static constexpr int kChunks = kBlockK / kChunkColumns;
  static_assert(kBlockK % kChunkColumns == 0, "a step must be whole chunks: raise block_k");

  using ATile = StripeTile<Arch, kBlockM, kBlockK * kOperandBytes / kVectorBytes, kWGrowth>;

  KILN_DEVICE static int first_stripe() {
    return Arch::uniform(Arch::thread_index() / Arch::kWaveSize) * kStripes;
  }
};

}  // namespace kiln
