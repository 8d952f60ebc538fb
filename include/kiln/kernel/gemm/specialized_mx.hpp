// How a consumer group of GEMM's warp-specialised pipeline makes operands of MX weights.
//
// It takes its share of a step in batches. A batch is two blocks of one slab, which is four
// products. A lane has a quarter of each block for two channels, and decodes them to 16 registers.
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

  static constexpr int kBlocks = 2;                                   // Of a batch.
  static constexpr int kQuads = Stages::kStepQuads / Stages::kTeams;  // Of a team.
  static constexpr int kBlockBytes = Stages::kSlabChannels * kMxBlock * Stages::kWeightBits / 8;
  static constexpr int kQuadScaleBytes = Stages::kSlabScaleBytes / Stages::kStepQuads;
  static constexpr int kQuadPanels = Stages::kPanels / Stages::kStepQuads;
  static constexpr int kSlotRows = 8;  // From a lane's first channel to its second.

 public:
  static constexpr int kCount = kQuads * Stages::kSlabs * 4 / kBlocks;  // In a step.
  using Operands = Array<Vector, 2 * kBlocks>;

  KILN_DEVICE MxBatches(int group, int team)
      : first_slab_(group * Stages::kSlabs), first_quad_(team * kQuads) {}

  // A step's batches must be read in order, and each decoded before the next is read.
  KILN_DEVICE void read(std::uint32_t stage, int batch) {
    const Place at = place_of(batch);
    const int slab = first_slab_ + at.slab;
    const int quad = first_quad_ + at.quad;
    read_quarters(Stages::slab(stage, slab) + (4 * quad + at.block) * kBlockBytes);
    if (at.block > 0) return;
    KILN_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      scales_[slot] = Arch::template load_shared<1>(Stages::mx_scales(stage, slab) +
                                                    quad * kQuadScaleBytes + 4 * channel(slot))[0];
    }
  }

  KILN_DEVICE void decode(int batch, Operands& operands) {
    const int first = place_of(batch).block;
    if (first == 0) is_rare_ = Arch::any(has_rare(scales_[0], scales_[1]));
    if (is_rare_) {
      // Or else the work that both ways share would move up, to where it waits for the read.
      Arch::pin(quarters_[0][0]);
      fill(operands, [&](const Quarter& quarter, int slot, int block) {
        return decode_quarter<Arch, Element, kFormat>(quarter,
                                                      scales_[slot] >> 8 * (first + block) & 0xff);
      });
    } else {
      fill(operands, [&](const Quarter& quarter, int slot, int block) {
        const std::uint32_t factors = single_factors(scales_[slot], (first + block) / 2);
        return times(Carriers::of_quarter(quarter), Arch::twice(factors, block % 2));
      });
    }
  }

  // Starts the batch's products, with the first kWidth tokens.
  template <int kWidth>
  KILN_DEVICE void start(std::uint32_t stage, int batch, Operands& operands,
                         SlabSums<Stages>& sums) const {
    constexpr int kPanelProducts = Stages::kRowBytes / (2 * sizeof(Vector));
    const Place at = place_of(batch);
    const auto tokens = Arch::MatrixDescriptor::at(
        Stages::tokens(stage) + first_quad_ * kQuadPanels * Stages::kPanelBytes, 16);
    KILN_UNROLL
    for (int i = 0; i < 8 * kBlocks; ++i) Arch::pin(operands[i / 4][i % 4]);
    Arch::begin_products();
    KILN_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const int product = 2 * (4 * at.quad + at.block) + i;
      Arch::template group_mma<Element, kWidth, false>(
          sums[at.slab].data[0], operands[i],
          tokens + (product / kPanelProducts * Stages::kPanelBytes +
                    product % kPanelProducts * 2 * sizeof(Vector)),
          true);
    }
    Arch::commit_products();
  }

 private:
  // Among the group's own.
  struct Place {
    int quad;
    int slab;
    int block;  // The batch's first, in its quad.
  };

  KILN_DEVICE static Place place_of(int batch) {
    const int block = batch * kBlocks;
    return {block / 4 / Stages::kSlabs, block / 4 % Stages::kSlabs, block % 4};
  }

  KILN_DEVICE static unsigned lane() { return Arch::lane(); }
  // These two count from the slab's first channel.
  KILN_DEVICE static unsigned stripe_start() {
    const unsigned thread = Arch::thread_index();
    return thread % Arch::kGroupThreads / Arch::kWaveSize * Stages::kStripeRows;
  }
  KILN_DEVICE static unsigned channel(int slot) {
    return stripe_start() + lane() / 4 + slot * kSlotRows;
  }

  KILN_DEVICE void read_quarters(std::uint32_t blocks) {
    if constexpr (Stages::kWeightBits == 6) {
      KILN_UNROLL
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const std::uint32_t block =
            blocks + i / 2 * kBlockBytes + channel(i % 2) * Stages::kVectorBytes;
        const unsigned quarter = lane() % 4;
        const std::uint32_t low_bits =
            Arch::template load_shared<1>(block + sizeof(Vector) + quarter / 2 * 4)[0];
        quarters_[i] = {Arch::template load_shared<1>(block + quarter * 4)[0],
                        Arch::bytes_to_halves(low_bits, quarter % 2)};
      }
    } else {
      // Each load takes two vectors of each of the stripe's rows.
      constexpr int kWords = Stages::kWeightBits / 4;  // Of a quarter.
      const unsigned own = lane() / 16 * Stages::kSlabChannels + stripe_start() + lane() % 16;
      KILN_UNROLL
      for (int first = 0; first < kBlocks * kWords; first += 2) {
        const Vector words = Arch::load_across_quads(
            blocks + (first * Stages::kSlabChannels + own) * sizeof(Vector));
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int vector = first + i / 2;
          quarters_[vector / kWords * 2 + i % 2][vector % kWords] = words[i];
        }
      }
    }
  }

  // Whether any of eight scales is above one, or so small that it needs a second factor.
  KILN_DEVICE static bool has_rare(std::uint32_t a, std::uint32_t b) {
    constexpr std::uint32_t kEachByte = 0x01010101U;
    constexpr int kLeast = Factors::least_single(Carriers::kGain);
    static_assert(Factors::most_single(Carriers::kGain) >= E8m0::kOne);
    constexpr std::uint32_t kLift = (0x80 - kLeast) * kEachByte;
    const std::uint32_t small = kLeast > 0 ? ~((a + kLift) & (b + kLift)) : 0;
    return ((a | b | small) & 0x80 * kEachByte) != 0;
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
      const Vector pairs = pairs_of(quarters_[i], slot, block);
      KILN_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        operands[2 * block + pair / 2][pair % 2 * 2 + slot] = pairs[pair];
      }
    }
  }

  int first_slab_;
  int first_quad_;
  Array<Quarter, 2 * kBlocks> quarters_;  // [block][slot]
  Words<2> scales_;                       // Each slot's, of the whole quad.
  bool is_rare_ = false;
};

}  // namespace kiln
