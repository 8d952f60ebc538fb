// The shared memory of the warp-specialised backward pipeline: all that its groups share.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_work.hpp"
#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/tile/mailbox.hpp"
#include "kiln/tile/shared_tile.hpp"
#include "kiln/tile/staged_store.hpp"
#include "kiln/tile/tile_ring.hpp"

namespace kiln {

struct SpecializedBackwardParams {
  arch::TensorMap q;
  arch::TensorMap k;
  arch::TensorMap v;
  arch::TensorMap d_o;
  arch::TensorMap dk;
  arch::TensorMap dv;
  BackwardParams call;
  Schedule schedule;
  bool staggered;  // A head's key blocks start at different queries.
};

// A block of keys, and the blocks of queries that it meets. The head is the first of those that dK
// and dV sum over.
struct KeyWork : SequenceHead {
  int key_block;  // Negative ends the run.
  int first_block;
  int end_block;
  int start_block;
  int query_part;

  KILN_DEVICE bool has_steps() const { return first_block < end_block; }
};

// The steps of a work: its blocks of queries, and in each one its query heads. They go down from
// the start block, and from the first block round to the last.
template <class Traits>
class QuerySteps {
 public:
  KILN_DEVICE QuerySteps(const BackwardParams& params, const KeyWork& work)
      : head_(work),
        first_head_(work.head),
        last_head_(work.head + params.heads_per_gradient - 1),
        block_(work.start_block),
        left_(work.end_block - work.first_block),
        first_block_(work.first_block),
        end_block_(work.end_block) {}

  KILN_DEVICE const SequenceHead& head() const { return head_; }
  KILN_DEVICE int block() const { return block_; }
  KILN_DEVICE int first_row() const { return block_ * Traits::kBlockM; }
  KILN_DEVICE int rows_left() const { return head_.queries.length - first_row(); }
  KILN_DEVICE bool any_left() const { return left_ > 0; }
  KILN_DEVICE bool is_final() const { return left_ == 1 && head_.head == last_head_; }

  KILN_DEVICE void advance() {
    const bool ends_block = head_.head == last_head_;
    head_.head = ends_block ? first_head_ : head_.head + 1;
    block_ = ends_block ? (block_ == first_block_ ? end_block_ : block_) - 1 : block_;
    left_ -= ends_block ? 1 : 0;
  }

 private:
  SequenceHead head_;
  int first_head_;
  int last_head_;
  int block_;
  int left_;
  int first_block_;
  int end_block_;
};

// What the query group is to do with the dQ of one step.
struct Turn {
  enum Flag : std::uint32_t {
    kFirst = 1,     // There is no sum yet.
    kLast = 2,      // The sum is complete with this part.
    kEndsWork = 4,  // K is not needed again.
  };

  float* sums;  // Null ends the run.
  void* dq;
  int rows;  // From the step's first to the end of the sequence.
  std::uint32_t flags;

  KILN_DEVICE bool has(Flag flag) const { return (flags & flag) != 0; }
};

// Rings of K, V, Q and dO from the copy engine, and of dS from the key groups to the query group.
// One mailbox tells everyone the next KeyWork, and another tells the query group its next Turn.
template <class Traits>
class BackwardStages {
 public:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  static constexpr int kBlockM = Traits::kBlockM;
  static constexpr int kBlockN = Traits::kBlockN;
  static constexpr int kGroupWaves = Arch::kGroupThreads / Arch::kWaveSize;
  static constexpr int kKeyGroups = 2;
  static constexpr bool kSharedKeys = kBlockN == Arch::kGroupRows;  // See KeyRole.
  // Where dK and dV leave a key group too few registers for a step's scores, those go in slices.
  static constexpr int kSlices =
      !kSharedKeys && Traits::kHeadDimQk + Traits::kHeadDimV > 256 ? 2 : 1;

  // The copy engine pads a row with zeros to whole panels.
  template <int kRows, int kColumns>
  using Tile = SharedTile<Arch, Element, kRows, round_up(kColumns, 64)>;
  using KTile = Tile<kBlockN, Traits::kHeadDimQk>;
  using VTile = Tile<kBlockN, Traits::kHeadDimV>;
  using QTile = Tile<kBlockM, Traits::kHeadDimQk>;
  using QRing = TileRing<Arch, QTile, Traits::kStages>;
  using DoRing = TileRing<Arch, Tile<kBlockM, Traits::kHeadDimV>, 2>;
  using DsRing = TileRing<Arch, Tile<kBlockM, kBlockN>, 2>;
  using WeightRing = TileRing<Arch, Tile<kBlockN, kBlockM>, 2>;  // If the keys are shared.
  using AddedRing =
      StageRing<Arch, 4>;  // It holds nothing: a stage is a part that is to be counted.
  using WorkBox = Mailbox<Arch, KeyWork>;
  using TurnBox = Mailbox<Arch, Turn>;

  // Beside each Q tile: its rows' shifts, then their deltas.
  static constexpr int kRowValueBytes = kBlockM * sizeof(float);

 private:
  static constexpr int kControlBytes = 768;
  static constexpr int kKeyWaves = kKeyGroups * kGroupWaves;
  static constexpr int kDoOffset = QRing::kTileBytes;
  static constexpr int kDsOffset = kDoOffset + DoRing::kTileBytes;
  static constexpr int kWeightOffset = kDsOffset + DsRing::kTileBytes;
  static constexpr int kKOffset = kWeightOffset + (kSharedKeys ? WeightRing::kTileBytes : 0);
  static constexpr int kTailBytes = Traits::kStages * 2 * kRowValueBytes + kControlBytes;

  // What is left goes first to a second K, then to room for dK and dV, then to a second V.
  static constexpr int kSpareBytes =
      Arch::kMaxSharedBytes - kKOffset - KTile::kBytes - VTile::kBytes - kTailBytes;
  static_assert(kSpareBytes >= 0, "the stages do not fit: lower block_m or stages");

 public:
  static constexpr int kKStages = KTile::kBytes <= kSpareBytes ? 2 : 1;

 private:
  static constexpr int kBytesAfterK = kSpareBytes - (kKStages - 1) * KTile::kBytes;
  static constexpr int kOutputPanels =
      min_of(kBytesAfterK / (kKeyWaves * StagedStore<Arch, 1>::kBytes), KTile::kColumns / 64);

 public:
  using Output = StagedStore<Arch, kOutputPanels>;
  using KRing = TileRing<Arch, KTile, kKStages>;
  using VRing =
      TileRing<Arch, VTile, kKeyWaves * Output::kBytes + VTile::kBytes <= kBytesAfterK ? 2 : 1>;
  static constexpr int kVOffset = kKOffset + KRing::kTileBytes;
  static constexpr int kOutputOffset = kVOffset + VRing::kTileBytes;
  static constexpr int kBytes = kOutputOffset + kKeyWaves * Output::kBytes + kTailBytes;

  KILN_DEVICE static KRing keys() { return {at(kKOffset), barriers(0)}; }
  KILN_DEVICE static VRing values() { return {at(kVOffset), barriers(1)}; }
  KILN_DEVICE static QRing queries() { return {at(0), barriers(2)}; }
  KILN_DEVICE static DoRing output_gradients() { return {at(kDoOffset), barriers(3)}; }
  KILN_DEVICE static DsRing score_gradients() { return {at(kDsOffset), barriers(4)}; }
  KILN_DEVICE static WeightRing weights() { return {at(kWeightOffset), barriers(5)}; }
  KILN_DEVICE static AddedRing added() { return AddedRing(barriers(6)); }
  KILN_DEVICE static Output output(int key_wave, const arch::TensorMap& map, const void* tensor) {
    return {at(kOutputOffset + key_wave * Output::kBytes), map, tensor};
  }
  KILN_DEVICE static WorkBox work() { return WorkBox(at(kWorkOffset)); }
  KILN_DEVICE static TurnBox turns() { return TurnBox(at(kTurnOffset)); }
  KILN_DEVICE static std::uint32_t shifts(const QRing& queries) {
    return at(kBytes - kTailBytes) + queries.stage() * 2 * kRowValueBytes;
  }
  KILN_DEVICE static std::uint32_t deltas(const QRing& queries) {
    return shifts(queries) + kRowValueBytes;
  }

  // By one thread.
  KILN_DEVICE static void init() {
    constexpr int kWavesOfRole = kSharedKeys ? kGroupWaves : kKeyWaves;
    work().init(kKeyWaves + 3);  // And the wave that loads Q, and the two threads of the turns.
    turns().init(kGroupWaves);
    keys().init(kWavesOfRole + kGroupWaves);
    values().init(kWavesOfRole);
    queries().init(kKeyWaves);
    output_gradients().init(kKeyWaves);
    score_gradients().init(kGroupWaves, kWavesOfRole);
    if constexpr (kSharedKeys) weights().init(kGroupWaves, kGroupWaves);
    added().init(1, kGroupWaves);
    Arch::publish_barriers();
  }

 private:
  static constexpr int kWorkOffset = kBytes - kControlBytes;
  static constexpr int kTurnOffset = kWorkOffset + WorkBox::kBytes;
  static constexpr int kBarrierOffset = kTurnOffset + TurnBox::kBytes;
  static constexpr int kRingBarrierBytes = max_of(QRing::kBarrierBytes, AddedRing::kBarrierBytes);
  static_assert(kBarrierOffset + 7 * kRingBarrierBytes <= kBytes);

  KILN_DEVICE static std::uint32_t at(int offset) { return Arch::shared_base() + offset; }
  KILN_DEVICE static std::uint32_t barriers(int ring) {
    return at(kBarrierOffset + ring * kRingBarrierBytes);
  }
};

}  // namespace kiln
