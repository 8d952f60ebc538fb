#include "forward/cache_options.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/attention.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

namespace {

void read_append(const CommandLine& line, BuiltApis built, const AttentionShape& shape,
                 Random& random, CacheOptions& cache) {
  const int new_keys = line.integer("s_knew", -1);
  const int rotary_dim = line.integer("rotary_dim", 0);
  cache.interleaved = line.boolean("rotary_interleaved");
  if (!built.appendkv) {
    line.ignore({"s_knew", "rotary_dim", "rotary_interleaved"},
                "because fwd_appendkv is not built");
    return;
  }
  const int keys = shape.keys.capacities.front();
  const int most_drawn = std::max(std::min(shape.queries.capacities.front(), keys), 1);
  cache.new_keys = new_keys < 0 ? std::uniform_int_distribution(1, most_drawn)(random) : new_keys;
  if (cache.new_keys > keys) {
    line.reject("s_knew", "is more than the " + std::to_string(keys) + " keys that include them");
  }
  cache.rotary_dim = rotary_dim;
  if (rotary_dim % 16 != 0 || rotary_dim > shape.head_dim_qk) {
    line.reject("rotary_dim", "must be a multiple of 16, and at most -d");
  }
  if (rotary_dim == 0) line.ignore({"rotary_interleaved"}, "because -rotary_dim=0");
}

void read_addressing(const CommandLine& line, BuiltApis built, const AttentionShape& shape,
                     CacheOptions& cache) {
  const int page_size = line.integer("page_block_size", 0, kMaxLength);
  const bool slots = line.boolean("cache_batch_idx");
  if (!built.splitkv && !built.pagedkv) {
    line.ignore({"page_block_size", "cache_batch_idx"},
                "because fwd_splitkv and pagedkv_prefill are not built");
    return;
  }
  cache.page_size = page_size;
  cache.slots = slots && page_size == 0 && !shape.group_mode;
  if (slots && !cache.slots) {
    line.ignore({"cache_batch_idx"}, "because it needs -mode=0 and -page_block_size=0");
  }
}

// As many as give each compute unit two tiles, while a split keeps a few blocks of keys.
int automatic_splits(const AttentionShape& shape) {
  constexpr int kTileRows = 64;
  constexpr int kLeastKeys = 256;
  int index = 0;
  Device device;
  reference::throw_if_error(runtime::current_device(index));
  reference::throw_if_error(runtime::describe_device(index, device));
  std::int64_t tiles = 0;
  for (const std::int64_t rows : shape.queries.lengths) {
    const std::int64_t rows_of_key_head = rows * (shape.num_heads_q / shape.num_heads_kv);
    tiles += (rows_of_key_head + kTileRows - 1) / kTileRows * shape.num_heads_kv;
  }
  const auto filling = static_cast<int>(device.compute_units * std::int64_t{2} / (tiles + 1));
  return std::clamp(std::min(filling, std::ranges::max(shape.keys.lengths) / kLeastKeys), 1,
                    kMaxSplits);
}

void refuse_padding(const CommandLine& line, const AttentionShape& shape) {
  const auto refuse = [&](const Side& side, std::string_view packed, std::string_view batched) {
    if (!side.padded) return;
    line.reject(shape.group_mode ? packed : batched, "padding does not go with a cache or splits");
  };
  refuse(shape.queries, "s_qpad", "q_eff_lens");
  refuse(shape.keys, "s_kpad", "kv_eff_lens");
}

}  // namespace

bool asks_to_append(const CommandLine& line, BuiltApis built) {
  return built.appendkv && (line.integer("s_knew", -1) != 0 || line.integer("rotary_dim", 0) != 0);
}

CacheOptions read_cache_options(const CommandLine& line, BuiltApis built,
                                const AttentionShape& shape, Random& random) {
  CacheOptions cache;
  read_append(line, built, shape, random, cache);
  read_addressing(line, built, shape, cache);
  const bool cached = cache.appends() || cache.page_size > 0 || cache.slots;

  const int num_splits = line.integer("num_splits", 0, kMaxSplits);
  if (!built.splitkv) {
    line.ignore({"num_splits"}, "because fwd_splitkv is not built");
  } else if (num_splits > 0) {
    cache.num_splits = num_splits;
  } else if (cached || (line.real("p_drop") == 0 && !shape.queries.padded && !shape.keys.padded)) {
    cache.num_splits = automatic_splits(shape);
  }

  if (cached && built.pagedkv && cache.num_splits == 1) {
    cache.route = Route::kPagedKv;
  } else if (built.splitkv && (cached || cache.num_splits > 1)) {
    cache.route = Route::kSplitKv;
  }
  if (cache.is_used()) refuse_padding(line, shape);
  return cache;
}

}  // namespace kiln::example
