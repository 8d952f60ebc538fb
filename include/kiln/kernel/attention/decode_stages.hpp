// Streams keys and values from a cache through a ring of stages in shared memory.
//
// All of a block's threads copy. Each finds the place of its own few rows, so pages of any size
// cost the same, and it reads their pages' numbers a stage before it needs them. 8-bit elements
// stay as they are, in pairs. A target with no asynchronous copies has one stage, and the next one
// in registers.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/tile/shared_tile.hpp"

namespace kiln {

template <class Traits>
class DecodeStages {
  using Arch = typename Traits::Arch;
  using Element = const typename Traits::KvElement;
  static constexpr int kPerColumn = 2 / sizeof(Element);
  static constexpr int kTensors = Traits::kLatent ? 1 : 2;

 public:
  using Tile = SharedTile<Arch, typename Traits::Operand, Traits::kStageKeys,
                          Traits::kHeadDimQk / kPerColumn>;
  struct Stage {
    Tile k;
    Tile v;
  };

  static constexpr int kStageBytes = kTensors * Tile::kBytes;
  static constexpr int kBytes = Traits::kStages * kStageBytes;
  // What lies from here on is not touched before the barrier in the first call of next().
  static constexpr int kSpareOffset = kBytes - kStageBytes;
  static_assert(Traits::kHeadDimQk >= Traits::kHeadDimV);
  static_assert((Traits::kStages > 1) == Arch::kAsyncCopies);

  // Starts the first stages on their way.
  KILN_DEVICE DecodeStages(const DecodeParams& params, const DecodeWork<Traits>& work)
      : params_(params), work_(work), visit_(work.first_visit) {
    const ForwardParams& call = params.call;
    KILN_UNROLL
    for (int which = 0; which < kTensors; ++which) {
      columns_[which] = head(which) + Own().channel(0);
    }
    const int slot = call.cache.paged() ? 0 : call.cache.slot(work.sequence.batch);
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) entries_[pass] = slot;
    look_up_pages();
    KILN_NO_UNROLL
    for (int stage = 0; stage < max_of(Traits::kStages - 1, 1); ++stage) start(stage);
  }

  // Waits for the next stage, and starts another in place of the last.
  KILN_DEVICE Stage next() {
    const int stage = stage_;
    if constexpr (Arch::kAsyncCopies) {
      Arch::template wait_earlier_copies<Traits::kStages - 2>();
      Arch::sync_block();  // This stage is in, and no wave still reads the last.
      start(stage == 0 ? Traits::kStages - 1 : stage - 1);
      stage_ = stage == Traits::kStages - 1 ? 0 : stage + 1;
    } else {
      Arch::sync_block();  // No wave still reads the last stage.
      land();
      Arch::sync_block();
      start(stage);
      Arch::keep_strict_order();
    }
    return {tile(stage, 0), tile(stage, kTensors - 1)};
  }

 private:
  static constexpr int kAcross = Tile::kPanelColumns / kVectorElements;
  static constexpr int kPanels = Tile::kColumns / Tile::kPanelColumns;
  static constexpr int kPassRows = Traits::kThreads / kAcross;
  static constexpr int kPasses = Tile::kRows / kPassRows;
  static_assert(kPassRows % 16 == 0 && Tile::kRows % kPassRows == 0,
                "a stage must be whole passes of 16 rows or more: change block_n or waves");

  // A thread's vectors lie at its own place in each pass and panel.
  struct Own {
    int row;
    int column;

    KILN_DEVICE explicit Own(unsigned thread = Arch::thread_index())
        : row(thread / kAcross), column(thread % kAcross * kVectorElements) {}

    KILN_DEVICE int channel(int panel) const {
      return (panel * Tile::kPanelColumns + column) * kPerColumn;
    }
    KILN_DEVICE std::uint32_t address(int stage, int which, int pass, int panel) const {
      return tile(stage, which).address(row, column, pass * kPassRows, panel * Tile::kPanelColumns);
    }
  };

  KILN_DEVICE static Tile tile(int stage, int which) {
    return {Arch::shared_base() + stage * kStageBytes + which * Tile::kBytes};
  }

  KILN_DEVICE const TensorView<const void>& tensor(int which) const {
    return which == 0 ? params_.call.k : params_.call.v;
  }
  KILN_DEVICE Element* head(int which) const {
    return static_cast<Element*>(tensor(which).data) + work_.kv_head * tensor(which).head_stride;
  }
  KILN_DEVICE int channels(int which) const {
    return which == 0 ? params_.call.head_dim_qk : params_.call.head_dim_v;
  }
  KILN_DEVICE int key(int visit, int pass) const {
    return work_.blocks.block(visit) * Tile::kRows + pass * kPassRows + Own().row;
  }
  // Keys past the end have the last one's, and are not read.
  KILN_DEVICE int cache_row(int key) const {
    return work_.sequence.keys.start + min_of(key, work_.sequence.keys.length - 1);
  }

  // Nothing here waits for the loads, not even to check their range.
  KILN_DEVICE void look_up_pages() {
    const CacheMap& cache = params_.call.cache;
    if (!cache.paged() || visit_ >= work_.end_visit) return;
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      entries_[pass] = cache.table_entry(work_.sequence.sequence, cache_row(key(visit_, pass)));
    }
  }

  KILN_DEVICE void start(int stage) {
    if (visit_ < work_.end_visit) {
      if (params_.vector_cache) {
        start_vectors(stage);
      } else if constexpr (Arch::kAsyncCopies) {
        copy_by_element(stage, visit_);
      }
      ++visit_;
      look_up_pages();
    }
    if constexpr (Arch::kAsyncCopies) Arch::commit_copies();
  }

  KILN_DEVICE void start_vectors([[maybe_unused]] int stage) {
    const Own own;
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int own_key = key(visit_, pass);
      // With no pages their size is zero, and the row stays as it is.
      const CachePlace place = params_.call.cache.place_in_page(cache_row(own_key), entries_[pass]);
      KILN_UNROLL
      for (int which = 0; which < kTensors; ++which) {
        // Factors with no sign save instructions.
        Element* const row = columns_[which] +
                             static_cast<unsigned>(place.entry) * tensor(which).batch_stride +
                             static_cast<unsigned>(place.row) * tensor(which).row_stride;
        KILN_UNROLL
        for (int panel = 0; panel < kPanels; ++panel) {
          Element* const source = row + panel * Tile::kPanelColumns * kPerColumn;
          const bool valid =
              own_key < work_.sequence.keys.length && own.channel(panel) < channels(which);
          if constexpr (Arch::kAsyncCopies) {
            Arch::stream_async(own.address(stage, which, pass, panel), source, valid);
          } else {
            staged_[pass][which][panel] = Arch::stream(source, valid);
          }
        }
      }
    }
  }

  KILN_DEVICE void land() const {
    if (!params_.vector_cache) return copy_by_element(0, visit_ - 1);
    KILN_UNROLL
    for (int i = 0; i < kPasses * kTensors * kPanels; ++i) {
      const int pass = i / (kTensors * kPanels);
      const int which = i / kPanels % kTensors;
      Arch::store_shared(Own().address(0, which, pass, i % kPanels),
                         staged_[pass][which][i % kPanels]);
    }
  }

  KILN_DEVICE void copy_by_element(int stage, int visit) const {
    const ForwardParams& call = Arch::reloaded(params_.call);
    const SequenceHead& sequence = work_.sequence;
    const Own own(Arch::unhoisted_thread_index());
    KILN_NO_UNROLL
    for (int i = 0; i < kPasses * kTensors * kPanels; ++i) {
      const int pass = i / (kTensors * kPanels);
      const int which = i / kPanels % kTensors;
      const int own_key = key(visit, pass);
      const CachePlace place = call.cache.place(
          call.cache.paged() ? sequence.sequence : sequence.batch, cache_row(own_key));
      const GlobalTile<Element> row{.data = head(which) + place.offset(tensor(which), 0),
                                    .row_stride = 0,
                                    .rows = own_key < sequence.keys.length ? 1 : 0,
                                    .columns = channels(which),
                                    .vectors = false,
                                    .column_stride = which == 0 ? 1 : call.v_column_stride};
      Array<Piece<Element>, kPerColumn> pieces;
      KILN_UNROLL
      for (int piece = 0; piece < kPerColumn; ++piece) {
        pieces[piece] = row.gather(0, own.channel(i % kPanels) + piece * kVectorElements);
      }
      Arch::store_shared(own.address(stage, which, pass, i % kPanels), bit_cast<Vector>(pieces));
    }
  }

  const DecodeParams& params_;
  const DecodeWork<Traits>& work_;
  Element* columns_[kTensors];  // The thread's first in row 0 of entry 0.
  int visit_;                   // The next to be started.
  int stage_ = 0;
  int entries_[kPasses];  // Its rows' pages, or the sequence's slot.
  Vector staged_[Arch::kAsyncCopies ? 1 : kPasses][kTensors][kPanels]{};
};

}  // namespace kiln
