// A target with one mistake in it. The real kernels are compiled once for Mutant<Arch>, and
// `mutation` chooses the mistake when they run.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {

enum class Mistake {
  kNone,
  // An instruction is dropped.
  kBarrier,
  kCopyWait,
  kConsumerWait,
  kProducerWaits,  // All of them: the first for each stage has nothing to wait for.
  kProductWait,
  kProductFence,
  kLaxCopyWait,  // A counted wait leaves one copy too many in flight.
  // Two lanes, or two registers, trade places in a map.
  kRowMap,
  kColumnMap,
  kOperandMap,
  kScaleMap,  // Each block gets its neighbour's scale.
};

class Mutation {
 public:
  static constexpr int kNoOccurrence = -1;

  Mutation() = default;
  // Each lane drops its given occurrence of the instruction.
  Mutation(Mistake mistake, int occurrence) : mistake_(mistake), occurrence_(occurrence) {}

  bool is(Mistake mistake) const { return mistake_ == mistake; }

  // Only block 0 errs, so that one CPU thread does the counting.
  bool drops(Mistake mistake) {
    return is(mistake) && block_index() == 0 && counts_[thread_index()]++ == occurrence_;
  }

  int occurrences() const { return std::ranges::max(counts_); }

 private:
  Mistake mistake_ = Mistake::kNone;
  int occurrence_ = kNoOccurrence;
  std::array<int, 1024> counts_{};
};

inline Mutation mutation;

template <class Arch>
struct Mutant : Arch {
  struct Lanes : Arch::Lanes {
    static int row(int lane, int slot) {
      return Arch::Lanes::row(lane, slot) ^ (mutation.is(Mistake::kRowMap) ? 1 : 0);
    }
    static int lane_column(int lane) {
      const int flip = mutation.is(Mistake::kColumnMap) ? Arch::Lanes::kLaneStep : 0;
      return Arch::Lanes::lane_column(lane ^ flip);
    }
  };

  template <class Tile>
  static auto load_a(const Tile& tile, int m, int k) {
    auto fragment = Arch::load_a(tile, m, k);
    if (mutation.is(Mistake::kOperandMap)) std::swap(fragment[1], fragment[2]);
    return fragment;
  }

  static void sync_block() {
    if (!mutation.drops(Mistake::kBarrier)) Arch::sync_block();
  }

  static void swap_roles() {
    if (!mutation.drops(Mistake::kBarrier)) Arch::swap_roles();
  }

  template <int kPending>
  static void wait_direct_copies() {
    if (mutation.drops(Mistake::kLaxCopyWait)) {
      Arch::template wait_direct_copies<kPending + 1>();
    } else if (!mutation.drops(Mistake::kCopyWait)) {
      Arch::template wait_direct_copies<kPending>();
    }
  }

  template <int kLaterLoads>
  static void wait_direct_copies_before() {
    if (mutation.drops(Mistake::kLaxCopyWait)) {
      Arch::template wait_direct_copies_before<kLaterLoads + 1>();
    } else if (!mutation.drops(Mistake::kCopyWait)) {
      Arch::template wait_direct_copies_before<kLaterLoads>();
    }
  }

  static void wait_tensor_copies() {
    if (!mutation.drops(Mistake::kCopyWait)) Arch::wait_tensor_copies();
  }

  static std::uint32_t own_scales(std::uint32_t of_row) {
    return Arch::own_scales(mutation.is(Mistake::kScaleMap) ? std::rotl(of_row, 8) : of_row);
  }

  static void wait_copies() {
    if (!mutation.drops(Mistake::kCopyWait)) Arch::wait_copies();
  }

  static void wait_phase(std::uint32_t barrier, int parity) {
    const bool is_producer = thread_index() < Arch::kGroupThreads;
    const bool dropped =
        is_producer ? mutation.is(Mistake::kProducerWaits) : mutation.drops(Mistake::kConsumerWait);
    if (!dropped) Arch::wait_phase(barrier, parity);
  }

  static void begin_products() {
    if (!mutation.drops(Mistake::kProductFence)) Arch::begin_products();
  }

  template <int kPending>
  static void wait_products() {
    if (!mutation.drops(Mistake::kProductWait)) Arch::template wait_products<kPending>();
  }
};

}  // namespace kiln::emulator
