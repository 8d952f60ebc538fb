// Split-K in GEMM's warp-specialised pipeline. The parts of a tile are blocks of one cluster, and
// meet in its shared memory: no workspace, no counter and no second kernel.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/tile/group_mma.hpp"

namespace kiln {

// A lane's sums for each of its group's slabs. Their rows are channels, and their columns tokens.
template <class Stages>
using SlabSums = Array<GroupAccumulator<typename Stages::Arch, Stages::kTokens>, Stages::kSlabs>;

// Gives the first team the sums of all. They meet in a stage that each has waited for, and that
// none has released.
template <class Stages>
KILN_DEVICE void add_up_teams(std::uint32_t stage, int team, SlabSums<Stages>& sums) {
  using Arch = typename Stages::Arch;
  using Four = Array<float, 4>;
  constexpr int kThreads = Stages::kGroups * Arch::kGroupThreads;  // Of a team.
  constexpr int kSlabVectors = Stages::kTokens / 8;
  constexpr int kVectors = Stages::kSlabs * kSlabVectors;  // Of a lane.
  static_assert((Stages::kTeams - 1) * kVectors * kThreads * sizeof(Vector) <= Stages::kStepBytes,
                "the teams' sums do not fit a stage: raise block_k");
  const std::uint32_t first = Stages::slab(stage, 0) + static_cast<unsigned>(Arch::thread_index()) %
                                                           kThreads * sizeof(Vector);
  const auto address = [&](int sender, int vector) -> std::uint32_t {
    return first + ((sender - 1) * kVectors + vector) * kThreads * sizeof(Vector);
  };
  const auto four = [&](int vector) {
    return &sums[vector / kSlabVectors].data[0][vector % kSlabVectors * 4];
  };
  const auto sync_teams = [] { Arch::sync_some(1 + Stages::kGroups, Stages::kTeams * kThreads); };

  sync_teams();
  if (team > 0) {
    KILN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const float* const own = four(vector);
      Arch::store_shared(address(team, vector),
                         bit_cast<Vector>(Four{own[0], own[1], own[2], own[3]}));
    }
    Arch::publish_stores();
  }
  sync_teams();
  if (team > 0) return;
  KILN_UNROLL
  for (int i = 0; i < (Stages::kTeams - 1) * kVectors; ++i) {
    const auto terms = bit_cast<Four>(Arch::template load_shared<4>(address(1, i)));
    KILN_UNROLL
    for (int j = 0; j < 4; ++j) four(i % kVectors)[j] += terms[j];
  }
  Arch::sync_wave();
}

// The chunks of tokens are dealt out to the parts. Each part sends a chunk's sums to its owner,
// into the ring that is no longer needed, and the owner adds them up in the order of the parts.
// Returns a bit for each chunk that this block has got.
template <class Stages>
KILN_DEVICE unsigned add_up_parts(const GemmCluster& cluster, const GemmSeat<Stages>& seat,
                                  int chunks, SlabSums<Stages>& sums) {
  using Arch = typename Stages::Arch;
  using Four = Array<float, 4>;
  constexpr int kThreads = Stages::kGroups * Arch::kGroupThreads;
  constexpr int kVectors = 2 * Stages::kSlabs;  // Of a lane, in a chunk.
  const int parts = cluster.parts.value();
  const std::uint32_t first =
      Stages::slab(0, 0) + (Arch::thread_index() - Arch::kGroupThreads) * sizeof(Vector);
  const auto owner_of = [&](int chunk) { return chunk - cluster.parts.quotient(chunk) * parts; };
  const auto address = [&](int chunk, int part, int vector) -> std::uint32_t {
    const int slot = chunk - owner_of(chunk) + part;
    return first + (slot * kVectors + vector) * kThreads * sizeof(Vector);
  };
  const auto four = [&](int chunk, int vector) {
    return &sums[vector / 2].data[0][chunk * 8 + vector % 2 * 4];
  };

  if (Arch::thread_index() == Arch::kGroupThreads) {
    const int own_chunks = cluster.parts.quotient(chunks - seat.part + parts - 1);
    Arch::arrive_and_expect(Stages::parts_barrier(),
                            own_chunks * (parts - 1) * kVectors * kThreads * sizeof(Vector));
  }
  Arch::sync_cluster();
  KILN_UNROLL
  for (int chunk = 0; chunk < Stages::kChunks; ++chunk) {
    if (chunk >= chunks) continue;
    KILN_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const float* const own = four(chunk, vector);
      const auto terms = bit_cast<Vector>(Four{own[0], own[1], own[2], own[3]});
      // The way between blocks is slow, even from a block to itself.
      if (owner_of(chunk) == seat.part) {
        Arch::store_shared(address(chunk, seat.part, vector), terms);
      } else {
        Arch::send_to_peer(address(chunk, seat.part, vector), Stages::parts_barrier(),
                           cluster.rank(owner_of(chunk), seat.sharer), terms);
      }
    }
  }
  Arch::wait_phase(Stages::parts_barrier(), 0);

  unsigned owned = 0;
  KILN_UNROLL
  for (int chunk = 0; chunk < Stages::kChunks; ++chunk) {
    if (chunk >= chunks || owner_of(chunk) != seat.part) continue;
    owned |= 1U << chunk;
    KILN_UNROLL
    for (int i = 0; i < 4 * kVectors; ++i) four(chunk, i / 4)[i % 4] = 0;
    KILN_NO_UNROLL
    for (int part = 0; part < parts; ++part) {
      KILN_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const auto terms =
            bit_cast<Four>(Arch::template load_shared<4>(address(chunk, part, vector)));
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) four(chunk, vector)[i] += terms[i];
      }
    }
  }
  return owned;
}

}  // namespace kiln
