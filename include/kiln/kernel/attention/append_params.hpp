// An append to a cache as the kernel sees it, and the kernel's instances.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/kernel/attention/cache.hpp"
#include "kiln/kv_cache.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/divisor.hpp"

namespace kiln {

inline constexpr int kAppendThreads = 128;

// Adjacent channels of one tensor that all go the same way: the turning ones of Q or K, the rest of
// either, or V. A thread takes a quad of each half of them, which for Pairs::kHalves are partners.
struct AppendPass {
  // Both start at the first of the channels, and their row_stride steps from key to key.
  TensorView<const void> from;
  TensorView<void> to;
  std::int64_t from_column_stride = 1;
  std::int64_t to_column_stride = 1;
  Descale descale{};
  int heads;
  int columns;
  int half = 0;  // The columns of the first half.
  bool turns = false;
  bool to_cache = true;
  bool transposed = false;  // Neighbouring threads take neighbouring rows.
  bool whole = false;       // Every quad is whole and aligned, on both sides.
  // The threads across a half, across the heads, and along a sequence.
  Divisor quads{};
  Divisor head_step{};
  Divisor rows{};
  int first_block = 0;
};

struct AppendParams {
  int batch;
  int new_length;
  const std::int32_t* lengths;
  int capacity;  // No more than the block table has room for.
  CacheMap cache;
  Rotary rotary;
  DataType kv_dtype;
  std::int32_t* overflows;  // The blocks before the first pass count them.
  int pass_count = 0;
  Array<AppendPass, 5> passes{};
  int blocks = 0;
};

struct Device;

struct AppendInstance {
  const char* name;
  Family family;
  DataType dtype;  // Bytes are only copied, so one 8-bit type stands for all.
  Status (*launch)(const AppendParams&, const Device&, Stream);

  bool takes(DataType type) const {
    return type == dtype || (bytes_of(type) == 1 && bytes_of(dtype) == 1);
  }
};

// Every instance of this build. Only a build with the fwd_appendkv API has the function.
std::span<const AppendInstance> append_instances();

}  // namespace kiln
