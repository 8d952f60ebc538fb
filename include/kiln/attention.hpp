// Kiln's native attention API. Link tile_fmha_fwd_instances to use it.
//
//   S = soft_cap(scale · Q·Kᵀ) + bias + ALiBi
//   O = dropout(softmax(S, over the keys that the mask shows)) · V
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
  // is only an estimate there, or kUnknownLength, unless a bias or random bytes have that many.
  std::int32_t max_length = 0;
  // [batch + 1] first rows of the packed sequences. Set for both sides, it selects group mode.
  const std::int32_t* starts = nullptr;
  // At most one of these shortens the sequences, in either mode, and leaves their first rows put.
  const std::int32_t* lengths = nullptr;             // [batch]
  const std::int32_t* cumulative_lengths = nullptr;  // [batch + 1] running totals
};

inline constexpr std::int32_t kMaxLength = 1 << 29;
inline constexpr std::int32_t kUnknownLength = kMaxLength;
inline constexpr std::int32_t kMaxHeadDim = 512;
// Multi-head latent attention may have Q and K so wide, if V is the start of K's own rows.
inline constexpr std::int32_t kMaxLatentHeadDim = 576;

// Query i sees key j if i + offset − left ≤ j ≤ i + offset + right. The offset is 0 at the top
// left, and the sequence's keys less its queries at the bottom right. A negative bound is no bound.
struct Mask {
  enum class Alignment { kBottomRight = 0, kTopLeft = 1 };

  std::int32_t left = -1;
  std::int32_t right = -1;
  Alignment alignment = Alignment::kBottomRight;
  std::int32_t sink_tokens = 0;  // So many first keys escape the left bound.

  static constexpr Mask causal(Alignment alignment = Alignment::kBottomRight) {
    return {.left = -1, .right = 0, .alignment = alignment};
  }
  constexpr bool bounded() const { return left >= 0 || right >= 0; }
};

// s becomes cap · tanh(s / cap), or s / (1 + |s| / cap).
struct SoftCap {
  enum class Kind { kTanh = 0, kSoftsign = 1 };

  float cap = 0;  // 0 for none.
  Kind kind = Kind::kTanh;
};

// Adds −slope · |i + offset − j|, with the offset of the mask's alignment. In either mode, the
// slope of a query head is the float at slopes[batch · batch_stride + head].
struct Alibi {
  const float* slopes = nullptr;
  std::int64_t batch_stride = 0;
};

// Each score has a random byte that depends only on the seed, the offset and its own coordinates:
// Composable Kernel's Philox stream. It is kept if the byte is at most ⌊255 · (1 − probability)⌋,
// and then divided by 1 − probability. The LSE is that before dropout.
struct Dropout {
  float probability = 0;  // Below 1.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  // In device memory, and read by the kernel. Each one that is set replaces its value above.
  const std::uint64_t* device_seed = nullptr;
  const std::uint64_t* device_offset = nullptr;
  // Optional, and laid out as the bias: gets the byte of every query and key, hidden ones too.
  TensorView<std::uint8_t> random_bytes{};
};

// What an 8-bit tensor is multiplied by: the float at data[batch · batch_stride + head ·
// head_stride] in either mode, where the head is a key head, for Q too. Null means 1.
struct Descale {
  const float* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
};

// Where each sequence's keys and values lie in a cache. The arrays are in device memory.
//
// Key j of a sequence is the cache's row first_keys[batch] + j. With a block table, row r is row
// r mod page_size of page block_table[batch · table_stride + r / page_size], and the batch_stride
// of K and V steps from page to page. A paged call's keys need no `starts` in group mode: if they
// have them, those only give lengths. Without a table, the rows are those of batch entry
// slots[batch].
//
// A length or an index that is out of range gives a wrong result, but never leads outside the sizes
// that are given here. With KILN_CHECK=1 the call reads the arrays back first, and names it.
struct KvCache {
  const std::int32_t* block_table = nullptr;
  std::int64_t table_stride = 0;
  std::int32_t table_width = kUnknownLength;  // The entries of each sequence.
  std::int32_t page_size = 0;                 // 1 or more, with a table.
  const std::int32_t* slots = nullptr;        // [batch]. For batch mode, and with no table.
  std::int32_t entries = kUnknownLength;      // The pages of the pool, or its slots.
  const std::int32_t* first_keys = nullptr;   // [batch]. Null means 0.
  // The keys' lengths count the rows before first_keys too, as those of a left-padded cache do.
  bool lengths_from_row_zero = false;
  std::int32_t appended = 0;  // Is added to each of the keys' `lengths`: see append_kv().
};

// The normalised O and the LSE that each part of the keys gives alone, in float. A part with no
// visible key has an LSE of −∞, and its O does not count. Rows are addressed as those of O and LSE.
struct PartialStates {
  TensorView<float> o{};
  LseView lse{};
  std::int64_t o_split_stride = 0;
  std::int64_t lse_split_stride = 0;
};

inline constexpr std::int32_t kMaxSplits = 128;

// Column-major V is [batch, head, channel, key]: its keys are contiguous, and its row_stride steps
// from one channel to the next.
enum class Layout { kRowMajor = 0, kColumnMajor = 1 };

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
  Workspace workspace{};  // Optional: with it, the work is spread more evenly over the device.
  Pipeline pipeline = Pipeline::kAuto;

  // dtype if not given. 8-bit inputs may also give bf16 or fp32. An 8-bit output saturates.
  std::optional<DataType> out_dtype{};
  Descale q_descale{};
  Descale k_descale{};
  Descale v_descale{};
  Layout v_layout = Layout::kRowMajor;
  SoftCap soft_cap{};
  // Optional: [batch, query head, query, key] of dtype, or of float with 8-bit inputs. A zero
  // stride broadcasts. In group mode its rows are packed as Q's, and its keys count from each
  // sequence's first.
  TensorView<const void> bias{};
  Alibi alibi{};
  // Optional: [num_heads_q] scores that join each row's softmax and its LSE, with no value.
  const float* sink_logits = nullptr;
  Dropout dropout{};
  std::int32_t skip_up_to = 0;  // Sequences of at most so many queries are left untouched.

  KvCache cache{};
  // dtype if not given. K and V may be of 8 bits under 16-bit queries, and then take descales.
  std::optional<DataType> kv_dtype{};
  // The parts that each sequence's keys are cut into, up to kMaxSplits, so that few queries keep
  // the whole device busy. 0 leaves it to Kiln, which cuts where that pays, if there is a
  // workspace. More than 1 needs a workspace or `partials`, and rules out dropout.
  std::int32_t num_splits = 0;
  PartialStates partials{};  // Optional: gets the num_splits parts, in place of a workspace.
  // A sequence's results have the same bits whatever else is in the batch, and however large that
  // is.
  bool batch_invariant = false;
  float out_scale = 1;  // For 8-bit queries only: O is multiplied by it before it is rounded.
};

// The workspace that lets this call use its fastest schedule. A larger call may want less.
std::size_t attention_forward_workspace_bytes(const AttentionArgs& args);

// Enqueues the call on the stream. If the status is not ok, nothing was launched.
Status attention_forward(const AttentionArgs& args, Stream stream = nullptr);

}  // namespace kiln
