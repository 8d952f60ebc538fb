// The shared memory of the warp-specialised pipeline: all that its producer and consumers share.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_ring.hpp"

namespace kiln {

struct SpecializedParams {
  arch::TensorMap q;
  arch::TensorMap k;
  arch::TensorMap v;
  ForwardParams call;
  Schedule schedule;
};

// A ring of K tiles and a ring of V tiles for all consumer groups, a ring of Q tiles for each, and
// a mailbox that tells them and the producer the next Work.
template <class Traits>
class SpecializedStages {
 public:
  using Arch = typename Traits::Arch;
  static constexpr int kGroups = Traits::kBlockM / Arch::kGroupRows;

  // The copy engine pads a row with zeros to whole panels.
  template <int kRows, int kColumns>
  using Tile = SharedTile<Arch, typename Traits::Element, kRows, round_up(kColumns, 64)>;
  using QTile = Tile<Arch::kGroupRows, Traits::kHeadDimQk>;
  using KRing = TileRing<Arch, Tile<Traits::kBlockN, Traits::kHeadDimQk>, Traits::kStages>;
  using VRing = TileRing<Arch, Tile<Traits::kBlockN, Traits::kHeadDimV>, Traits::kStages>;

 private:
  static constexpr int kControlBytes = 1024;
  static constexpr int kQOffset = KRing::kTileBytes + VRing::kTileBytes;

 public:
  static constexpr int kQStages =
      kQOffset + 2 * kGroups * QTile::kBytes + kControlBytes <= Arch::kMaxSharedBytes ? 2 : 1;
  using QRing = TileRing<Arch, QTile, kQStages>;
  using WorkBox = Mailbox<Arch, Work>;
  static constexpr int kBytes = kQOffset + kGroups * QRing::kTileBytes + kControlBytes;
  static_assert(kBytes <= Arch::kMaxSharedBytes, "the stages do not fit: lower block_n or stages");

  KILN_DEVICE static KRing keys() { return {at(0), at(kBarrierOffset)}; }
  KILN_DEVICE static VRing values() {
    return {at(KRing::kTileBytes), at(kBarrierOffset + KRing::kBarrierBytes)};
  }
  KILN_DEVICE static QRing queries(int group, std::uint32_t position = 0) {
    return {at(kQOffset + group * QRing::kTileBytes),
            at(kQBarrierOffset + group * QRing::kBarrierBytes), position};
  }
  KILN_DEVICE static WorkBox work() { return WorkBox(at(kWorkOffset)); }

  // By one thread.
  KILN_DEVICE static void init() {
    work().init(Traits::kWaves + 2);  // K's and V's threads read it too.
    keys().init(Traits::kWaves);
    values().init(Traits::kWaves);
    KILN_UNROLL
    for (int group = 0; group < kGroups; ++group) queries(group).init(Traits::kWaves / kGroups);
    Arch::publish_barriers();
  }

 private:
  static constexpr int kWorkOffset = kBytes - kControlBytes;
  static constexpr int kBarrierOffset = kWorkOffset + WorkBox::kBytes;
  static constexpr int kQBarrierOffset =
      kBarrierOffset + KRing::kBarrierBytes + VRing::kBarrierBytes;
  static_assert(kQBarrierOffset + kGroups * QRing::kBarrierBytes <= kBytes);

  KILN_DEVICE static std::uint32_t at(int offset) { return Arch::shared_base() + offset; }
};

}  // namespace kiln
