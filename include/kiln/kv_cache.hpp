// Appending to a cache of keys and values. Link tile_fmha_fwd_instances to use it.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/attention.hpp"

namespace kiln {

// Turns each pair of channels (a, b) into (a·cos − b·sin, b·cos + a·sin).
struct Rotary {
  // Pair m is channels 2m and 2m + 1, or m and m + dim / 2.
  enum class Pairs { kInterleaved = 0, kHalves = 1 };

  std::int32_t dim = 0;  // The channels that turn: even, and 0 for none.
  Pairs pairs = Pairs::kInterleaved;
  const void* cos = nullptr;  // [positions, dim / 2] of dtype, contiguous.
  const void* sin = nullptr;
  std::int32_t positions = kUnknownLength;
  // Query i has position L + i, with L as below. If false, every query has L.
  bool advance_queries = true;
};

// A sequence's new rows follow its keys. With L = lengths[batch], row t has position L + t, so left
// padding counts if the lengths count it. The lengths stay as they are: the attention call that
// follows sets cache.appended to new_length.
//
// A row is dropped if it lies past the capacity, the block table or the rotary tables, or if its
// length, first key, slot or page is out of range. A query past the rotary tables takes their last
// row. With KILN_CHECK=1 the call reads the arrays back first, and refuses all of these.
struct AppendArgs {
  DataType dtype{};  // Of the queries, the new rows and the rotary tables.
  std::int32_t batch = 0;
  std::int32_t num_heads_q = 0;
  std::int32_t num_heads_kv = 0;
  std::int32_t head_dim_qk = 0;
  std::int32_t head_dim_v = 0;
  std::int32_t query_length = 0;
  std::int32_t new_length = 0;
  const std::int32_t* lengths = nullptr;   // [batch], in device memory.
  std::int32_t capacity = kUnknownLength;  // The rows that a sequence's cache has room for.
  TensorView<const void> q{};              // Only with rotary.
  TensorView<void> rotated_q{};            // May be q itself.
  TensorView<const void> k_new{};
  TensorView<const void> v_new{};  // Not needed if v.data is k.data, as in a latent cache.
  TensorView<void> k{};
  TensorView<void> v{};
  Layout v_layout = Layout::kRowMajor;  // Of v and v_new.
  KvCache cache{};
  Rotary rotary{};
  // The cache's type, dtype if not given. 16-bit rows go into an 8-bit cache divided by their
  // descale.
  std::optional<DataType> kv_dtype{};
  Descale k_descale{};
  Descale v_descale{};
  // Optional, in device memory: is raised by 1 for each sequence whose rows are not all written.
  std::int32_t* overflows = nullptr;
};

// Enqueues the call on the stream. If the status is not ok, nothing was launched.
Status append_kv(const AppendArgs& args, Stream stream = nullptr);

}  // namespace kiln
