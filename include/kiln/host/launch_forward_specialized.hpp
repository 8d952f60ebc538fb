// Launches an instance of the warp-specialised forward pipeline: a block for each SM.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "kiln/host/last_round_plan.hpp"
#include "kiln/host/launch.hpp"
#include "kiln/host/tensor_map.hpp"
#include "kiln/host/tile_plan.hpp"
#include "kiln/kernel/attention/forward_specialized.hpp"
#include "kiln/kernel/attention/join_pieces.hpp"

namespace kiln {

template <class Instance>
Status launch_forward_specialized(const ForwardParams& call, const Device& device, Stream stream) {
  using Kernel = SpecializedForward<Instance>;
  using Stages = typename Kernel::Stages;
  constexpr int kBytes = bytes_of(Instance::kConfig.dtype);
  SpecializedParams params{};
  params.call = call;
  params.box_rows = std::gcd(Instance::kConfig.block_n, call.cache.page_size);  // Which may be 0.

  KILN_RETURN_IF_ERROR(host::make_tensor_map(params.q, "q", call.q, call.head_dim_qk, kBytes,
                                             Stages::QRing::kBoxRows));
  KILN_RETURN_IF_ERROR(
      host::make_tensor_map(params.k, "k", call.k, call.head_dim_qk, kBytes, params.box_rows));
  KILN_RETURN_IF_ERROR(
      host::make_tensor_map(params.v, "v", call.v, call.head_dim_v, kBytes, params.box_rows));
  if (!is_split(call) && bytes_of(call.out_dtype) == 2) {
    const TensorView<const void> o{.data = call.o.data, .row_stride = call.o.row_stride};
    KILN_RETURN_IF_ERROR(
        host::make_tensor_map(params.o, "o", o, call.head_dim_v, 2, Stages::Output::kBoxRows));
  }

  // A variant classes blocks for the tiles of one head.
  if (!Kernel::Traits::Hooks::kClassifies) params.bundle = host::bundle_of(call, Instance::kConfig);
  const host::HeadGrid grid = host::bundled_grid(call, Instance::kConfig, params.bundle);
  const std::int64_t tiles = grid.tiles();
  params.last_round = host::plan_last_round(call, Instance::kConfig, tiles, device).round;
  const LastRound& last = params.last_round;
  const int blocks =
      static_cast<int>(std::clamp<std::int64_t>(tiles, last.workers, device.compute_units));
  // Under a causal mask, idle groups cost least in the tile with the fewest keys. But a call of few
  // tiles lasts as long as its longest, which idle groups speed up. And an invariant call must be
  // cut alike in any batch.
  params.bundle.short_tile_leads = call.masked && !call.batch_invariant && tiles > 2 * blocks;
  if (tiles <= blocks || last.tiles > 0) params.call.tile_counter = nullptr;
  std::uint32_t* const counter = params.call.tile_counter;
  params.schedule = {
      .order = host::tile_order(call, grid, device),
      .in_pairs = tiles > blocks && counter == nullptr && host::has_sloping_tiles(call),
      .counts_first_round = false};
  if (counter != nullptr) {
    KILN_RETURN_IF_ERROR(runtime::fill_async(counter, 0, sizeof(*counter), stream));
  }
  params.piece_slots = host::PieceWorkspace::slots(call.workspace);
  KILN_RETURN_IF_ERROR(runtime::launch<Kernel>(params, blocks, device, stream));
  static_assert(Stages::kCutsTiles == host::cuts_tiles(Instance::kConfig));
  if constexpr (Stages::kCutsTiles) {
    static_assert(Stages::Piece::kSlotBytes <= host::PieceWorkspace::kMaxSlotBytes,
                  "the state of a tile outgrows its slot in the workspace");
    const int waves = static_cast<int>(last.tiles) * Instance::kConfig.waves;
    if (waves > 0) return runtime::launch<JoinPieces<Instance>>(params, waves, device, stream);
  }
  return {};
}

}  // namespace kiln
