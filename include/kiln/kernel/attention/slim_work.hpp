// What one block of the slim decode kernel does between two epilogues: all rows of one key head of
// one sequence, against one part of its keys.
#pragma once

#include "kiln/kernel/attention/decode_work.hpp"

namespace kiln {

KILN_DEVICE VisibleBlocks slim_blocks(const ForwardParams& call, const SequenceHead& sequence) {
  return VisibleBlocks::of<kSlimKeys, /*kHasSinks=*/false>(call, sequence, 0,
                                                           sequence.queries.length - 1);
}

// Its head is the first of the key head's. Rows run through those heads, and then the queries.
struct SlimWork : Work {
  int kv_head;
  int first_block;  // Of kSlimKeys keys.
  int end_block;
  bool has_sink_logits;

  KILN_DEVICE SlimWork(const ForwardParams& call, const SequenceHead& whose, int key_head,
                       const KeyPart& keys)
      : Work{whose, 0, 0, 0, 0, 0},
        kv_head(key_head),
        has_sink_logits(call.sink_logits != nullptr && keys.begin == 0) {
    const VisibleBlocks blocks = slim_blocks(call, whose);
    first_block = blocks.window_block + blocks.visit_at(keys.begin);
    end_block = blocks.window_block + blocks.visit_at(keys.end);
  }

  KILN_DEVICE int rows(const ForwardParams& call) const {
    return queries.length * call.heads_per_kv;
  }
  KILN_DEVICE static int query_of(const ForwardParams& call, int row) {
    return call.packed_heads.quotient(row);
  }
  KILN_DEVICE int head_of(const ForwardParams& call, int row) const {
    return head + row - query_of(call, row) * call.heads_per_kv;
  }
};

}  // namespace kiln
