// Keys or values whose rows lie in pages, as the source of a copy.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/cache.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

// A PagedSource. Its data is the first row of page 0. Unless kAlways, the call may have no pages,
// and it is then the plain tile.
template <class T, bool kAlways>
struct PagedTile : GlobalTile<T> {
  using Plain = GlobalTile<T>;
  static constexpr bool kAlwaysPaged = kAlways;

  const CacheMap* cache;
  std::int64_t page_stride;
  int sequence;
  int first_row;  // Among the sequence's rows in the cache.

  KILN_DEVICE bool paged() const { return kAlways || cache->paged(); }

  KILN_DEVICE PagedTile from_row(int row) const {
    Plain rest = Plain::from_row(paged() ? 0 : row);
    rest.rows = this->rows - row;
    return {rest, cache, page_stride, sequence, first_row + row};
  }

  KILN_DEVICE PagedTile from_column(int column) const {
    return {Plain::from_column(column), cache, page_stride, sequence, first_row};
  }

  // Of the rows row_of(0), row_of(1) and so on. It only loads, so nothing waits for them yet. A row
  // past the end has the last one's entry.
  template <int kCount, class RowOf>
  KILN_DEVICE Array<int, kCount> table_entries(RowOf row_of) const {
    Array<int, kCount> entries{};
    if (this->rows <= 0) return entries;
    KILN_UNROLL
    for (int i = 0; i < kCount; ++i) {
      entries[i] = cache->table_entry(sequence, first_row + min_of(row_of(i), this->rows - 1));
    }
    return entries;
  }

  // A tile whose first row is that one. Its further rows mean nothing.
  KILN_DEVICE Plain row_at(int row, int entry) const {
    const CachePlace place = cache->place_in_page(first_row + row, entry);
    // Factors that are plainly of 32 bits halve the multiplications.
    const std::int64_t row_stride =
        this->vectors ? static_cast<std::uint32_t>(this->row_stride) : this->row_stride;
    Plain line = *this;
    line.data += static_cast<std::uint32_t>(place.entry) * page_stride +
                 static_cast<std::uint32_t>(place.row) * row_stride;
    line.rows = this->rows - row;
    return line;
  }

  KILN_DEVICE Plain line(int row) const {
    const auto only = [row](int) { return row; };
    return paged() ? row_at(row, table_entries<1>(only)[0]) : Plain::from_row(row);
  }

  KILN_DEVICE Piece<T> gather(int row, int column) const { return line(row).gather(0, column); }
};

}  // namespace kiln
