// What one block of the decode kernel does between two epilogues: some rows of one key head of one
// sequence, against one part of its keys.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_params.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln {

// A block's place in the grid.
struct DecodeSeat {
  int kv_head;
  int first_row_block;
  int share;
  int sequence;  // 0 if the shares are balanced.

  template <class Traits>
  KILN_DEVICE static DecodeSeat of(const DecodeParams& params) {
    const int index = Traits::Arch::block_index();
    const int peer_bits = Traits::kSlim ? params.peer_bits : 0;
    const int cluster = index >> peer_bits;
    const int column = params.kv_heads.quotient(cluster);
    const int turn = Traits::kSlim ? column : params.row_blocks.quotient(column);
    DecodeSeat seat{
        .kv_head = cluster - column * params.kv_heads.value(),
        .first_row_block = Traits::kSlim ? 0 : column - turn * params.row_blocks.value(),
        .share = index + ((turn - cluster) * (1 << peer_bits)),
        .sequence = 0};
    if (params.cuts != Cuts::kBalanced) {
      const int sequence = params.shares.quotient(seat.share);
      seat.sequence = params.first_sequence + sequence;
      seat.share -= sequence * params.shares.value();
    }
    return seat;
  }
};

// The blocks of keys that some queries can see: those of the sink tokens, and then the window's.
struct VisibleBlocks {
  int sinks;
  int window_block;
  int count;

  template <int kKeys, bool kHasSinks = true>
  KILN_DEVICE static VisibleBlocks of(const ForwardParams& params, const SequenceHead& sequence,
                                      int first_query, int last_query) {
    constexpr unsigned kBlock = kKeys;
    const unsigned first_key = max_of(sequence.first_key(params, first_query), 0);
    const unsigned end_key =
        clamp_to(sequence.end_key(params, last_query), 0, sequence.keys.length);
    const unsigned end_block = ceil_div(end_key, kBlock);
    const unsigned window_block = first_key < end_key ? first_key / kBlock : end_block;
    const unsigned sinks =
        kHasSinks ? min_of(ceil_div<unsigned>(params.sink_tokens, kBlock), window_block) : 0;
    return {static_cast<int>(sinks), static_cast<int>(window_block),
            static_cast<int>(sinks + end_block - window_block)};
  }

  KILN_DEVICE int visit_at(float fraction) const {
    return static_cast<int>(__builtin_rintf(fraction * static_cast<float>(count)));
  }

  KILN_DEVICE int block(int visit) const {
    return visit < sinks ? visit : window_block + visit - sinks;
  }
};

// A sequence's visible blocks from one fraction of them up to another. Neighbours work out their
// common fraction alike.
struct KeyPart {
  float begin;
  float end;
};

// Rows are (query, head) pairs. A wave tile holds the heads of whole queries, or as many heads of
// one query as it has rows, and a row block has a tile for each team.
template <class Traits>
struct DecodeWork {
  struct Row {
    int query;
    int head;
    bool exists;
  };

  SequenceHead sequence;  // Its head is the first of the key head's.
  int kv_head;
  int first_tile;
  int tiles;
  // The teams take this many tiles, rounded up to a power of two. Those with the same one take
  // turns at the keys.
  int row_teams;
  VisibleBlocks blocks;
  int first_visit;
  int end_visit;
  int rows;  // No later one of the block exists.
  bool has_sink_logits;

  KILN_DEVICE static int tiles_of(const DecodeParams& params, int queries) {
    const Divisor& per_tile = params.wave_queries;
    return params.head_groups.value() * per_tile.quotient(queries + per_tile.value() - 1);
  }

  KILN_DEVICE DecodeWork(const DecodeParams& params, const SequenceHead& whose, int key_head,
                         int row_block, const KeyPart& keys)
      : sequence(whose),
        kv_head(key_head),
        first_tile(row_block * Traits::kTeams),
        tiles(min_of(tiles_of(params, whose.queries.length) - first_tile, int{Traits::kTeams})),
        row_teams(tiles > 4 ? 8 : (tiles > 2 ? 4 : tiles)),
        has_sink_logits(params.call.sink_logits != nullptr && keys.begin == 0) {
    static_assert(Traits::kTeams <= 8);
    const int last_query = row(params, tiles - 1, 0).query;
    const int queries = min_of(params.wave_queries.value(), whose.queries.length - last_query);
    rows = (tiles - 1) * Traits::kWaveRows + queries * params.call.packed_heads.value();
    blocks = VisibleBlocks::of<Traits::kStageKeys>(params.call, sequence, row(params, 0, 0).query,
                                                   last_query + queries - 1);
    first_visit = blocks.visit_at(keys.begin);
    end_visit = blocks.visit_at(keys.end);
  }

  KILN_DEVICE Row row(const DecodeParams& params, int tile, int tile_row) const {
    const Divisor& heads = params.call.packed_heads;
    const int query_group = params.head_groups.quotient(first_tile + tile);
    const int head_group = first_tile + tile - query_group * params.head_groups.value();
    const int step = heads.quotient(tile_row);
    const int query = query_group * params.wave_queries.value() + step;
    const int head = (head_group - step) * heads.value() + tile_row;
    return {query, sequence.head + head,
            step < params.wave_queries.value() && query < sequence.queries.length &&
                head < params.call.heads_per_kv};
  }

  // The same for a row of the block.
  KILN_DEVICE Row row(const DecodeParams& params, unsigned block_row) const {
    return row(params, block_row / Traits::kWaveRows, block_row % Traits::kWaveRows);
  }

  // One tile, as scores and masks know it.
  KILN_DEVICE Work tile_work(const DecodeParams& params, int tile) const {
    const Row first = row(params, tile, 0);
    Work work{};
    static_cast<SequenceHead&>(work) = sequence;
    work.head = first.head;
    work.first_row = first.query;
    return work;
  }
};

}  // namespace kiln
