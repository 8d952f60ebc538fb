// The parameters and the shared memory of the slim GEMM, and which of its work is a wave's.
#pragma once

#include <cstdint>

#include "kiln/gemm_instances.hpp"
#include "kiln/kernel/gemm/params.hpp"
#include "kiln/kernel/gemm/row_tiles.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/mx_quad.hpp"
#include "kiln/tile/stripe_tile.hpp"

namespace kiln {

// A block's stripes are divided among 2^team_bits teams. A team's waves take turns at the steps.
struct SlimGemmShares {
  int block_stripes;
  int team_bits;
};

struct SlimGemmParams {
  GemmParams call;
  SlimGemmShares shares;
};

// Each wave has a ring of its own. A stage holds a step of each of the wave's stripes, as it is
// packed, then the tokens' rows, and then each stripe's MX scales.
template <class Instance>
struct SlimGemmStages {
  static constexpr GemmConfig kConfig = Instance::kConfig;
  using Arch = typename Instance::Arch;
  static constexpr int kElementBytes = bytes_of(kConfig.a_dtype);  // Of A.
  using Operand = ElementOf<kElementBytes == 2 ? kConfig.a_dtype : DataType::kFp16>;
  static constexpr DataType kWeightType = kConfig.w_dtype;
  static constexpr bool kMx = kConfig.mx;
  static constexpr bool kWidensWeights = !kMx && bytes_of(kWeightType) == 1;
  static constexpr bool kWidensOnlyWeights = kWidensWeights && kElementBytes == 2;
  static constexpr int kWaves = kConfig.waves;
  static constexpr int kCount = kConfig.stages;

  static constexpr int kTokens = kConfig.block_m;
  static constexpr int kProductTokens = 8;
  static constexpr int kStripes = kConfig.block_n / kStripeRows;  // The most that a wave has.
  static constexpr int kStepColumns = kConfig.block_k;
  static constexpr int kStepProducts = kStepColumns / Arch::kMmaK;
  static_assert(!kMx || kStepColumns == kMxQuadBlocks * kMxBlock);

  static constexpr int kWaveBytes = Arch::kWaveSize * kVectorBytes;  // Of one copy or read.
  static constexpr int kColumnBytes = kStripeRows * bits_of(kWeightType) / 8;  // Of a stripe.

  // These three are of one step.
  static constexpr int kStripeBytes = kStepColumns * kColumnBytes;
  static constexpr int kTokenBytes = kStepColumns * kElementBytes;
  static constexpr int kScaleBytes = kMx ? kStripeRows * kMxQuadBlocks : 0;

  static constexpr int kTokenOffset = kStripes * kStripeBytes;
  static constexpr int kScaleOffset = kTokenOffset + kTokens * kTokenBytes;
  static constexpr int kStageBytes =
      round_up(kScaleOffset + kStripes * kScaleBytes, Arch::kLineBytes);
  static constexpr int kRingBytes = kCount * kStageBytes;
  static constexpr int kBytes = kWaves * kRingBytes;
  static_assert(kBytes <= Arch::kMaxSharedBytes,
                "the stages do not fit: lower block_n, waves or stages");

  // [stripe][product of tokens]. Their rows are channels.
  using Sums = Array<Array<Array<float, 4>, kTokens / kProductTokens>, kStripes>;

  KILN_DEVICE static std::uint32_t ring(int wave) {
    return Arch::shared_base() + wave * kRingBytes;
  }

  // The lane's part of the place, and then the constant part. They have no bits in common. Each
  // token permutes a line's vectors: with gaps between the tokens, copies would read sectors twice.
  KILN_DEVICE static std::uint32_t token_address(std::uint32_t stage, unsigned token, unsigned byte,
                                                 unsigned first_token, unsigned first_byte) {
    const auto offset_of = [](unsigned row, unsigned column) {
      return row * kTokenBytes + (column ^ (row % 4 * 2 + row / 4 % 2) * kVectorBytes);
    };
    const unsigned constant = offset_of(first_token, first_byte);
    const unsigned in_line = constant % Arch::kLineBytes;
    return ((stage + offset_of(token, byte)) ^ in_line) + (kTokenOffset + constant - in_line);
  }
};

template <class Stages>
struct SlimGemmSeat {
  int wave;
  int turn;   // Among the waves of its team, which are adjacent.
  int turns;  // Their number.
  int first_stripe;
  int stripes;  // It may have none.
  int steps;    // Of the team.

  KILN_DEVICE explicit SlimGemmSeat(const SlimGemmParams& params)
      : wave(Stages::Arch::uniform(Stages::Arch::thread_index() / Stages::Arch::kWaveSize)),
        turns(Stages::kWaves >> params.shares.team_bits) {
    const auto [block_stripes, team_bits] = params.shares;
    const int team = static_cast<unsigned>(wave << team_bits) / Stages::kWaves;
    turn = wave - team * turns;
    const int start = Stages::Arch::block_index() * block_stripes;
    const int count = min_of(block_stripes, tiles_over(params.call.weight.n, kStripeRows) - start);
    first_stripe = start + (count * team >> team_bits);
    stripes = start + (count * (team + 1) >> team_bits) - first_stripe;
    steps = stripes > 0 ? tiles_over(params.call.weight.k, Stages::kStepColumns) : 0;
  }
};

}  // namespace kiln
