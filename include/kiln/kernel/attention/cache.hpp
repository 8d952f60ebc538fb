// Finds a sequence's rows in a cache of keys and values. Whatever the arrays on the device hold, no
// place lies outside the sizes that the caller gave.
#pragma once

#include <cstdint>

#include "kiln/attention.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

// A row of a page, or of a batch entry.
struct CachePlace {
  int entry;
  int row;

  // In elements. The tensor's row_stride must step from key to key.
  template <class Data>
  KILN_DEVICE std::int64_t offset(const TensorView<Data>& tensor, int head) const {
    return entry * tensor.batch_stride + head * tensor.head_stride + row * tensor.row_stride;
  }
};

// A valid KvCache. Key j of a sequence is row first_key() + j.
struct CacheMap : KvCache {
  Divisor page_rows;
  int table_rows = kUnknownLength;  // What a sequence's pages hold together, if that is known.

  KILN_HOST_DEVICE bool paged() const { return block_table != nullptr; }

  // Of a sequence that has room for so many rows.
  KILN_DEVICE int first_key(int sequence, int room) const {
    return first_keys == nullptr ? 0 : clamp_to(first_keys[sequence], 0, room);
  }

  // The row is from 0 to below the sequence's room: table_rows, if there are pages.
  KILN_DEVICE CachePlace place(int sequence, int row) const {
    return paged() ? place_in_page(row, table_entry(sequence, row))
                   : CachePlace{slot(sequence), row};
  }

  // The two steps of that for pages, so that an entry can be fetched well before it is used.
  KILN_DEVICE int table_entry(int sequence, int row) const {
    return block_table[table_index(sequence, row)];
  }
  KILN_DEVICE std::int64_t table_index(int sequence, int row) const {
    return sequence * table_stride + page_rows.quotient(row);
  }
  KILN_DEVICE CachePlace place_in_page(int row, int entry) const {
    return {within_pool(entry), row - page_rows.quotient(row) * page_size};
  }

  KILN_DEVICE int slot(int sequence) const {
    return slots == nullptr ? sequence : within_pool(slots[sequence]);
  }

  KILN_DEVICE int within_pool(int entry) const { return clamp_to(entry, 0, entries - 1); }
};

}  // namespace kiln
