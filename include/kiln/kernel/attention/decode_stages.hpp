// Streams keys and values from a cache through a ring of stages in shared memory.
//
// All of a block's threads copy. The lanes that share some rows each find one of them, and tell the
// others, so pages of any size cost the same. 8-bit elements stay as they are, in pairs. A target
// with no asynchronous copies has one stage, and the next one in registers.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/tile/lanes.hpp"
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

  KILN_DEVICE DecodeStages(const DecodeParams& params, const DecodeWork<Traits>& work)
      : params_(params), work_(work), visit_(work.first_visit) {
    const CacheMap& cache = params.call.cache;
    KILN_UNROLL
    for (int which = 0; which < kTensors; ++which) {
      columns_[which] = head(which) + Own().channel(0);
    }
    if (!cache.paged()) entry_ = cache.slot(work.sequence.batch);
    look_up_page(visit_);
  }

  KILN_DEVICE void start_first() {
    KILN_NO_UNROLL
    for (int stage = 0; stage < max_of(Traits::kStages - 1, 1); ++stage) start(stage);
  }

  // Brings the work's first keys and values as far as L2. It is harmless if the work is wrong.
  KILN_DEVICE static void prefetch(const DecodeParams& params, const DecodeWork<Traits>& work) {
    const ForwardParams& call = params.call;
    const SequenceHead& sequence = work.sequence;
    const int keys =
        min_of(int{kPrefetchedStages}, work.end_visit - work.first_visit) * Tile::kRows;
    KILN_NO_UNROLL
    for (unsigned i = Arch::unhoisted_thread_index(); static_cast<int>(i) < keys;
         i += Traits::kThreads) {
      const int key =
          work.blocks.block(work.first_visit + i / Tile::kRows) * Tile::kRows + i % Tile::kRows;
      if (key >= sequence.keys.length) break;
      const CachePlace place = call.cache.place(sequence.sequence, sequence.keys.start + key);
      KILN_UNROLL
      for (int which = 0; which < kTensors; ++which) {
        const TensorView<const void>& tensor = which == 0 ? call.k : call.v;
        Element* const row =
            static_cast<Element*>(tensor.data) + place.offset(tensor, work.kv_head);
        KILN_UNROLL
        for (int channel = 0; channel < Traits::kHeadDimQk; channel += 128 / sizeof(Element)) {
          if (channel < call.head_dim_qk) Arch::prefetch(row + channel);
        }
      }
    }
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
  static constexpr int kPrefetchedStages = 2;
  static constexpr int kAcross = Tile::kPanelColumns / kVectorElements;
  static constexpr int kPanels = Tile::kColumns / Tile::kPanelColumns;
  static constexpr int kPassRows = Traits::kThreads / kAcross;
  static constexpr int kPasses = Tile::kRows / kPassRows;
  static_assert(kPassRows % 16 == 0 && Tile::kRows % kPassRows == 0 && kAcross % kPasses == 0,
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
  // The one that this lane finds.
  KILN_DEVICE int own_key(int visit) const { return key(visit, Arch::lane() % kPasses); }
  // Keys past the end have the last one's, and are not read.
  KILN_DEVICE int cache_row(int key) const {
    return work_.sequence.keys.start + min_of(key, work_.sequence.keys.length - 1);
  }

  // Nothing here waits for the load, not even to check its range.
  KILN_DEVICE void look_up_page(int visit) {
    const CacheMap& cache = params_.call.cache;
    if (cache.paged() && visit < work_.end_visit) {
      entry_ = cache.table_entry(work_.sequence.sequence, cache_row(own_key(visit)));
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
    }
    if constexpr (Arch::kAsyncCopies) Arch::commit_copies();
  }

  KILN_DEVICE void start_vectors([[maybe_unused]] int stage) {
    const Own own;
    // With no pages their size is zero, and the row stays as it is.
    const CachePlace place = params_.call.cache.place_in_page(cache_row(own_key(visit_)), entry_);
    // Loads return in order. Behind this stage's, the next one's page would hold it up.
    look_up_page(visit_ + 1);
    std::int64_t offsets[kTensors];
    KILN_UNROLL
    for (int which = 0; which < kTensors; ++which) {
      offsets[which] = place.offset(tensor(which), 0) * std::int64_t{sizeof(Element)};
    }
    const int rows_left = work_.sequence.keys.length - key(visit_, 0);
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      KILN_UNROLL
      for (int which = 0; which < kTensors; ++which) {
        const auto* const row = reinterpret_cast<const char*>(columns_[which]) +
                                shuffle_wide<Arch>(offsets[which], Arch::lane() % kPasses ^ pass);
        KILN_UNROLL
        for (int panel = 0; panel < kPanels; ++panel) {
          const char* const source = row + panel * Tile::kPitchBytes;
          const bool valid = pass * kPassRows < rows_left && own.channel(panel) < channels(which);
          if constexpr (Arch::kAsyncCopies) {
            Arch::copy_async(own.address(stage, which, pass, panel), source, valid);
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
      const int wanted = key(visit, pass);
      const CachePlace place = call.cache.place(
          call.cache.paged() ? sequence.sequence : sequence.batch, cache_row(wanted));
      const GlobalTile<Element> row{.data = head(which) + place.offset(tensor(which), 0),
                                    .row_stride = 0,
                                    .rows = wanted < sequence.keys.length ? 1 : 0,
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
  int entry_ = 0;  // The page of the lane's own key in it, or the sequence's slot.
  Vector staged_[Arch::kAsyncCopies ? 1 : kPasses][kTensors][kPanels]{};
};

}  // namespace kiln
