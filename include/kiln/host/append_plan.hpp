// Cuts a valid append into passes, and deals those out to blocks.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kiln/host/append_validation.hpp"
#include "kiln/host/device.hpp"
#include "kiln/kernel/attention/append_params.hpp"

namespace kiln::host {

inline constexpr int kQuad = 4;

template <class T>
bool has_aligned_quads(const TensorView<T>& tensor, int element_bytes) {
  return is_aligned(tensor.data, kQuad * element_bytes) &&
         (tensor.batch_stride | tensor.head_stride | tensor.row_stride) % kQuad == 0;
}

inline int stored_bytes(const AppendArgs& args, const AppendPass& pass) {
  return bytes_of(pass.to_cache ? kv_dtype(args) : args.dtype);
}

inline void add_pass(const AppendArgs& args, AppendPass pass, AppendParams& params) {
  const bool by_partners = pass.turns && params.rotary.pairs == Rotary::Pairs::kHalves;
  pass.half = by_partners ? pass.columns / 2
                          : std::min(round_up(ceil_div(pass.columns, 2), kQuad), pass.columns);
  pass.quads = Divisor(ceil_div(pass.half, kQuad));
  pass.whole = !pass.transposed && pass.columns % (2 * kQuad) == 0 &&
               has_aligned_quads(pass.from, bytes_of(args.dtype)) &&
               has_aligned_quads(pass.to, stored_bytes(args, pass));
  params.passes[params.pass_count++] = pass;
}

// The turning channels of Q or K and then the others, unless those are already in their place.
inline void add_rotary_passes(const AppendArgs& args, AppendPass pass, AppendParams& params) {
  const int dim = args.rotary.dim;
  if (dim > 0) {
    AppendPass turning = pass;
    turning.columns = dim;
    turning.turns = true;
    add_pass(args, turning, params);
  }
  if (dim == pass.columns || (!pass.to_cache && pass.to.data == pass.from.data)) return;
  pass.from.data = static_cast<const std::byte*>(pass.from.data) + dim * bytes_of(args.dtype);
  pass.to.data = static_cast<std::byte*>(pass.to.data) + dim * stored_bytes(args, pass);
  pass.columns -= dim;
  add_pass(args, pass, params);
}

inline void add_passes(const AppendArgs& args, AppendParams& params) {
  if (rotates_queries(args)) {
    const AppendPass queries{.from = args.q,
                             .to = args.rotated_q,
                             .heads = args.num_heads_q,
                             .columns = args.head_dim_qk,
                             .to_cache = false,
                             .rows = Divisor(args.query_length)};
    add_rotary_passes(args, queries, params);
  }
  if (args.new_length == 0) return;
  AppendPass pass{.from = args.k_new,
                  .to = args.k,
                  .descale = args.k_descale,
                  .heads = args.num_heads_kv,
                  .columns = args.head_dim_qk,
                  .rows = Divisor(args.new_length)};
  add_rotary_passes(args, pass, params);
  if (!appends_values(args)) return;
  pass.from = args.v_new;
  pass.to = args.v;
  pass.descale = args.v_descale;
  pass.columns = args.head_dim_v;
  pass.transposed = args.v_layout == Layout::kColumnMajor;
  if (pass.transposed) {
    std::swap(pass.from.row_stride, pass.from_column_stride);
    std::swap(pass.to.row_stride, pass.to_column_stride);
  }
  add_pass(args, pass, params);
}

// A small call is over soonest with a thread for each head. A large one gives a thread several, as
// long as the device stays full.
inline Status deal_out(const Device& device, AppendParams& params) {
  constexpr int kMostHeads = 8;
  constexpr int kBlocksPerCu = 16;
  constexpr int kWidestWave = 64;
  constexpr double kMostBlocks = 1 << 22;  // Of every target.
  const auto blocks_of = [&](const AppendPass& pass, int head_step) {
    return std::ceil(1.0 * params.batch * pass.rows.value() * head_step * pass.quads.value() /
                     kAppendThreads);
  };
  const std::span passes(params.passes.data, params.pass_count);
  double blocks = 0;
  for (const AppendPass& pass : passes) blocks += blocks_of(pass, pass.heads);
  const auto heads = static_cast<int>(
      std::clamp<double>(blocks / (device.compute_units * kBlocksPerCu), 1, kMostHeads));

  const bool counts = params.overflows != nullptr && params.new_length > 0;
  blocks = counts ? std::ceil(1.0 * params.batch * kWidestWave / kAppendThreads) : 0;
  for (AppendPass& pass : passes) {
    pass.first_block = static_cast<int>(blocks);
    pass.head_step = Divisor(ceil_div(pass.heads, heads));
    blocks += blocks_of(pass, pass.head_step.value());
    if (blocks > kMostBlocks) {
      return {StatusCode::kUnsupported, "batch: the call has too many rows for one launch"};
    }
  }
  params.blocks = static_cast<int>(blocks);
  return {};
}

inline Status plan_append(const AppendArgs& args, const Device& device, AppendParams& params) {
  const CacheMap cache = make_cache_map(args.cache);
  params = {.batch = args.batch,
            .new_length = args.new_length,
            .lengths = args.lengths,
            .capacity = std::min(args.capacity, cache.table_rows),
            .cache = cache,
            .rotary = args.rotary.dim > 0 ? args.rotary : Rotary{},
            .kv_dtype = kv_dtype(args),
            .overflows = args.overflows};
  add_passes(args, params);
  return deal_out(device, params);
}

}  // namespace kiln::host
