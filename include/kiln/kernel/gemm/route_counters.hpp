// Numbers a block's routes within their experts, in their own order and with no atomics.
//
// Each wave has a run of adjacent routes, and a counter of its own for each expert of a tile. The
// lanes that name the same expert find one another by ballots, and take that many numbers at once.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_kernel.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/functions.hpp"

namespace kiln {

template <class Arch>
class RouteCounters {
 public:
  // Thread i looks after the tile's expert i.
  static constexpr int kExpertBits = 8;
  static constexpr int kTileExperts = 1 << kExpertBits;
  static constexpr int kWaves = kSortThreads / Arch::kWaveSize;
  static constexpr int kSharedWords = kWaves * kTileExperts;
  static_assert(kTileExperts == kSortThreads);

  struct Route {
    int token;
    int slot;
    int expert;  // Negative if it has none.
    float weight;
  };

  KILN_DEVICE RouteCounters(const SortParams& params, int first_expert)
      : params_(params), first_expert_(first_expert) {}

  // The block's routes to this thread's expert. All threads call it.
  KILN_DEVICE int count() const {
    KILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) counters_.set(own_counter(wave), 0);
    Arch::sync_block();
    number_routes<false>([](int /*index*/, const Route& /*route*/, int /*number*/) {});
    Arch::sync_block();
    int sum = 0;
    KILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) sum += counters_.get(own_counter(wave));
    return sum;
  }

  // After count(), makes the numbers of this thread's expert start at `first`.
  KILN_DEVICE void start_at(int first) const {
    KILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) {
      const int count = counters_.get(own_counter(wave));
      counters_.set(own_counter(wave), first);
      first += count;
    }
  }

  // Calls visit(index, route, number) for each of the wave's routes. The number is negative for
  // those to no expert of the tile.
  template <bool kWithWeights, class Visit>
  KILN_DEVICE void number_routes(Visit visit) const {
    const int wave = Arch::thread_index() / Arch::kWaveSize;
    const int run = params_.chunk_routes / kWaves;
    const int begin = (Arch::block_index() * kWaves + wave) * run;
    const int end = min_of(begin + run, params_.routes.tokens * params_.routes.top_k);
    KILN_NO_UNROLL
    for (int first = begin; first < end; first += kInFlight * Arch::kWaveSize) {
      const Array<Route, kInFlight> routes = load<kWithWeights>(first, end);
      KILN_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * Arch::kWaveSize >= end) break;
        const int index = first + i * Arch::kWaveSize + Arch::lane();
        const int number = take_number(wave, index < end ? routes[i].expert : -1);
        if (index < end) visit(index, routes[i], number);
      }
    }
  }

 private:
  static constexpr int kInFlight = 4;

  KILN_DEVICE static int own_counter(int wave) {
    return wave * kTileExperts + Arch::thread_index();
  }

  // Past the end the last route is read again, which is quicker than a branch.
  template <bool kWithWeights>
  KILN_DEVICE Array<Route, kInFlight> load(int first, int end) const {
    const Routes& all = params_.routes;
    Array<Route, kInFlight> routes{};
    KILN_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int index = min_of(first + i * Arch::kWaveSize + Arch::lane(), end - 1);
      routes[i].token = params_.top_k.quotient(index);
      routes[i].slot = index - routes[i].token * all.top_k;
    }
    const auto load_experts = [&](const auto* experts) {
      KILN_UNROLL
      for (Route& route : routes.data) {
        const auto expert = experts[route.token * all.experts_stride + route.slot];
        route.expert = expert >= 0 && expert < params_.num_experts ? static_cast<int>(expert) : -1;
      }
    };
    if (all.wide_experts) {
      load_experts(static_cast<const std::int64_t*>(all.experts));
    } else {
      load_experts(static_cast<const std::int32_t*>(all.experts));
    }
    if (kWithWeights && params_.sorted.weights != nullptr) {
      visit_element<Fp32, Bf16, Fp16>(all.weights.dtype, [&](auto zero) {
        const auto* weights = static_cast<const decltype(zero)*>(all.weights.data);
        KILN_UNROLL
        for (Route& route : routes.data) {
          route.weight = float_of<Arch>(weights[route.token * all.weights.row_stride + route.slot]);
        }
      });
    }
    return routes;
  }

  KILN_DEVICE int take_number(int wave, int expert) const {
    const int key = expert - first_expert_;
    const bool in_tile = key >= 0 && key < kTileExperts;
    std::uint64_t peers = Arch::ballot(in_tile);
    if (peers == 0) return -1;
    KILN_UNROLL
    for (int bit = 0; bit < kExpertBits; ++bit) {
      const bool is_set = (key >> bit & 1) != 0;
      peers &= Arch::ballot(is_set) ^ (is_set ? 0 : ~std::uint64_t{0});
    }
    const int before = Arch::count_lanes(peers & ((std::uint64_t{1} << Arch::lane()) - 1));
    const int counter = wave * kTileExperts + key;
    const int first = in_tile ? counters_.get(counter) : 0;
    Arch::sync_wave();
    if (in_tile && before == 0) counters_.set(counter, first + Arch::count_lanes(peers));
    Arch::sync_wave();
    return in_tile ? first + before : -1;
  }

  const SortParams& params_;
  int first_expert_;
  SharedNumbers<Arch, int> counters_{0};
};

}  // namespace kiln
