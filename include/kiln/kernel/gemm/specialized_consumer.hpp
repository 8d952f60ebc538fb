// The main loop of GEMM's warp-specialised pipeline, as one consumer group runs it.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/specialized_epilogue.hpp"
#include "kiln/kernel/gemm/specialized_mx.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/tile/cluster_reader.hpp"
#include "kiln/tile/group_mma.hpp"

namespace kiln {

template <class Stages>
class GemmConsumer {
  using Arch = typename Stages::Arch;
  using Descriptor = typename Arch::MatrixDescriptor;
  using Sums = SlabSums<Stages>;

 public:
  KILN_DEVICE GemmConsumer(const SpecializedGemmParams& params, int group)
      : params_(params),
        seat_(params),
        group_(Stages::kTeams > 1 ? group % Stages::kGroups : group),
        team_(Stages::kTeams > 1 ? group / Stages::kGroups : 0),
        ring_(Stages::ring(), seat_.first_sharer, params.cluster.sharers) {}

  KILN_DEVICE void run() {
    auto jobs = Stages::jobs();
    SpecializedEpilogue<Stages> epilogue(params_, seat_, group_);
    Arch::await_earlier_launches();
    for (GemmJob job = jobs.receive(); !job.ends_kernel(); job = jobs.receive()) {
      Sums sums{};
      if constexpr (Stages::kMx) {
        decode_and_multiply(job.rows, sums);
      } else if constexpr (sizeof(typename Stages::Element) == 2) {
        with_width(job.rows, [&]<int kWidth>() { multiply<kWidth>(sums); });
      } else {
        with_width(job.rows, [&]<int kWidth>() { multiply_and_promote<kWidth>(sums); });
      }
      if (team_ == 0) epilogue.run(job, sums);
    }
    epilogue.drain();
  }

 private:
  // A product's time follows its width, so a tile with few tokens runs narrower ones.
  static constexpr int kWidthStep = Stages::kWidthStep;

  template <int kLeast = kWidthStep, int kMost = Stages::kTokens, class Run>
  KILN_DEVICE static void with_width(int tokens, Run run) {
    constexpr int kMiddle = (kLeast + kMost) / 2 / kWidthStep * kWidthStep;
    if constexpr (kLeast == kMost) {
      run.template operator()<kLeast>();
    } else if (tokens <= kMiddle) {
      with_width<kLeast, kMiddle>(tokens, run);
    } else {
      with_width<kMiddle + kWidthStep, kMost>(tokens, run);
    }
  }

  // A step's products run while the next step's are issued.
  template <int kWidth>
  KILN_DEVICE void multiply(Sums& sums) {
    std::uint32_t behind = 0;  // The stage of the step before.
    pin(sums);
    int step = seat_.steps.first;
    KILN_NO_UNROLL
    do {
      const std::uint32_t stage = ring_.take();
      Arch::begin_products();
      KILN_UNROLL
      for (int slab = 0; slab < Stages::kSlabs; ++slab) {
        start_step<kWidth>(sums[slab].data[0], stage, slab, 0, true);
      }
      Arch::commit_products();
      Arch::template wait_products<1>();
      ring_.release(behind, step > seat_.steps.first);
      behind = stage;
    } while (++step < seat_.steps.end);
    Arch::template wait_products<0>();
    ring_.release(behind);
    pin(sums);
  }

  // Whether a lane's registers hold two sets of MX operands beside its sums. With three groups and
  // 128 tokens they do not, and ptxas serialises the products.
  KILN_DEVICE static constexpr bool has_room_for_two_sets() {
    return Stages::kAllGroups < 3 || (Stages::kAllGroups == 3 && Stages::kTokens <= 96);
  }

  // A batch's products run while the next batch is read, and decoded if a second set of operands
  // fits. All widths share the loop, because ptxas would give each copy sets of its own.
  KILN_DEVICE void decode_and_multiply(int tokens, Sums& sums) {
    using Batches = MxBatches<Stages>;
    constexpr int kSets = has_room_for_two_sets() ? 2 : 1;
    // To read ahead before the products start, a step of one batch holds three stages.
    constexpr bool kReadsEarly = Batches::kCount > 1 || Stages::kRingSteps > 3;
    Batches batches(group_, team_);
    Array<typename Batches::Operands, kSets> sets;
    std::uint32_t behind = 0;
    std::uint32_t ahead = ring_.take();
    int step = seat_.steps.first;
    // Returns whether another step follows.
    const auto take_step = [&](int first_set) {
      const std::uint32_t stage = ahead;
      KILN_UNROLL
      for (int batch = 0; batch < Batches::kCount; ++batch) {
        auto& operands = sets[(first_set + batch) % kSets];
        const auto read_next = [&] {
          if (batch + 1 < Batches::kCount) {
            batches.read(stage, batch + 1);
          } else if (step + 1 < seat_.steps.end) {
            ahead = ring_.take();
            batches.read(ahead, 0);
          }
        };
        batches.decode(operands);
        if constexpr (kReadsEarly) read_next();
        with_width(tokens, [&]<int kWidth>() {
          batches.template start<kWidth>(stage, batch, operands, sums);
        });
        Arch::template wait_products<kSets - 1>();
        if (batch == 0) ring_.release(behind, step > seat_.steps.first);
        if constexpr (!kReadsEarly) read_next();
      }
      behind = stage;
      return ++step < seat_.steps.end;
    };

    batches.read(ahead, 0);
    pin(sums);
    KILN_NO_UNROLL
    while (take_step(0)) {
      if (Batches::kCount % kSets != 0 && !take_step(1)) break;
    }
    Arch::template wait_products<0>();
    pin(sums);
    if constexpr (Stages::kTeams > 1) add_up_teams<Stages>(behind, team_, sums);
    ring_.release(behind);
  }

  KILN_DEVICE static void pin(Sums& sums) {
    KILN_UNROLL
    for (int slab = 0; slab < Stages::kSlabs; ++slab) kiln::pin<Arch>(sums[slab]);
  }

  // The tensor cores keep about 14 bits of a sum of 8-bit products, so each step starts from zero
  // and is added to the floats. Meanwhile the other group has the cores.
  template <int kWidth>
  KILN_DEVICE void multiply_and_promote(Sums& sums) {
    constexpr int kMostRegisters = 192;
    constexpr int kPiece = (Stages::kSlabs + 1) * kWidth / 2 > kMostRegisters ? kWidth / 2 : kWidth;
    int step = seat_.steps.first;
    KILN_NO_UNROLL
    do {
      const std::uint32_t stage = ring_.take();
      KILN_UNROLL
      for (int slab = 0; slab < Stages::kSlabs; ++slab) {
        KILN_UNROLL
        for (int first = 0; first < kWidth; first += kPiece) {
          GroupAccumulator<Arch, kPiece> piece;
          Arch::begin_products();
          start_step<kPiece>(piece.data[0], stage, slab, first, false);
          Arch::commit_products();
          const bool is_last = slab + 1 == Stages::kSlabs && first + kPiece == kWidth;
          if (is_last) ring_.look_ahead();
          await_products<0, Arch>(piece);
          if (is_last && !Stages::kBlockScales) ring_.release(stage);
          promote(sums, piece, stage, slab, first);
        }
      }
      if constexpr (Stages::kBlockScales) {
        Arch::sync_wave();
        ring_.release(stage);
      }
    } while (++step < seat_.steps.end);
  }

  template <int kPiece>
  KILN_DEVICE void promote(Sums& sums, GroupAccumulator<Arch, kPiece>& piece, std::uint32_t stage,
                           int slab, int first) const {
    if constexpr (Stages::kBlockScales) {
      const int own_slab = Stages::kTokens + group_ * Stages::kSlabs + slab;
      const auto slab_scale =
          bit_cast<float>(Arch::template load_shared<1>(Stages::step_scale(stage, own_slab)));
      const auto scales = ColumnVector<Arch, kPiece>::load(Stages::step_scale(stage, first));
      piece.for_each([&](float value, int slot, int token) {
        float& sum = sums[slab].at(slot, first + token);
        sum = Arch::fma(value, scales.at(slot, token) * slab_scale, sum);
      });
    } else {
      piece.for_each(
          [&](float value, int slot, int token) { sums[slab].at(slot, first + token) += value; });
    }
  }

  // Starts d (+)= slab · tokensᵀ for one stage.
  template <int kWidth>
  KILN_DEVICE void start_step(float* d, std::uint32_t stage, int slab, int first_token,
                              bool accumulate) const {
    constexpr int kColumnBytes = Stages::kSlabChannels * sizeof(Vector);
    const auto in_stage = [&](Descriptor first) { return first.after(stage, Stages::kStepBytes); };
    const auto weights =
        in_stage(Descriptor::by_vectors(Stages::slab(0, group_ * Stages::kSlabs), kColumnBytes)) +
        slab * Stages::kSlabBytes;
    const auto tokens =
        in_stage(Descriptor::at(Stages::tokens(0), 16)) + first_token * Stages::kRowBytes;
    KILN_UNROLL
    for (int vector = 0; vector < Stages::kStepVectors; vector += 2) {
      Arch::template group_mma<typename Stages::Element, kWidth, false>(
          d, weights + vector * kColumnBytes,
          tokens + Stages::token_offset(vector * sizeof(Vector)), accumulate || vector > 0);
    }
  }

  const SpecializedGemmParams& params_;
  GemmSeat<Stages> seat_;
  int group_;  // In its team.
  int team_;
  ClusterReader<Arch, typename Stages::Ring> ring_;
};

}  // namespace kiln
