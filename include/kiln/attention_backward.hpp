// The gradients of attention. Link tile_fmha_bwd_instances to use them.
//
// With P = exp(S − LSE), and Z = 1 / (1 − probability) where dropout keeps a score and 0 elsewhere:
//
//   D  = Σ dO∘O, along each row        dV = (P∘Z)ᵀ·dO
//   dS = P∘(Z∘(dO·Vᵀ) − D)             dbias = dS
//   dQ = scale · (dS∘cap′)·K           dK = scale · (dS∘cap′)ᵀ·Q
//
// A key that no query sees, and a query that sees no key, get gradients of exactly 0. As in
// forward, a call never allocates, synchronises or reads device memory from the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kiln/attention.hpp"

namespace kiln {

// Float sums of dQ, of Q's shape, in the caller's memory. They must be zero before each call.
struct DqAccumulator {
  TensorView<float> sums{};
  // If it is not 0, a deterministic call may use a copy, so many elements on from the last, for
  // each 128 keys of the longest sequence: each 64, with head_dim_qk over 128.
  std::int64_t split_stride = 0;
};

struct AttentionBackwardArgs {
  // The forward call, in fp16, bf16 or fp32 and with no cache. Its O and LSE are now read, and the
  // LSE is required. Its pipeline chooses this call's too. Sequences that it skips are skipped
  // again, and their gradients left untouched. Dropout's random bytes are written again, if set.
  AttentionArgs forward{};

  // These have forward's dtype, and the shape of what they are the gradient of. No two elements of
  // an output may overlap. dV's channels are contiguous whatever V's layout.
  TensorView<const void> d_o{};
  TensorView<void> dq{};
  TensorView<void> dk{};
  TensorView<void> dv{};
  TensorView<void> dbias{};        // Optional. It is not summed over what the bias broadcasts.
  float* d_sink_logits = nullptr;  // Optional: [num_heads_q], summed over the batch.

  // Every run gives the same bits. forward.batch_invariant implies it.
  bool deterministic = false;
  Workspace workspace{};  // Required, unless `delta` and `dq_accumulator` are both given.

  // Group mode: the rows of the packed tensors, with any spare ones after the last sequence. The
  // workspace needs the first, and zero_padding needs both. Without the second,
  // forward.keys.max_length is no mere estimate: no sequence may be longer.
  std::optional<std::int32_t> total_queries{};
  std::optional<std::int32_t> total_keys{};
  // The gradients of rows, and of dbias's columns, that belong to no sequence are set to 0. If
  // this is false they are left untouched.
  bool zero_padding = true;

  // The rest is Composable Kernel's way.

  // dK and dV have a head for each query head, and the caller sums each group.
  bool gradients_per_query_head = false;
  LseView delta{};                 // Optional: gets (1 − dropout's probability) · D.
  DqAccumulator dq_accumulator{};  // Optional.
};

// Linear in the lengths, deterministic or not. It depends on which pointers are set, but
// not on their values.
std::size_t attention_backward_workspace_bytes(const AttentionBackwardArgs& args);

// Enqueues the call's kernels on the stream. A call that is refused launches nothing.
Status attention_backward(const AttentionBackwardArgs& args, Stream stream = nullptr);

}  // namespace kiln
