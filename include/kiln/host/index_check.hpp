// What KILN_CHECK=1 checks of attention's lengths and indices.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "kiln/host/index_array.hpp"
#include "kiln/kernel/attention/append_params.hpp"
#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/kernel/attention/params.hpp"

namespace kiln::host {

// The slots or pages that hold the sequences' rows.
class CacheCheck {
 public:
  Status read(const CacheMap& cache, int batch) {
    cache_ = cache;
    KILN_RETURN_IF_ERROR(slots_.read("cache.slots", cache.slots, batch));
    return first_keys.read("cache.first_keys", cache.first_keys, batch);
  }

  Status check_rows(int sequence, std::int64_t first_row, std::int64_t end_row) const {
    if (first_row >= end_row) return {};
    if (!cache_.paged()) return slots_.check(sequence, 0, cache_.entries - 1);
    const std::int64_t first = sequence * cache_.table_stride + first_row / cache_.page_size;
    const std::int64_t last = sequence * cache_.table_stride + (end_row - 1) / cache_.page_size;
    const std::string why = ", as it holds rows of sequence " + std::to_string(sequence);
    IndexArray table;
    KILN_RETURN_IF_ERROR(
        table.read("cache.block_table", cache_.block_table, last - first + 1, first));
    for (std::int64_t entry = first; entry <= last; ++entry) {
      KILN_RETURN_IF_ERROR(table.check(entry, 0, cache_.entries - 1, why));
    }
    return {};
  }

  IndexArray first_keys;

 private:
  CacheMap cache_;
  IndexArray slots_;
};

// Queries are checked as keys without a cache.
inline Status check_indices(const std::string& side, const Sequences& sequences, int batch,
                            const CacheMap& cache = {}) {
  IndexArray starts;
  IndexArray lengths;
  IndexArray totals;
  CacheCheck places;
  KILN_RETURN_IF_ERROR(starts.read(side + ".starts", sequences.starts, batch + 1));
  KILN_RETURN_IF_ERROR(lengths.read(side + ".lengths", sequences.lengths, batch));
  KILN_RETURN_IF_ERROR(
      totals.read(side + ".cumulative_lengths", sequences.cumulative_lengths, batch + 1));
  KILN_RETURN_IF_ERROR(places.read(cache, batch));
  KILN_RETURN_IF_ERROR(starts.check(0, 0, INT32_MAX));
  for (int b = 0; b < batch; ++b) {
    KILN_RETURN_IF_ERROR(starts.check(b + 1, starts[b], INT32_MAX));
    const std::int64_t span = starts.exists() ? starts[b + 1] - starts[b] : sequences.max_length;
    const std::int64_t room = cache.paged() ? cache.table_rows : span;
    KILN_RETURN_IF_ERROR(places.first_keys.check(b, 0, room));

    // The length as the caller counts it, and its range.
    const std::int64_t first = places.first_keys[b];
    const std::int64_t least = cache.lengths_from_row_zero ? first : 0;
    const std::int64_t longest = least + std::min<std::int64_t>(room - first, sequences.max_length);
    const std::int64_t most = starts.exists() ? std::min(longest, span) : longest;
    std::int64_t length = std::min(span, most);
    if (lengths.exists()) {
      length = lengths[b] + cache.appended;
      KILN_RETURN_IF_ERROR(lengths.check(b, std::max<std::int64_t>(least - cache.appended, 0),
                                         most - cache.appended));
    } else if (totals.exists()) {
      length = totals[b + 1] - totals[b];
      KILN_RETURN_IF_ERROR(totals.check(b + 1, totals[b] + least, totals[b] + most));
    } else {
      KILN_RETURN_IF_ERROR(starts.check(b + 1, starts[b] + least, starts[b] + longest));
    }
    KILN_RETURN_IF_ERROR(places.check_rows(b, first, first + length - least));
  }
  return {};
}

inline Status check_indices(const ForwardParams& call) {
  KILN_RETURN_IF_ERROR(check_indices("queries", call.queries, call.batch));
  return check_indices("keys", call.keys, call.batch, call.cache);
}

inline Status check_indices(const MergeParams& call) {
  return check_indices("queries", call.queries, call.batch);
}

inline Status check_indices(const AppendParams& call) {
  // The positions that the call uses, from each sequence's length on.
  int positions = call.new_length;
  if (const AppendPass& pass = call.passes[0]; !pass.to_cache) {
    positions = std::max(positions, call.rotary.advance_queries ? pass.rows.value() : 1);
  }
  IndexArray lengths;
  CacheCheck places;
  KILN_RETURN_IF_ERROR(lengths.read("lengths", call.lengths, call.batch));
  KILN_RETURN_IF_ERROR(places.read(call.cache, call.batch));
  for (int b = 0; b < call.batch; ++b) {
    KILN_RETURN_IF_ERROR(places.first_keys.check(b, 0, call.capacity));
    const std::int64_t first = places.first_keys[b];
    const std::int64_t least = call.cache.lengths_from_row_zero ? first : 0;
    KILN_RETURN_IF_ERROR(lengths.check(b, least, least + call.capacity - first - call.new_length,
                                       " for the new rows to fit"));
    KILN_RETURN_IF_ERROR(lengths.check(b, least, call.rotary.positions - positions,
                                       " to stay within rotary.positions"));
    const std::int64_t end = first + lengths[b] - least;
    KILN_RETURN_IF_ERROR(places.check_rows(b, end, end + call.new_length));
  }
  return {};
}

// The call's device must be the current one.
template <class Params>
Status check_if_asked(const Params& call, Stream stream) {
  return run_check_if_asked(stream, [&] { return check_indices(call); });
}

}  // namespace kiln::host
