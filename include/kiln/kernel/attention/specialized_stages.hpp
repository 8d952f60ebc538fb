// The shared memory of the warp-specialised pipeline: all that its producer and consumers share.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/tile_ring.hpp"

namespace kiln {

struct SpecializedParams {
  SequenceMap q;
  SequenceMap k;
  SequenceMap v;
  ForwardParams call;
  TileOrder order;
};

// A ring of K tiles and a ring of V tiles for all consumer groups, and a ring of Q tiles for each.
// Beside each Q stage lies the Work that it belongs to.
template <class Traits>
class SpecializedStages {
 public:
  using Arch = typename Traits::Arch;
  static constexpr int kGroups = Traits::kBlockM / Arch::kGroupRows;

  // The copy engine pads a row with zeros to whole panels.
  template <int kRows, int kColumns>
  using Tile = SharedTile<Arch, typename Traits::Element, kRows, round_up(kColumns, 64)>;
  using QTile = Tile<Arch::kGroupRows, Traits::kHeadDimQk>;
  using KRing =
      TileRing<Arch, Tile<Traits::kBlockN, Traits::kHeadDimQk>, Traits::kStages, Traits::kCluster>;
  using VRing =
      TileRing<Arch, Tile<Traits::kBlockN, Traits::kHeadDimV>, Traits::kStages, Traits::kCluster>;

 private:
  static constexpr int kControlBytes = 1024;
  static constexpr int kQOffset = KRing::kTileBytes + VRing::kTileBytes;
  static constexpr int kQStages =
      kQOffset + 2 * kGroups * QTile::kBytes + kControlBytes <= Arch::kMaxSharedBytes ? 2 : 1;

 public:
  using QRing = TileRing<Arch, QTile, kQStages>;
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

  // By one thread.
  KILN_DEVICE static void init() {
    keys().init(Traits::kWaves);
    values().init(Traits::kWaves);
    KILN_UNROLL
    for (int group = 0; group < kGroups; ++group) queries(group).init(Traits::kWaves / kGroups);
    Arch::publish_barriers();
  }

  // By the producer, between reserve() and fill().
  KILN_DEVICE static void write_work(int group, const QRing& ring, const Work& work) {
    const Record record = bit_cast<Record>(PaddedWork{work, {}});
    KILN_UNROLL
    for (int i = 0; i < kRecordVectors; ++i) {
      Arch::store_shared(record_address(group, ring, i), record[i]);
    }
  }

  // By a consumer wave, between wait() and release().
  KILN_DEVICE static Work read_work(int group, const QRing& ring) {
    Record record;
    KILN_UNROLL
    for (int i = 0; i < kRecordVectors; ++i) {
      record[i] = Arch::template load_shared<4>(record_address(group, ring, i));
    }
    Work work = bit_cast<PaddedWork>(record).work;
    // The main loop's counters follow from these, and wgmma wants its stages in uniform registers.
    work.first_block = Arch::uniform(work.first_block);
    work.end_block = Arch::uniform(work.end_block);
    return work;
  }

 private:
  static constexpr int kRecordVectors = 3;
  using Record = Array<Vector, kRecordVectors>;
  struct PaddedWork {
    Work work;
    int padding[(sizeof(Record) - sizeof(Work)) / sizeof(int)];
  };

  static constexpr int kRecordOffset = kBytes - kControlBytes;
  static constexpr int kBarrierOffset = kRecordOffset + kGroups * kQStages * sizeof(Record);
  static constexpr int kQBarrierOffset =
      kBarrierOffset + KRing::kBarrierBytes + VRing::kBarrierBytes;
  static_assert(kQBarrierOffset + kGroups * QRing::kBarrierBytes <= kBytes);

  KILN_DEVICE static std::uint32_t at(int offset) { return Arch::shared_base() + offset; }

  KILN_DEVICE static std::uint32_t record_address(int group, const QRing& ring, int vector) {
    return at(kRecordOffset) + (group * kQStages + ring.stage()) * sizeof(Record) +
           vector * sizeof(Vector);
  }
};

}  // namespace kiln
