// Kiln's native attention API. Link tile_fmha_fwd_instances to use it.
//
//   O = softmax(scale · Q·Kᵀ, over the keys that the mask shows) · V
//
// A row that sees no key gets O = 0 and LSE = −∞. A call never allocates, synchronises or reads
// device memory from the host, so it is thread-safe and can be captured in a graph. It runs on the
// device that holds the tensors, and leaves the current device as it was.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln {

// [batch, head, row, channel] in device memory. Channels are contiguous. Strides count elements;
// an input's may be zero or negative. Group mode does not use batch_stride.
template <class T>
struct TensorView {
  T* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
};

// [batch, head, row] of float in device memory, with contiguous rows.
struct LseView {
  float* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
};

// Where the queries, or the keys, of each sequence lie. The arrays are in device memory. Rows that
// belong to no sequence are neither read nor written.
struct Sequences {
  // Batch mode: the rows of each batch entry. Group mode: no sequence is longer. For the keys it
  // may be kUnknownLength there.
  std::int32_t max_length = 0;
  // [batch + 1] first rows of the packed sequences. Set for both sides, it selects group mode.
  const std::int32_t* starts = nullptr;
  // At most one of these shortens the sequences, in either mode, and leaves their first rows put.
  const std::int32_t* lengths = nullptr;             // [batch]
  const std::int32_t* cumulative_lengths = nullptr;  // [batch + 1] running totals
};

inline constexpr std::int32_t kMaxLength = 1 << 29;
inline constexpr std::int32_t kUnknownLength = kMaxLength;
inline constexpr std::int32_t kMaxHeadDim = 256;

// Query i sees key j if i + offset − left ≤ j ≤ i + offset + right. The offset is 0 at the top
// left, and the sequence's keys less its queries at the bottom right. A negative bound is no bound.
struct Mask {
  enum class Alignment { kBottomRight = 0, kTopLeft = 1 };

  std::int32_t left = -1;
  std::int32_t right = -1;
  Alignment alignment = Alignment::kBottomRight;

  static constexpr Mask causal(Alignment alignment = Alignment::kBottomRight) {
    return {.left = -1, .right = 0, .alignment = alignment};
  }
  constexpr bool bounded() const { return left >= 0 || right >= 0; }
};

// v2 is the portable pipeline; v3 is a chip's own schedule. kAuto obeys KILN_PIPELINE if that is
// set, and otherwise takes v3 wherever it applies. The values are part of the C ABI.
enum class Pipeline { kAuto = 0, kV2 = 2, kV3 = 3 };

struct AttentionArgs {
  DataType dtype{};
  std::int32_t batch = 0;
  std::int32_t num_heads_q = 0;
  std::int32_t num_heads_kv = 0;  // Divides num_heads_q.
  std::int32_t head_dim_qk = 0;
  std::int32_t head_dim_v = 0;
  Sequences queries{};
  Sequences keys{};
  TensorView<const void> q{};
  TensorView<const void> k{};
  TensorView<const void> v{};
  TensorView<void> o{};
  LseView lse{};                 // Optional: each row's ln Σ exp(score).
  std::optional<float> scale{};  // 1/√head_dim_qk if not given.
  Mask mask{};
  Workspace workspace{};  // Optional: with it, sequences of unequal length balance better.
  Pipeline pipeline = Pipeline::kAuto;
};

// The workspace that lets this call use its fastest schedule.
std::size_t attention_forward_workspace_bytes(const AttentionArgs& args);

// Enqueues the call on the stream. If the status is not ok, nothing was launched.
Status attention_forward(const AttentionArgs& args, Stream stream = nullptr);

}  // namespace kiln
