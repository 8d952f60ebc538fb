// Appending to a cache and merging attention states, in float64 on the CPU. Link kiln_reference.
//
// As with attention, every pointer is to host memory, and the outputs are ignored until compare().
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/kv_cache.hpp"
#include "kiln/merge.hpp"
#include "kiln/reference/attention.hpp"

namespace kiln::reference {

// An element that the call must write.
struct ExpectedValue {
  std::int64_t element;  // Counted from its tensor's data.
  double value;
  double error;  // What float32 arithmetic may add, before the value is rounded to its type.
};

using ExpectedValues = std::vector<ExpectedValue>;

struct AppendResult {
  ExpectedValues rotated_q;
  ExpectedValues k;
  ExpectedValues v;
  int overflows = 0;
};

// Reads only the new rows and the queries. Lengths and indices may be out of range.
AppendResult append_kv(const AppendArgs& args);

// Judges the rotated queries and the new rows of the cache, and the count if there is one, which
// must have started at 0.
Verdict compare(const AppendResult& expected, const AppendArgs& args, Arithmetic arithmetic = {});

struct MergeResult {
  ExpectedValues o;
  ExpectedValues lse;
};

MergeResult merge_attention_states(const MergeArgs& args);

Verdict compare(const MergeResult& expected, const MergeArgs& args, Arithmetic arithmetic = {});

}  // namespace kiln::reference
