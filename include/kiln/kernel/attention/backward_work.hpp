// Where backward's work lies: a head's tensors, and the blocks that a tile of its rows meets.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_params.hpp"
#include "kiln/kernel/attention/sequence.hpp"

namespace kiln {

// What the rows of a tile of scores are. Its columns are the other side.
enum class Side { kKeys, kQueries };

// False if the call skips the sequence. One with no queries still owes its keys their zeros.
template <Feature kGroupMode>
KILN_DEVICE bool locate_head(const ForwardParams& params, int sequence, int head,
                             SequenceHead& located) {
  located = {.sequence = sequence,
             .batch = enabled<kGroupMode>(params.queries.starts != nullptr) ? 0 : sequence,
             .head = head,
             .queries = RowRange::of<kGroupMode>(params.queries, sequence),
             .keys = RowRange::of<kGroupMode>(params.keys, sequence)};
  return params.skip_up_to == 0 || located.queries.length > params.skip_up_to;
}

// The first sink_blocks blocks, and those from `first` up to `end`. There may be none.
struct BlockRange {
  int sink_blocks;
  int first;
  int end;

  // Those that hold any of the rows from first_row up to end_row, of a sequence of `length`.
  template <unsigned kRows>
  KILN_DEVICE static BlockRange holding(int first_row, int end_row, int length) {
    const unsigned first = max_of(first_row, 0);
    const unsigned end = clamp_to(end_row, 0, length);
    const auto end_block = static_cast<int>(ceil_div(end, kRows));
    return {0, first < end ? static_cast<int>(first / kRows) : end_block, end_block};
  }

  // Those that lie in one of so many equal parts of `all` blocks. There are no sink blocks.
  KILN_DEVICE BlockRange within_part(int part, int parts, int all) const {
    const int share = ceil_div(all, parts);
    return {0, clamp_to(part * share, first, end), clamp_to((part + 1) * share, first, end)};
  }

  KILN_DEVICE int count() const { return sink_blocks + end - first; }
  KILN_DEVICE int operator[](int index) const {
    return index < sink_blocks ? index : first + index - sink_blocks;
  }
  KILN_DEVICE int index_of(int block) const {
    return block < first ? block : sink_blocks + block - first;
  }
};

template <class Traits>
KILN_DEVICE bool has_dbias(const BackwardParams& params) {
  return enabled<Traits::kDbias>(params.dbias.data != nullptr);
}

// The blocks of kQueries queries that see any of the kKeys keys from first_key. With dbias they are
// all visited, as hidden scores owe their zeros.
template <class Traits, int kKeys, int kQueries>
KILN_DEVICE BlockRange query_blocks_of(const BackwardParams& params, const SequenceHead& head,
                                       int first_key) {
  const ForwardParams& forward = params.forward;
  const int length = head.queries.length;
  if (Traits::kMask == Feature::kOff || has_dbias<Traits>(params)) {
    return BlockRange::holding<kQueries>(0, length, length);
  }
  const int end_key = min_of(first_key + kKeys, head.keys.length);
  const int end = first_key < forward.sink_tokens ? length : end_key - head.first_key(forward, 0);
  return BlockRange::holding<kQueries>(first_key + 1 - head.end_key(forward, 0), end, length);
}

// The blocks of kKeys keys that any of the kQueries queries from first_query sees.
template <class Traits, int kQueries, int kKeys>
KILN_DEVICE BlockRange key_blocks_of(const ForwardParams& params, const SequenceHead& head,
                                     int first_query) {
  const int length = head.keys.length;
  if (Traits::kMask == Feature::kOff) return BlockRange::holding<kKeys>(0, length, length);
  const int last_query = min_of(first_query + kQueries, head.queries.length) - 1;
  BlockRange blocks = BlockRange::holding<kKeys>(head.first_key(params, first_query),
                                                 head.end_key(params, last_query), length);
  blocks.sink_blocks = min_of(ceil_div(params.sink_tokens, kKeys), blocks.first);
  return blocks;
}

// A head's rows of the call's tensors, in global memory.
template <class Traits>
struct HeadTensors {
  using Element = typename Traits::Element;
  using Input = GlobalTile<const Element>;
  using Output = GlobalTile<Element>;

  const BackwardParams& params;
  const SequenceHead& head;

  KILN_DEVICE Input q() const {
    return of_queries<const Element>(forward().q, forward().head_dim_qk, forward().vector_qk);
  }
  KILN_DEVICE Input o() const {
    return of_queries<const Element>(forward().o, forward().head_dim_v, forward().vector_output);
  }
  KILN_DEVICE Input d_o() const {
    return of_queries<const Element>(params.d_o, forward().head_dim_v, params.vector_d_o);
  }
  KILN_DEVICE Output dq() const {
    return of_queries<Element>(params.dq, forward().head_dim_qk, params.vector_gradients);
  }
  KILN_DEVICE GlobalTile<float> dq_sums() const {
    return of_queries<float>(params.dq_sums, forward().head_dim_qk, params.vector_sums);
  }
  KILN_DEVICE const float* lse() const { return rows_of(forward().lse); }
  KILN_DEVICE float* delta() const { return rows_of(params.delta); }

  KILN_DEVICE Input k() const {
    return of_keys<const Element>(forward().k, forward().heads_per_kv, forward().head_dim_qk,
                                  forward().vector_qk);
  }
  KILN_DEVICE Input v() const {
    Input values = of_keys<const Element>(forward().v, forward().heads_per_kv, forward().head_dim_v,
                                          forward().vector_inputs);
    if constexpr (Traits::kGeneral) values.column_stride = forward().v_column_stride;
    return values;
  }
  KILN_DEVICE Output dk() const {
    return of_keys<Element>(params.dk, params.heads_per_gradient, forward().head_dim_qk,
                            params.vector_gradients);
  }
  KILN_DEVICE Output dv() const {
    return of_keys<Element>(params.dv, params.heads_per_gradient, forward().head_dim_v,
                            params.vector_gradients);
  }
  // Where one part of the head's queries leaves its terms of dK or dV.
  KILN_DEVICE GlobalTile<Fp32> query_part(const TensorView<void>& parts, int part,
                                          int columns) const {
    return head.slice<Fp32>(parts, head.head * params.query_parts.count + part, head.keys, columns,
                            true);
  }

 private:
  KILN_DEVICE const ForwardParams& forward() const { return params.forward; }

  template <class T, class Data>
  KILN_DEVICE GlobalTile<T> of_queries(const TensorView<Data>& tensor, int columns,
                                       bool vectors) const {
    return head.slice<T>(tensor, head.head, head.queries, columns, !Traits::kGeneral || vectors);
  }
  template <class T, class Data>
  KILN_DEVICE GlobalTile<T> of_keys(const TensorView<Data>& tensor, int group, int columns,
                                    bool vectors) const {
    return head.slice<T>(tensor, head.head / group, head.keys, columns,
                         !Traits::kGeneral || vectors);
  }
  KILN_DEVICE float* rows_of(const LseView& tensor) const {
    return tensor.data + head.batch * tensor.batch_stride + head.head * tensor.head_stride +
           head.queries.start;
  }
};

struct SequenceTile {
  int sequence;
  int index;
};

// Numbers the tiles of packed sequences of any lengths: sequence b's count from
// b + starts[b] / kRows. A number that no sequence needs gives a tile outside its sequence.
template <int kRows>
KILN_DEVICE SequenceTile packed_tile(const Sequences& sequences, int batch, int number) {
  const auto first_of = [&](int sequence) { return sequence + sequences.starts[sequence] / kRows; };
  int sequence = 0;
  for (int count = batch; count > 1; count -= count / 2) {
    if (first_of(sequence + count / 2) <= number) sequence += count / 2;
  }
  return {sequence, number - first_of(sequence)};
}

// The parameters of a launch that gives each block kRows queries of one head.
struct QueryRowsPerBlock {
  static constexpr int kRows = 64;

  BackwardParams call;
  unsigned first_block;
  unsigned blocks_per_head;
  std::int64_t zeroed_per_block;  // In vectors.
  bool runs_on;                   // A head's blocks run on through all sequences, as packed tiles.

  // False if the block has no rows.
  template <class Arch, Feature kGroupMode>
  KILN_DEVICE bool locate(SequenceHead& head, int& first_row) const {
    const unsigned block = first_block + Arch::block_index();
    const auto index = static_cast<int>(block / blocks_per_head);
    const int heads = call.forward.num_heads_q;
    SequenceTile tile{index / heads, static_cast<int>(block % blocks_per_head)};
    if (kGroupMode != Feature::kOff && runs_on) {
      tile = packed_tile<kRows>(call.forward.queries, call.forward.batch, tile.index);
    }
    first_row = tile.index * kRows;
    return locate_head<kGroupMode>(call.forward, tile.sequence, index % heads, head) &&
           first_row >= 0 && first_row < head.queries.length;
  }
};

}  // namespace kiln
