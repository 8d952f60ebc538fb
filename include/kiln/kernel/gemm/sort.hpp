// Sorts routes by their experts, on any target: a stable counting sort.
//
// Each block has a chunk of the routes. If there are several, a first kernel counts each chunk's
// routes to each expert. From those counts every block of the second works out by itself where its
// routes go, so no block waits for another and no memory needs zeroing. Experts are taken 256 at a
// time.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/route_counters.hpp"

namespace kiln {

template <class Instance>
struct CountRoutes : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = SortParams;
  using Counters = RouteCounters<Arch>;

  static constexpr int kThreads = kSortThreads;
  static constexpr int kSharedBytes = Counters::kSharedWords * sizeof(int);

  KILN_DEVICE static void run(const Params& params) {
    join_stream<Arch>();
    std::int32_t* counts = params.counts + std::int64_t{Arch::block_index()} * params.num_experts;
    for (int first = 0; first < params.num_experts; first += Counters::kTileExperts) {
      const int count = Counters(params, first).count();
      const int expert = first + Arch::thread_index();
      if (expert < params.num_experts) counts[expert] = count;
    }
  }
};

template <class Instance>
struct PlaceRoutes : HelperKernel<Instance> {
  using Arch = typename Instance::Arch;
  using Params = SortParams;
  using Counters = RouteCounters<Arch>;

  static constexpr int kThreads = kSortThreads;
  static constexpr int kWaves = Counters::kWaves;
  static constexpr int kTileExperts = Counters::kTileExperts;
  static constexpr int kSharedBytes =
      (Counters::kSharedWords + 2 * kTileExperts + kWaves) * sizeof(int);

  KILN_DEVICE static void run(const Params& params) {
    join_stream<Arch>();
    int used_rows = 0;
    for (int first = 0; first < params.num_experts; first += kTileExperts) {
      const Counters counters(params, first);
      const Count count = count_of(params, first + Arch::thread_index(), counters.count());
      const int start = take_rows(round_up(count.total, params.sorted.block), used_rows);
      counters.start_at(start + count.before);
      starts().set(Arch::thread_index(), start);
      totals().set(Arch::thread_index(), count.total);
      Arch::sync_block();

      counters.template number_routes<true>([&](int index, const auto& route, int row) {
        if (params.taken != nullptr && first == 0) params.taken[index] = route.expert >= 0 ? 1 : 0;
        if (row < 0) return;
        write_row(params, row, route.token, route.slot, route.weight);
        if (params.places != nullptr) params.places[index] = row;
      });
      finish_blocks(params, first);
      Arch::sync_block();
    }
    if (Arch::block_index() == 0 && Arch::thread_index() == 0) *params.sorted.used_rows = used_rows;
  }

 private:
  // An expert's routes: all of them, and those of the earlier chunks.
  struct Count {
    int total;
    int before;
  };

  using Numbers = SharedNumbers<Arch, int>;
  KILN_DEVICE static Numbers starts() { return {Counters::kSharedWords}; }
  KILN_DEVICE static Numbers totals() { return {Counters::kSharedWords + kTileExperts}; }
  KILN_DEVICE static Numbers wave_rows() { return {Counters::kSharedWords + 2 * kTileExperts}; }

  KILN_DEVICE static Count count_of(const Params& params, int expert, int in_own_chunk) {
    if (params.chunks == 1 || expert >= params.num_experts) return {in_own_chunk, 0};
    constexpr int kInFlight = 16;
    Count count{};
    KILN_NO_UNROLL
    for (int first = 0; first < params.chunks; first += kInFlight) {
      KILN_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const std::int64_t chunk = min_of(first + i, params.chunks - 1);
        const int routes = params.counts[chunk * params.num_experts + expert];
        count.total += first + i < params.chunks ? routes : 0;
        count.before += first + i < Arch::block_index() ? routes : 0;
      }
      // Otherwise clang vectorises this loop, and runs out of scalar registers.
      Arch::keep_order();
    }
    return count;
  }

  // Gives the threads their rows in turn, after those in use. Returns this thread's first.
  KILN_DEVICE static int take_rows(int rows, int& used_rows) {
    const int thread = Arch::unhoisted_thread_index();
    int first = used_rows;
    KILN_UNROLL
    for (int step = 1; step < Arch::kWaveSize; step *= 2) {
      const auto others = static_cast<int>(Arch::shuffle_xor(rows, step));
      if ((thread & step) != 0) first += others;
      rows += others;
    }
    const int own_wave = thread / Arch::kWaveSize;
    if (Arch::lane() == 0) wave_rows().set(own_wave, rows);
    Arch::sync_block();
    KILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) {
      const int taken = wave_rows().get(wave);
      if (wave < own_wave) first += taken;
      used_rows += taken;
    }
    return first;
  }

  KILN_DEVICE static void write_row(const Params& params, int row, int token, int slot,
                                    float weight) {
    params.sorted.rows[row] = SortedRow{token, slot}.word();
    if (params.sorted.weights != nullptr) params.sorted.weights[row] = weight;
  }

  // Names each block's expert, and pads each expert's last block. All teams of all chunks take
  // turns at the experts.
  KILN_DEVICE static void finish_blocks(const Params& params, int first_expert) {
    constexpr int kTeam = 8;
    constexpr int kTeams = kThreads / kTeam;
    const int block = params.sorted.block;
    const int experts = min_of(params.num_experts - first_expert, int{kTileExperts});
    const int member = Arch::thread_index() % kTeam;
    for (int expert = Arch::thread_index() / kTeam * params.chunks + Arch::block_index();
         expert < experts; expert += kTeams * params.chunks) {
      const int start = starts().get(expert);
      const int total = totals().get(expert);
      const int blocks = ceil_div(total, block);
      if (params.ends != nullptr && member == 0) {
        params.ends[first_expert + expert] = start + blocks * block;
      }
      KILN_NO_UNROLL
      for (int i = member; i < blocks; i += kTeam) {
        params.sorted.experts[start / block + i] = first_expert + expert;
      }
      KILN_NO_UNROLL
      for (int i = total + member; i < blocks * block; i += kTeam) {
        write_row(params, start + i, params.routes.tokens, params.routes.top_k, 0.F);
      }
    }
  }
};

}  // namespace kiln
