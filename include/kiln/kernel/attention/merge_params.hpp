// A merge of attention states as the kernel sees it, and the kernel's instances.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/attention.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln {

// Which parts are a sequence's own. With fewer than two, its rows are not written.
struct alignas(8) PartRange {
  std::int32_t first;
  std::int32_t count;
};

// The fields of MergeArgs, and then what a split call adds.
struct MergeParams {
  DataType dtype{};
  DataType out_dtype{};  // Any.
  int batch = 0;
  int num_heads = 0;
  int head_dim = 0;
  Sequences queries{};
  int num_parts = 0;  // With `ranges`, the most that a sequence can have.
  TensorView<const void> part_o{};
  LseView part_lse{};
  std::int64_t o_part_stride = 0;
  std::int64_t lse_part_stride = 0;
  TensorView<void> o{};
  LseView lse{};
  int skip_up_to = 0;  // As in ForwardParams.
  int skip_over = kMaxLength;
  bool parts_by_batch = false;        // The parts' rows lie as in batch mode, in group mode too.
  const PartRange* ranges = nullptr;  // Optional: [batch], in device memory.
  bool batch_invariant = false;       // The order of a row's sum is fixed.

  KILN_HOST_DEVICE int most_queries() const { return min_of(queries.max_length, skip_over); }
};

struct Device;

struct MergeInstance {
  const char* name;
  Family family;
  Status (*launch)(const MergeParams&, const Device&, Stream);
};

// One for each family of the build.
std::span<const MergeInstance> merge_instances();

}  // namespace kiln
