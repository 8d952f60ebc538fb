// The workspace in which the pieces of cut tiles meet.
//
// Its size follows from the call alone, as the caller asks for it before any device or instance is
// known.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kiln/host/decode_plan.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln::host {

// A slot for each piece. A call that is cut has no use for the tile counter.
class PieceWorkspace {
 public:
  static constexpr int kMaxWorkers = 144;  // The SMs of the largest Hopper.
  static constexpr int kMaxPieces = 16;    // Of a tile, on average.
  // Of all the waves that multiply. They cannot hold more of O in their registers.
  static constexpr std::size_t kMaxSlotBytes = std::size_t{132} << 10;

  // 0 if the call may not be cut, or no cut is likely to pay.
  static std::size_t bytes(const ForwardParams& call) {
    if (!may_cut(call) || rows_in_use(call, call.likely_keys, 1) < kLeastKeys) return 0;
    // A tile has from one to four of these.
    const std::int64_t strips =
        std::int64_t{call.batch} * call.num_heads_q * HeadBundle{}.strips(call.queries.max_length);
    if (strips >= 4 * kMaxWorkers * (has_like_tiles(call) ? kMostRounds : 1)) return 0;
    const std::size_t slots = std::min<std::int64_t>(strips * (kMaxPieces + 1), 2 * kMaxWorkers);
    return kAlignment + slots * kMaxSlotBytes;
  }

  static bool is_given(const ForwardParams& call) {
    const std::size_t needed = bytes(call);
    return needed > 0 && needed <= call.workspace.bytes;
  }

  static QuadOf<float>* slots(const Workspace& workspace) {
    const auto start = reinterpret_cast<std::uintptr_t>(workspace.data);
    return reinterpret_cast<QuadOf<float>*>(round_up(start, kAlignment));
  }

 private:
  static constexpr std::uintptr_t kAlignment = 128;
  static constexpr int kLeastKeys = 1024;
  static constexpr int kMostRounds = 16;  // Past these the last one hardly matters.

  static bool may_cut(const ForwardParams& call) {
    const bool takes_v3 =
        bytes_of(call.kv_dtype) == 1 ? call.kv_dtype == DataType::kE4m3 : !is_decode(call);
    return call.num_splits == 0 && !call.batch_invariant && call.dropout.probability == 0 &&
           takes_v3;
  }
};

}  // namespace kiln::host
