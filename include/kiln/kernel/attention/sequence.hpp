// Where a sequence lies in a call's tensors, and which keys each of its queries can see.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/params.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/tile/global_tile.hpp"

namespace kiln {

// A sequence's rows in a tensor.
struct RowRange {
  int start;
  int length;

  template <Feature kGroupMode>
  KILN_DEVICE static RowRange of(const Sequences& sequences, int batch) {
    RowRange range{0, sequences.max_length};
    if (enabled<kGroupMode>(sequences.starts != nullptr)) {
      range.start = sequences.starts[batch];
      range.length = min_of(range.length, sequences.starts[batch + 1] - range.start);
    }
    // A length can only shorten the sequence, so a wrong one never leads into a neighbour's rows.
    if (sequences.lengths != nullptr) {
      range.length = min_of(range.length, sequences.lengths[batch]);
    } else if (const std::int32_t* totals = sequences.cumulative_lengths; totals != nullptr) {
      range.length = min_of(range.length, totals[batch + 1] - totals[batch]);
    }
    range.length = max_of(range.length, 0);
    return range;
  }

  // The same for keys, which may lie in a cache. The start is a row as CacheMap::place() takes it.
  template <Feature kGroupMode, Feature kPaged>
  KILN_DEVICE static RowRange of_keys(const ForwardParams& params, int sequence) {
    const Sequences& keys = params.keys;
    const CacheMap& cache = params.cache;
    const bool paged = enabled<kPaged>(cache.paged());
    const bool packed =
        paged ? keys.starts != nullptr : enabled<kGroupMode>(keys.starts != nullptr);
    const int start = packed ? keys.starts[sequence] : 0;
    const int span = packed ? max_of(keys.starts[sequence + 1] - start, 0) : keys.max_length;
    int length = span;
    if (keys.lengths != nullptr) {
      length = min_of(keys.lengths[sequence], kMaxLength) + cache.appended;
    } else if (const std::int32_t* totals = keys.cumulative_lengths; totals != nullptr) {
      length = max_of(totals[sequence + 1] - totals[sequence], 0);
    }
    if (packed) length = min_of(length, span);

    const int room = paged ? cache.table_rows : span;
    const int first = cache.first_key(sequence, room);
    if (cache.lengths_from_row_zero) length = max_of(length, first) - first;
    return {paged ? first : start + first,
            clamp_to(length, 0, min_of(room - first, keys.max_length))};
  }
};

// One query head of one sequence.
struct SequenceHead {
  int sequence;
  int batch;  // 0 in group mode, where the starts tell sequences apart.
  int head;
  RowRange queries;
  RowRange keys;

  // A row's window is [first_key, end_key). It may reach past either end of the sequence.
  KILN_DEVICE int first_key(const ForwardParams& params, int row) const {
    return diagonal(params, row) - params.window_left;
  }
  KILN_DEVICE int end_key(const ForwardParams& params, int row) const {
    return diagonal(params, row) + params.window_right + 1;
  }
  KILN_DEVICE int diagonal(const ForwardParams& params, int row) const {
    return params.top_left ? row : row + keys.length - queries.length;
  }

  KILN_DEVICE float descale(const ForwardParams& params, const Descale& factors) const {
    if (factors.data == nullptr) return 1.F;
    return factors
        .data[sequence * factors.batch_stride + head / params.heads_per_kv * factors.head_stride];
  }

  // Of the sequence's first row in one head of a tensor, in elements.
  template <class Data>
  KILN_DEVICE std::int64_t offset(const TensorView<Data>& tensor, int tensor_head,
                                  RowRange rows) const {
    return batch * tensor.batch_stride + tensor_head * tensor.head_stride +
           rows.start * tensor.row_stride;
  }

  // The same for the first key in K or V, unless they are paged.
  KILN_DEVICE std::int64_t key_offset(const ForwardParams& params,
                                      const TensorView<const void>& tensor) const {
    return CachePlace{params.cache.slot(batch), keys.start}.offset(tensor,
                                                                   head / params.heads_per_kv);
  }

  template <class T, class Data>
  KILN_DEVICE GlobalTile<T> slice(const TensorView<Data>& tensor, int tensor_head, RowRange rows,
                                  int columns, bool vectors) const {
    return {static_cast<T*>(tensor.data) + offset(tensor, tensor_head, rows), tensor.row_stride,
            rows.length, columns, vectors};
  }
};

}  // namespace kiln
