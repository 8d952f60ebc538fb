// Which sequences go to the decode kernel, and the workspace in which it may cut them up.
//
// All of it follows from the call alone, as the caller asks for the workspace's size before any
// device or instance is known.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/host/checks.hpp"
#include "kiln/host/device.hpp"
#include "kiln/kernel/attention/decode_params.hpp"

namespace kiln::host {

// With more queries than this, a sequence has enough rows for a kernel that takes a head at a time.
inline int decode_queries(int heads_per_kv) {
  return std::clamp(128 / std::max(heads_per_kv, 1), 8, 32);
}

// Whether a call's sequences go to two kernels, each by its own length. A call with no cache is
// taken for plain prefill, which is not worth a second launch.
inline bool routes_by_sequence(const Sequences& queries, const KvCache& cache,
                               bool batch_invariant) {
  const bool cached = cache.block_table != nullptr || cache.slots != nullptr;
  return batch_invariant || (cached && is_ragged(queries));
}

// In group mode the keys' max_length is only an estimate.
inline int most_keys(const Sequences& queries, const Sequences& keys, const KvCache& cache) {
  const std::int64_t room = cache.block_table == nullptr
                                ? kUnknownLength
                                : std::int64_t{cache.table_width} * cache.page_size;
  return static_cast<int>(std::clamp<std::int64_t>(
      room, 0, queries.starts != nullptr ? kUnknownLength : std::min(keys.max_length, kMaxLength)));
}

// After the tile counter: each sequence's PartRange, O as [part, head, query, channel], the LSE.
class DecodeWorkspace {
 public:
  struct Shape {
    int batch;
    int num_heads_q;
    int heads_per_kv;
    int head_dim_v;
    int queries;  // The most that a sequence has, and no more than decode_queries().
    int keys;     // Likewise, or kUnknownLength.
    bool batch_invariant;
  };

  explicit DecodeWorkspace(const Shape& shape)
      : shape_(shape), columns_(round_up(shape.head_dim_v, kVectorElements)) {}

  // The most that DecodeParams::shares can be. With fewer than two there is nothing to cut.
  int shares() const {
    if (shape_.batch_invariant) return parts_by_length(shape_.keys);
    if (shape_.keys <= kShortKeys || shape_.batch > kMaxBalancedBatch) return 1;
    const std::int64_t rows = std::int64_t{shape_.heads_per_kv} * shape_.queries;
    const std::int64_t columns =
        shape_.num_heads_q / shape_.heads_per_kv * ceil_div<std::int64_t>(rows, 64);
    const std::int64_t blocks = shape_.head_dim_v > 256 ? kMaxBlocks / 2 : kMaxBlocks;
    return static_cast<int>(std::min<std::int64_t>(
        blocks / columns, std::int64_t{shape_.batch} * ceil_div(shape_.keys, kShortKeys)));
  }

  std::size_t bytes() const {
    if (shares() < 2) return 0;
    return kAlignment + ranges_bytes() + parts() * part_rows() * (columns_ + 1) * sizeof(float);
  }

  PartRange* ranges(const Workspace& workspace) const {
    const auto start = reinterpret_cast<std::uintptr_t>(workspace.data) + sizeof(std::uint32_t);
    return reinterpret_cast<PartRange*>(round_up(start, kAlignment));
  }

  PartialStates partials(const Workspace& workspace) const {
    auto* const o =
        reinterpret_cast<float*>(reinterpret_cast<char*>(ranges(workspace)) + ranges_bytes());
    return {.o = {o, 0, shape_.queries * columns_, columns_},
            .lse = {o + parts() * part_rows() * columns_, 0, shape_.queries},
            .o_split_stride = part_rows() * columns_,
            .lse_split_stride = part_rows()};
  }

 private:
  static constexpr std::uintptr_t kAlignment = 128;
  static constexpr int kMaxBlocks = 640;          // Two for each compute unit of the largest chip.
  static constexpr int kShortKeys = 128;          // Fewer are not worth a part of their own.
  static constexpr int kMaxBalancedBatch = 4096;  // Every block reads every length.

  std::size_t ranges_bytes() const {
    return round_up<std::size_t>(shape_.batch * sizeof(PartRange), kAlignment);
  }
  std::int64_t parts() const {
    return std::int64_t{shares()} * (shape_.batch_invariant ? shape_.batch : 2);
  }
  std::int64_t part_rows() const { return std::int64_t{shape_.num_heads_q} * shape_.queries; }

  Shape shape_;
  std::int64_t columns_;
};

// Of the sequences that are this launch's.
inline int most_queries(const ForwardParams& call) {
  return std::min(call.queries.max_length, call.skip_over);
}

inline bool is_decode(const ForwardParams& call) {
  return most_queries(call) <= decode_queries(call.heads_per_kv);
}

// Of 16 bytes, at any strides.
inline bool has_whole_vectors(const TensorView<const void>& tensor, int columns,
                              int element_bytes) {
  const std::int64_t steps = tensor.batch_stride | tensor.head_stride | tensor.row_stride | columns;
  return is_aligned(tensor.data, sizeof(Vector)) && steps % (16 / element_bytes) == 0;
}

inline bool has_vector_queries(const ForwardParams& call) {
  return has_whole_vectors(call.q, call.head_dim_qk, 2);
}

inline bool has_vector_cache(const ForwardParams& call) {
  const int bytes = bytes_of(call.kv_dtype);
  return has_whole_vectors(call.k, call.head_dim_qk, bytes) &&
         has_whole_vectors(call.v, call.head_dim_v, bytes) && call.v_layout == Layout::kRowMajor;
}

struct DecodePlan {
  DecodeParams params;
  int most_per_cu = 0;  // As in runtime::Placement.
};

// Of each sequence, or if the shares are balanced of the whole batch.
inline int blocks_of_shares(const DecodeParams& params) {
  return params.shares.value() * params.row_blocks.value() * params.kv_heads.value();
}

inline std::int64_t blocks_of(const DecodeParams& params) {
  return std::int64_t{blocks_of_shares(params)} *
         (params.cuts == Cuts::kBalanced ? 1 : params.call.batch);
}

// Whether a call with little arithmetic had better give each key head of each sequence its own
// 2^peer_bits blocks, than balance them and merge. `most_bytes` for a block bound what uneven
// lengths can then cost.
inline bool pays_to_skip_merge(const ForwardParams& call, int peer_bits, std::int64_t most_bytes,
                               const Device& device) {
  // On the H100, in bytes a nanosecond: one block, and memory for each compute unit.
  constexpr double kBlockRate = 45;
  constexpr double kUnitRate = 23.5;
  constexpr double kMergeNanoseconds = 3000;
  // An 8-bit key takes a block as long as a 16-bit one.
  const std::int64_t channels = std::int64_t{most_keys(call.queries, call.keys, call.cache)} *
                                (call.head_dim_qk + call.head_dim_v);
  const std::int64_t block_bytes = 2 * channels >> peer_bits;
  const double all_bytes = static_cast<double>(channels) * bytes_of(call.kv_dtype) * call.batch *
                           call.num_heads_q / call.heads_per_kv;
  return block_bytes <= most_bytes &&
         static_cast<double>(block_bytes) / kBlockRate <=
             all_bytes / (kUnitRate * device.compute_units) + kMergeNanoseconds;
}

// If sequences are equally long, a number that divides the batch, or that it divides, leaves no
// block a sliver of one. Memory is kept as busy by a few blocks less.
inline int aligned_shares(int most, int batch) {
  for (int shares = most; 4 * shares >= 3 * most; --shares) {
    if (shares % batch == 0 || batch % shares == 0) return shares;
  }
  return most;
}

inline void choose_cuts(DecodeParams& params, int resident_blocks) {
  ForwardParams& call = params.call;
  if (call.num_splits != 0 || call.workspace.data == nullptr || !is_decode(call)) return;
  const int keys = most_keys(call.queries, call.keys, call.cache);
  const DecodeWorkspace workspace({call.batch, call.num_heads_q, call.heads_per_kv, call.head_dim_v,
                                   most_queries(call), keys, call.batch_invariant});
  if (workspace.bytes() > call.workspace.bytes) return;
  int shares = workspace.shares();
  params.cuts = Cuts::kByLength;
  if (!call.batch_invariant) {
    const int columns = params.row_blocks.value() * params.kv_heads.value();
    const int most = std::clamp(resident_blocks / columns, 1, std::max(shares, 1));
    shares = aligned_shares(most, call.batch);
    const bool alike = call.batch == 1 || (!is_ragged(call.queries) && !is_ragged(call.keys) &&
                                           call.cache.first_keys == nullptr);
    const bool aligned = shares % call.batch == 0 || call.batch % shares == 0;
    // Short sequences that each have their own blocks gain less by balance than a merge costs.
    const bool short_enough = shares == call.batch && keys <= 1024;
    params.cuts = (alike && aligned) || short_enough ? Cuts::kEven : Cuts::kBalanced;
    if (params.cuts == Cuts::kEven) shares = ceil_div(shares, call.batch);
  }
  if (shares < 2) {
    params.cuts = Cuts::kEven;
    return;
  }
  params.shares = Divisor(shares);
  call.partials = workspace.partials(call.workspace);
  call.packed_partials = false;
  if (params.cuts == Cuts::kEven) {
    call.partials.o.batch_stride = shares * call.partials.o_split_stride;
    call.partials.lse.batch_stride = shares * call.partials.lse_split_stride;
  } else {
    params.ranges = workspace.ranges(call.workspace);
  }
}

// With the caller's splits, if any. A block has so many tiles of `wave_rows` rows.
inline DecodeParams uncut_params(const ForwardParams& call, int wave_rows, int block_tiles) {
  const int heads = std::min(call.heads_per_kv, wave_rows);
  const int head_groups = ceil_div(call.heads_per_kv, heads);
  const int wave_queries = wave_rows / heads;
  // Beside a prefill, most short sequences have one query. A block takes the others' rows in turn.
  const int usual_queries = call.skip_over < call.queries.max_length ? 1 : most_queries(call);
  const std::int64_t tiles = std::int64_t{head_groups} * ceil_div(usual_queries, wave_queries);
  DecodeParams params{
      .call = call,
      .cuts = Cuts::kEven,
      .shares = Divisor(parts_of(call)),
      .ranges = nullptr,
      .kv_heads = Divisor(call.num_heads_q / call.heads_per_kv),
      .row_blocks = Divisor(static_cast<int>(ceil_div<std::int64_t>(tiles, block_tiles))),
      .head_groups = Divisor(head_groups),
      .wave_queries = Divisor(wave_queries),
      .vector_queries = has_vector_queries(call),
      .vector_cache = has_vector_cache(call)};
  params.call.packed_heads = Divisor(heads);
  return params;
}

inline DecodePlan plan_decode(const ForwardParams& call, const ForwardConfig& config, int wave_rows,
                              const Device& device) {
  DecodePlan plan{.params = uncut_params(call, wave_rows, config.block_m / wave_rows)};
  DecodeParams& params = plan.params;
  const bool light = config.family == Family::kSm90 && config.stages >= 3 && !config.latent &&
                     std::int64_t{call.heads_per_kv} * most_queries(call) <= wave_rows &&
                     call.num_splits == 0 && call.workspace.data != nullptr &&
                     !call.batch_invariant;
  // One block on each compute unit then keeps memory busy, and leaves fewer parts. A second pays
  // once blocks go from sequence to sequence.
  const bool sparse =
      light && bytes_of(call.kv_dtype) == 2 &&
      std::int64_t{call.batch} * params.kv_heads.value() <= 2 * device.compute_units;
  const int resident_blocks = device.compute_units * (sparse ? 1 : config.blocks_per_cu);
  // A length that is still being written may be anything, and only its width guards a table.
  const bool unbounded = call.cache.paged() && call.cache.table_width == kUnknownLength;
  params.early_blocks = unbounded ? 0 : device.compute_units * config.blocks_per_cu;
  if (!light || !pays_to_skip_merge(call, 0, 1 << 19, device)) choose_cuts(params, resident_blocks);
  if (sparse && blocks_of(params) <= device.compute_units) plan.most_per_cu = 1;
  return plan;
}

}  // namespace kiln::host
