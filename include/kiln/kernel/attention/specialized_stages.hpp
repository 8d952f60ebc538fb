// The shared memory of the warp-specialised pipeline: all that its producer and consumers share.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/kernel/attention/piece_state.hpp"
#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/work.hpp"
#include "kiln/tile/column_tile.hpp"
#include "kiln/tile/mailbox.hpp"
#include "kiln/tile/paired_tile.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/staged_store.hpp"
#include "kiln/tile/tile_ring.hpp"

namespace kiln {

struct SpecializedParams {
  arch::TensorMap q;
  arch::TensorMap k;
  arch::TensorMap v;
  arch::TensorMap o;  // If it has 16-bit elements.
  ForwardParams call;
  Schedule schedule;
  LastRound last_round;
  QuadOf<float>* piece_slots;  // In the workspace.
  HeadBundle bundle;           // Each consumer group takes one strip.
  int box_rows;  // Of K's and V's maps: a block's, or so few that no box leaves its page.
};

// A ring of K tiles and a ring of V tiles for all consumer groups, a ring of Q tiles for each, and
// a mailbox that tells them and the producer the next Work. What is left stages O, and then
// goes to a second stage of Q.
//
// 8-bit Q and K are multiplied as they are. 8-bit V passes through a further ring, and is widened
// to fp16: the 8-bit product cannot transpose it, would flush small probabilities, and keeps too
// few bits of a long sum.
template <class Traits>
class SpecializedStages {
 public:
  using Arch = typename Traits::Arch;
  static constexpr int kGroups = Traits::kBlockM / Arch::kGroupRows;

  static constexpr int kWideningWaves = Traits::kQuantized ? 2 : 0;
  // As summing_epilogue.hpp says. It pays where the softmax sets the pace.
  static constexpr bool kSumsInProduct =
      Traits::kQuantized && Traits::kLse == Feature::kOff && Traits::kHeadDimV <= 128;
  static constexpr int kValueColumns = Traits::kHeadDimV + (kSumsInProduct ? kVectorElements : 0);

  // An instance that takes splits has parts of its own.
  static constexpr bool kCutsTiles = Traits::kSplit == Feature::kOff;
  using Piece = PieceState<Arch, Traits::kWaves, kValueColumns>;

  // What the copy engine brings, and what P·V takes. The engine pads a row with zeros to whole
  // panels.
  using Loaded = std::conditional_t<Traits::kQuantized, Pair<typename Traits::Element>,
                                    typename Traits::Element>;
  using Wide = std::conditional_t<Traits::kQuantized, Fp16, typename Traits::Element>;
  static constexpr int kPacking = Traits::kQuantized ? 2 : 1;
  static constexpr int kDepth = Traits::kHeadDimQk / kPacking;

  template <class T, int kRows, int kColumns>
  using Tile = SharedTile<Arch, T, kRows, round_up(kColumns, 64)>;
  template <class T, int kColumns>
  using BlockRing = TileRing<Arch, Tile<T, Traits::kBlockN, kColumns>, Traits::kStages>;
  using WideVRing =
      TileRing<Arch, ColumnTile<Arch, Wide, Traits::kBlockN, kValueColumns>, Traits::kStages>;
  using QTile = Tile<Loaded, Arch::kGroupRows, kDepth>;
  using KRing = BlockRing<Loaded, kDepth>;
  using VRing =
      std::conditional_t<Traits::kQuantized, WideVRing, BlockRing<Wide, Traits::kHeadDimV>>;
  using NarrowVRing = BlockRing<Loaded, Traits::kHeadDimV / kPacking>;

 private:
  static constexpr int kControlBytes = 1024;
  static constexpr int kAlignment = 1024;  // Of a swizzled tile.
  static constexpr int kNarrowOffset = KRing::kTileBytes + round_up(VRing::kTileBytes, kAlignment);
  static constexpr int kQOffset =
      kNarrowOffset + (Traits::kQuantized ? NarrowVRing::kTileBytes : 0);
  static constexpr int kAllQBytes = kGroups * QTile::kBytes;
  static constexpr int kSpareBytes = Arch::kMaxSharedBytes - kControlBytes - kQOffset - kAllQBytes;
  static constexpr int kOutputPanels = min_of(
      ceil_div(Traits::kHeadDimV, 64), kSpareBytes / Traits::kWaves / StagedStore<Arch, 1>::kBytes);

 public:
  using Output = StagedStore<Arch, kOutputPanels>;
  static constexpr int kQStages =
      Traits::kWaves * Output::kBytes + kAllQBytes <= kSpareBytes ? 2 : 1;
  using QRing = TileRing<Arch, QTile, kQStages>;
  using WorkBox = Mailbox<Arch, Work>;
  static constexpr int kOutputOffset = kQOffset + kGroups * QRing::kTileBytes;
  static constexpr int kBytes = kOutputOffset + Traits::kWaves * Output::kBytes + kControlBytes;
  static_assert(kBytes <= Arch::kMaxSharedBytes, "the stages do not fit: lower block_n or stages");

  KILN_DEVICE static TiledRows tiled_rows(const SpecializedParams& params) {
    const ForwardParams& call = params.call;
    return {.sequences = call.queries,
            .batch = call.batch,
            .heads = params.bundle.heads.quotient(call.num_heads_q),
            .parts = Traits::kSplit == Feature::kOff ? 1 : parts_of(call),
            .counter = call.tile_counter,
            .bundle = params.bundle,
            .last_round = kCutsTiles ? params.last_round : LastRound{}};
  }

  KILN_DEVICE static KRing keys() { return {at(0), at(kBarrierOffset)}; }
  KILN_DEVICE static VRing values() {
    return {at(KRing::kTileBytes), at(kBarrierOffset + KRing::kBarrierBytes)};
  }
  KILN_DEVICE static NarrowVRing narrow_values() {
    return {at(kNarrowOffset), at(kBarrierOffset + 2 * KRing::kBarrierBytes)};
  }
  KILN_DEVICE static QRing queries(int group, std::uint32_t position = 0) {
    return {at(kQOffset + group * QRing::kTileBytes),
            at(kQBarrierOffset + group * QRing::kBarrierBytes), position};
  }
  KILN_DEVICE static Output output(const SpecializedParams& params, int wave) {
    return {at(kOutputOffset + wave * Output::kBytes), params.o, params.call.o.data};
  }
  KILN_DEVICE static WorkBox work() { return WorkBox(at(kWorkOffset)); }

  // By one thread.
  KILN_DEVICE static void init() {
    // The mailbox's other readers: K's and V's threads, or one for both and the widening waves.
    work().init(Traits::kWaves + (Traits::kQuantized ? 1 + kWideningWaves : 2));
    keys().init(Traits::kWaves);
    values().init(Traits::kWaves, max_of(kWideningWaves, 1));
    if constexpr (Traits::kQuantized) narrow_values().init(kWideningWaves);
    KILN_UNROLL
    for (int group = 0; group < kGroups; ++group) queries(group).init(Traits::kWaves / kGroups);
    Arch::publish_barriers();
  }

 private:
  static constexpr int kWorkOffset = kBytes - kControlBytes;
  static constexpr int kBarrierOffset = kWorkOffset + WorkBox::kBytes;
  static constexpr int kQBarrierOffset = kBarrierOffset + 3 * KRing::kBarrierBytes;
  static_assert(kQBarrierOffset + kGroups * QRing::kBarrierBytes <= kBytes);

  KILN_DEVICE static std::uint32_t at(int offset) { return Arch::shared_base() + offset; }
};

}  // namespace kiln
