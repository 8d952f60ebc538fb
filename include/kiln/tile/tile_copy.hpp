// A copy from global to shared memory by all of a block's threads, in two halves so that work can
// go between them.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/global_tile.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {

// No wave may use the tile from start() until the barrier that follows finish(). A target with
// asynchronous copies writes it in the background; the others hold the data in registers.
// Elements of 8 or 32 bits always pass through registers, where they become 16-bit ones.
template <class Arch, class Tile, int kThreads, class From = typename Tile::Element,
          class Source = GlobalTile<const From>>
class TileCopy {
 public:
  KILN_DEVICE explicit TileCopy(Tile tile) : tile_(tile) {}

  // Between copies.
  KILN_DEVICE void aim_at(Tile tile) { tile_ = tile; }

  // A source that is always paged must be announced before start(), early enough for its table's
  // entries to arrive. Any other needs nothing.
  KILN_DEVICE void announce([[maybe_unused]] const Source& source) {
    if constexpr (requires { requires Source::kAlwaysPaged; }) fetch_entries(source);
  }

  KILN_DEVICE void start(const Source& source) {
    source_ = source;
    if (!source.vectors) return;
    if constexpr (PagedSource<Source>) {
      if (source.paged()) return start_paged();
    }
    const Place own = place_of(Arch::thread_index());
    KILN_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      // A guarded load leaves a thread out by itself. A branch would tie up its registers.
      if (!takes_part(pass) && (kAsync || kElementBytes != 2)) continue;
      if constexpr (kElementBytes == 2) {
        start_patch(pass, own, place_of(pass * kThreads));
      } else {
        load_patch(pass, own, place_of(pass * kThreads));
      }
    }
    if constexpr (kAsync) Arch::commit_copies();
  }

  // With asynchronous copies, finish() may follow only if the tile was wanted. Registers are filled
  // with zeros if it was not: keeping what they held would tie them up for the whole of a loop.
  KILN_DEVICE void start_if(bool wanted, Source source) {
    source_.vectors = source.vectors;  // So that it stays a constant, if it is one.
    if (!wanted && kAsync) return;
    if (!wanted) source.rows = 0;
    start(source);
  }

  KILN_DEVICE void finish() {
    if (!source_.vectors) {
      copy_by_element();
      return;
    }
    // Otherwise the wait for the loads would move up into the product.
    Arch::keep_strict_order();
    if constexpr (kAsync) {
      Arch::wait_copies();
    } else {
      KILN_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) store(pass, staged_[pass]);
    }
  }

 private:
  using Patch = Array<Piece<From>, Tile::kPatchRows>;
  static constexpr int kElementBytes = sizeof(From);
  static constexpr bool kAsync = Arch::kAsyncCopies && kElementBytes == 2;
  static constexpr int kAcross = Tile::kPanelColumns / kVectorElements;
  static constexpr int kPanelPatches = kAcross * Tile::kRows / Tile::kPatchRows;
  static constexpr int kPatches = kPanelPatches * Tile::kColumns / Tile::kPanelColumns;
  static constexpr int kPasses = ceil_div(kPatches, kThreads);
  static constexpr int kRowPasses =
      ceil_div(kPanelPatches, kThreads);  // Later ones repeat their rows.
  static constexpr int kOwnRows = kRowPasses * Tile::kPatchRows;
  static_assert(kPanelPatches % kThreads == 0 || kThreads % kPanelPatches == 0,
                "a pass must cover whole panels or an even part of one: change the tile or waves");

  struct Place {
    int row;
    int column;
  };

  // Patches go across a panel, then down it. A patch's place is its thread's plus its pass's.
  KILN_DEVICE static Place place_of(unsigned patch) {
    return {static_cast<int>(patch % kPanelPatches / kAcross * Tile::kPatchRows),
            static_cast<int>(patch / kPanelPatches * Tile::kPanelColumns +
                             patch % kAcross * kVectorElements)};
  }

  KILN_DEVICE static bool takes_part(int pass) {
    return (pass + 1) * kThreads <= kPatches || pass * kThreads + Arch::thread_index() < kPatches;
  }

  KILN_DEVICE void start_patch(int pass, Place own, Place first) {
    const auto pitch = static_cast<std::uint32_t>(source_.row_stride) * kElementBytes;
    const std::uint32_t own_offset = own.row * pitch + own.column * kElementBytes;
    const bool in_columns = own.column < source_.columns - first.column;
    if constexpr (kAsync) {
      const char* from = reinterpret_cast<const char*>(source_.data) + own_offset;
      Arch::copy_async(tile_.address(own.row, own.column, first.row, first.column),
                       from + first.row * pitch + first.column * kElementBytes,
                       in_columns && own.row < source_.rows - first.row);
    } else {
      // The range check turns the rows past the end to zero; columns past the end are sent there.
      const std::uint32_t bytes = min_of(source_.rows, Tile::kRows) * pitch;
      const std::uint32_t offset = (in_columns && takes_part(pass) ? own_offset : kOutOfRange) +
                                   first.column * kElementBytes;
      KILN_UNROLL
      for (int row = 0; row < Tile::kPatchRows; ++row) {
        staged_[pass][row] =
            Arch::load_guarded(source_.data, bytes, offset + (first.row + row) * pitch);
      }
    }
  }

  KILN_DEVICE void load_patch(int pass, Place own, Place first) {
    KILN_UNROLL
    for (int row = 0; row < Tile::kPatchRows; ++row) {
      staged_[pass][row] = source_.load(first.row + own.row + row, first.column + own.column);
    }
  }

  // The thread's rows are those of its first patch, then of its second, and so on.
  KILN_DEVICE static int own_row(int i) {
    return place_of(Arch::thread_index()).row + place_of(i / Tile::kPatchRows * kThreads).row +
           i % Tile::kPatchRows;
  }

  KILN_DEVICE void fetch_entries(const Source& source) {
    entries_ = source.template table_entries<kOwnRows>([](int i) { return own_row(i); });
  }

  // Pages may lie anywhere, so each row has an address of its own.
  KILN_DEVICE void start_paged() {
    if constexpr (!Source::kAlwaysPaged) fetch_entries(source_);
    KILN_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      const auto line = source_.row_at(own_row(i), entries_[i]);
      KILN_UNROLL
      for (int pass = i / Tile::kPatchRows; pass < kPasses; pass += kRowPasses) {
        if (takes_part(pass)) start_piece(pass, i % Tile::kPatchRows, line);
      }
    }
    if constexpr (kAsync) Arch::commit_copies();
  }

  KILN_DEVICE void start_piece(int pass, int row, const GlobalTile<const From>& line) {
    const Place own = place_of(Arch::thread_index());
    const Place first = place_of(pass * kThreads);
    const From* const from = line.data + own.column + first.column;
    const bool valid = line.rows > 0 && own.column < line.columns - first.column;
    if constexpr (kAsync) {
      Arch::copy_async(tile_.address(own.row, own.column, first.row, first.column), from, valid);
    } else if constexpr (kElementBytes == 2) {
      staged_[pass][row] = Arch::load_global(Arch::source_or_zeros(from, valid));
    } else {
      staged_[pass][row] = line.load(0, own.column + first.column);
    }
  }

  KILN_DEVICE void store(int pass, const Patch& patch) const {
    const Place own = place_of(Arch::thread_index());
    const Place first = place_of(pass * kThreads);
    if (!takes_part(pass)) return;
    KILN_UNROLL
    for (int plane = 0; plane < kPlanesOf<From>; ++plane) {
      Array<Vector, Tile::kPatchRows> operands;
      KILN_UNROLL
      for (int row = 0; row < Tile::kPatchRows; ++row) {
        operands[row] = operand_vector<Arch, From>(patch[row], plane);
      }
      plane_of(tile_, plane).store_patch(own.row, own.column, first.row, first.column, operands);
    }
  }

  KILN_DEVICE void copy_by_element() const {
    KILN_NO_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Place place = place_of(pass * kThreads + Arch::thread_index());
      Patch patch;
      KILN_UNROLL
      for (int row = 0; row < Tile::kPatchRows; ++row) {
        patch[row] = source_.gather(place.row + row, place.column);
      }
      store(pass, patch);
    }
  }

  Tile tile_;
  Source source_{};
  Patch staged_[kAsync ? 1 : kPasses]{};
  Array<int, PagedSource<Source> ? kOwnRows : 1> entries_{};
};

}  // namespace kiln
