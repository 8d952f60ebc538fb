// The flags that put K and V in a cache, and the entry point that they lead to.
#pragma once

#include "common/attention_shape.hpp"
#include "harness/command_line.hpp"
#include "harness/values.hpp"

namespace kiln::example {

// Which entry points the program has beside fmha_fwd().
struct BuiltApis {
  bool splitkv = true;
  bool appendkv = true;
  bool pagedkv = true;
};

enum class Route { kFwd, kPagedKv, kSplitKv };

struct CacheOptions {
  int new_keys = 0;  // The last so many keys of each sequence are appended first.
  int rotary_dim = 0;
  bool interleaved = true;
  int num_splits = 1;
  int page_size = 0;
  bool slots = false;  // -cache_batch_idx
  Route route = Route::kFwd;

  bool appends() const { return new_keys > 0 || rotary_dim > 0; }
  bool is_used() const { return appends() || route != Route::kFwd; }
};

// Whether the flags ask for an append, which has only batch mode.
bool asks_to_append(const CommandLine& line, BuiltApis built);

// Reads -s_knew, -rotary_dim, -rotary_interleaved, -num_splits, -page_block_size and
// -cache_batch_idx.
CacheOptions read_cache_options(const CommandLine& line, BuiltApis built,
                                const AttentionShape& shape, Random& random);

}  // namespace kiln::example
