// Joins attention over several parts of the keys. Link tile_fmha_fwd_instances to use it.
//
//   LSE = ln Σ exp(lseₛ)        O = Σ exp(lseₛ − LSE) · oₛ
//
// A part whose LSE is −∞ adds nothing, whatever its O holds. If all are, O = 0 and LSE = −∞.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/attention.hpp"

namespace kiln {

struct MergeArgs {
  DataType dtype{};  // Of the parts' O: fp16, bf16 or fp32.
  std::int32_t batch = 0;
  std::int32_t num_heads = 0;
  std::int32_t head_dim = 0;
  Sequences queries{};
  std::int32_t num_parts = 0;
  // The first part. Each further one lies a stride later, in elements.
  TensorView<const void> part_o{};
  LseView part_lse{};
  std::int64_t o_part_stride = 0;
  std::int64_t lse_part_stride = 0;
  TensorView<void> o{};
  LseView lse{};                        // Optional.
  std::optional<DataType> out_dtype{};  // dtype if not given.
};

// Enqueues the call on the stream. If the status is not ok, nothing was launched.
Status merge_attention_states(const MergeArgs& args, Stream stream = nullptr);

}  // namespace kiln
