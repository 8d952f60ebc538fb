// How a consumer group of GEMM's warp-specialised pipeline makes operands of MX weights.
//
// It takes its share of a step in batches. A batch is a quad of blocks of one slab, which is eight
// products. A lane has a quarter of each block for two channels, and decodes them to 32 registers.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/specialized_parts.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/tile/mx_decode.hpp"

namespace kiln {

template <class Stages>
class MxBatches {
  using Arch = typename Stages::Arch;
  using Element = typename Stages::Element;
  static constexpr DataType kFormat = Stages::Weight::kType;
  using Carriers = MxCarriers<Arch, Element, kFormat>;
  using Quarter = typename Carriers::Quarter;
  using Factors = MxFactors<Arch, Element>;

  static constexpr int kBlocks = Stages::kQuadColumns / kMxBlock;
  static constexpr int kQuads = Stages::kStepQuads / Stages::kTeams;  // Of a team.
  static constexpr int kQuadTokenBytes = Stages::kPanels / Stages::kStepQuads * Stages::kPanelBytes;
  static constexpr int kBlockBytes =
      Stages::kSlabBytes / Stages::kStepQuads / kBlocks;  // Of a slab.

 public:
  static constexpr int kCount = kQuads * Stages::kSlabs;  // In a step.
  using Operands = Array<Vector, 2 * kBlocks>;

  KILN_DEVICE MxBatches(int group, int team)
      : first_slab_(group * Stages::kSlabs), first_quad_(team * kQuads) {}

  // It holds one batch at a time.
  KILN_DEVICE void read(std::uint32_t stage, int batch) {
    const int slab = first_slab_ + slab_of(batch);
    const int quad = first_quad_ + quad_of(batch);
    read_quarters(Stages::slab(stage, slab) + quad * kBlocks * kBlockBytes);
    KILN_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      scales_[slot] = word_at(Stages::mx_scales(stage, slab) +
                              4 * (quad * Stages::kSlabChannels + channel_of(slot)));
    }
  }

  KILN_DEVICE void decode(Operands& operands) {
    if (Arch::any(has_rare_scale())) {
      // Otherwise the work that both ways share would move up, to where it waits for the read.
      Arch::pin(quarters_[0][0]);
      fill(operands, [](const Quarter& quarter, std::uint32_t scales, int block) {
        return decode_quarter<Arch, Element, kFormat>(quarter, scales >> 8 * block & 0xff);
      });
    } else {
      fill(operands, [](const Quarter& quarter, std::uint32_t scales, int block) {
        const std::uint32_t factors = single_factors(scales, block / 2);
        return times(Carriers::of_quarter(quarter), Arch::twice(factors, block % 2));
      });
    }
  }

  // Starts the batch's products, with the first kWidth tokens.
  template <int kWidth>
  KILN_DEVICE void start(std::uint32_t stage, int batch, Operands& operands,
                         SlabSums<Stages>& sums) const {
    constexpr int kProductBytes = Arch::kMmaK * sizeof(Element);
    const auto tokens =
        Arch::MatrixDescriptor::at(Stages::tokens(stage) + first_quad_ * kQuadTokenBytes, 16) +
        quad_of(batch) * kQuadTokenBytes;
    KILN_UNROLL
    for (int i = 0; i < 8 * kBlocks; ++i) Arch::pin(operands[i / 4][i % 4]);
    Arch::begin_products();
    KILN_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) {
      Arch::template group_mma<Element, kWidth, false>(
          sums[slab_of(batch)].data[0], operands[i],
          tokens + Stages::token_offset(i * kProductBytes), true);
    }
    Arch::commit_products();
  }

 private:
  // Among the group's own.
  KILN_DEVICE static int slab_of(int batch) { return batch % Stages::kSlabs; }
  KILN_DEVICE static int quad_of(int batch) { return batch / Stages::kSlabs; }

  KILN_DEVICE static unsigned lane() { return Arch::lane(); }
  // These two count from the slab's first channel. Each wave has a stripe.
  KILN_DEVICE static unsigned stripe_start() {
    const unsigned thread = Arch::thread_index();
    return thread % Arch::kGroupThreads / Arch::kWaveSize * Stages::kStripeRows;
  }
  KILN_DEVICE static unsigned channel_of(int slot) {
    return stripe_start() + lane() / 4 + 8 * slot;
  }

  KILN_DEVICE static std::uint32_t word_at(std::uint32_t address) {
    return Arch::template load_shared<1>(address)[0];
  }

  KILN_DEVICE void read_quarters(std::uint32_t quad) {
    if constexpr (Stages::kWeightBits == 6) {
      const unsigned quarter = lane() % 4;
      KILN_UNROLL
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const std::uint32_t block =
            quad + i / 2 * kBlockBytes + channel_of(i % 2) * Stages::kVectorBytes;
        const std::uint32_t low_bits = word_at(block + sizeof(Vector) + quarter / 2 * 4);
        quarters_[i] = {word_at(block + quarter * 4), Arch::bytes_to_halves(low_bits, quarter % 2)};
      }
    } else {
      // Each load takes two vectors of each row.
      constexpr int kWords = Stages::kWeightBits / 4;  // Of a quarter.
      const unsigned own = lane() / 16 * Stages::kSlabChannels + stripe_start() + lane() % 16;
      KILN_UNROLL
      for (int first = 0; first < kBlocks * kWords; first += 2) {
        const Vector words =
            Arch::load_across_quads(quad + (first * Stages::kSlabChannels + own) * sizeof(Vector));
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int vector = first + i / 2;
          quarters_[vector / kWords * 2 + i % 2][vector % kWords] = words[i];
        }
      }
    }
  }

  // One that is above 1, or so small that it needs a second factor.
  KILN_DEVICE bool has_rare_scale() const {
    constexpr std::uint32_t kEachByte = 0x01010101U;
    constexpr int kLeast = Factors::least_single(Carriers::kGain);
    static_assert(Factors::most_single(Carriers::kGain) >= E8m0::kOne);
    constexpr std::uint32_t kLift = (0x80 - kLeast) * kEachByte;
    const std::uint32_t small = kLeast > 0 ? ~((scales_[0] + kLift) & (scales_[1] + kLift)) : 0;
    return ((scales_[0] | scales_[1] | small) & 0x80 * kEachByte) != 0;
  }

  // Of the two scales in one half of the word.
  KILN_DEVICE static std::uint32_t single_factors(std::uint32_t scales, int half) {
    const std::uint32_t of_zero = Factors::single(0, Carriers::kGain);
    const std::uint32_t doubling = (Factors::single(1, Carriers::kGain) - of_zero) & 0xffffU;
    return Arch::bytes_to_halves(scales, half) * doubling + of_zero;
  }

  KILN_DEVICE static Vector times(Vector pairs, std::uint32_t factor) {
    KILN_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      pairs[pair] = Arch::template multiply_pairs<Element>(pairs[pair], factor);
    }
    return pairs;
  }

  template <class Decode>
  KILN_DEVICE void fill(Operands& operands, Decode pairs_of) const {
    KILN_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const int block = i / 2;
      const int slot = i % 2;
      const Vector pairs = pairs_of(quarters_[i], scales_[slot], block);
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        operands[2 * block + pair / 2][pair % 2 * 2 + slot] = pairs[pair];
      }
    }
  }

  int first_slab_;
  int first_quad_;
  Array<Quarter, 2 * kBlocks> quarters_;  // [block][slot], where a slot is one of the two channels.
  Words<2> scales_;                       // [slot]
};

}  // namespace kiln
