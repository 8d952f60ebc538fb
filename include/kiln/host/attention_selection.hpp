// Which instances can serve a forward call, and which of them is best.
#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <utility>

#include "kiln/attention_instances.hpp"
#include "kiln/host/attention_cost.hpp"
#include "kiln/host/decode_plan.hpp"
#include "kiln/host/device.hpp"
#include "kiln/host/dispatch.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/tile/mapped_matrix.hpp"

namespace kiln::host {

// The instances that a call chooses among: the built-in ones, or a variant's.
struct ForwardTable {
  std::span<const ForwardInstance> instances;
  const char* remedy;  // How to build more of them.
  Status (*merge)(const ForwardParams&, const Device&, Stream) = nullptr;  // After a split call.
};

// A valid call, bound to its device.
struct ForwardCall {
  ForwardTable table{};
  ForwardParams params{};
  Device device{};
  Family family{};
  DataType dtype{};
  Pipeline pipeline{};
};

inline constexpr const char* kNeedsVectors =
    "it needs rows of whole, aligned 16-byte vectors, in rising order under 8 MB apart";

// The widest general instances walk along the head, and so take a latent one too.
template <class Config>
bool holds_heads(const Config& config, const ForwardParams& params) {
  const bool walks = config.general && config.head_dim_qk == kMaxHeadDim;
  return (walks || params.head_dim_qk <= config.head_dim_qk) &&
         params.head_dim_v <= config.head_dim_v;
}

// A vector of 8-bit elements has only eight bytes, and a copy engine takes sixteen at a time.
inline bool has_mappable_inputs(const ForwardParams& params, int element_bytes) {
  std::int64_t steps = params.head_dim_qk | params.head_dim_v;
  for (const auto& tensor : {params.q, params.k, params.v}) {
    steps |= tensor.batch_stride | tensor.head_stride | tensor.row_stride;
  }
  return steps % (16 / element_bytes) == 0;
}

// A copy engine's box must start where the swizzle does, and end within its page.
inline bool has_mappable_pages(const CacheMap& cache) {
  return cache.page_size % MappedMatrix::kSwizzleRows == 0 && cache.first_keys == nullptr;
}

// Why the instance cannot serve the call, or null.
inline const char* refusal(const ForwardConfig& config, const ForwardCall& call) {
  const ForwardParams& params = call.params;
  if (config.family != call.family) return "it is for another target";
  if (config.dtype != call.dtype) return "it is for another data type";
  if (config.kv_dtype != params.kv_dtype) return "it is for another type of K and V";
  if (!holds_heads(config, params)) return "its head size is too small";
  if (call.pipeline != Pipeline::kAuto && config.pipeline != call.pipeline) {
    return "another pipeline was asked for";
  }
  if (!serves(config.group_mode, params.queries.starts != nullptr)) return "its mode differs";
  if (!serves(config.mask, params.masked)) return "its mask setting differs";
  if (!serves(config.lse, params.lse.data != nullptr)) return "its LSE setting differs";
  if (!serves(config.soft_cap, params.soft_cap.cap != 0)) return "its soft cap setting differs";
  if (!serves(config.bias, params.bias.data != nullptr)) return "its bias setting differs";
  if (!serves(config.alibi, params.alibi.slopes != nullptr)) return "its ALiBi setting differs";
  if (!serves(config.dropout, params.dropout.probability != 0))
    return "its dropout setting differs";
  if (!serves(config.skip, params.skip_up_to != 0)) return "its skip setting differs";
  if (!serves(config.paged, params.cache.paged())) return "its paging setting differs";
  if (!serves(config.split, is_split(params))) return "its split setting differs";
  if (is_split(params) && call.table.merge == nullptr) return "no kernel would merge its parts";
  if (config.latent && !params.latent) return "it needs V to be the start of K's rows";
  if (config.general || config.decode) return nullptr;
  if (params.v_layout != Layout::kRowMajor) return "it needs row-major V";
  if (!params.vector_inputs ||
      !(is_split(params) ? params.vector_partials : params.vector_output)) {
    return kNeedsVectors;
  }
  if (!is_ordinary_scale(params.scale)) return "it needs a scale from 1e-18 to 1e18";
  if (config.pipeline == Pipeline::kV3) {
    if (params.keys.max_length == 0) return "it needs at least one key";
    if (!has_mappable_inputs(params, bytes_of(config.dtype)))
      return "it needs head sizes and strides that are multiples of 16 bytes";
    if (config.family == Family::kSm90 && params.cache.paged() &&
        !has_mappable_pages(params.cache)) {
      return "it needs pages of a multiple of 8 rows, and no first keys";
    }
  }
  return nullptr;
}

// Lower is better: the decode kernel if it suits the call and else the others, the tightest bucket,
// specialised before general, v3 before v2, then the time.
inline auto rank(const ForwardConfig& config, const ForwardCall& call) {
  const bool decodes = is_decode(call.params) || call.params.head_dim_qk > kMaxHeadDim;
  const int columns_read = config.head_dim_qk + (config.latent ? 0 : config.head_dim_v);
  return std::tuple(config.decode != decodes, columns_read, config.general,
                    config.pipeline != Pipeline::kV3,
                    estimated_time(config, call.params, call.device));
}

// Null if none serves.
inline const ForwardInstance* select(const ForwardCall& call) {
  const ForwardInstance* best = nullptr;
  decltype(rank(best->config, call)) least;
  for (const ForwardInstance& instance : call.table.instances) {
    if (refusal(instance.config, call) != nullptr) continue;
    const auto own = rank(instance.config, call);
    if (best == nullptr || own < least) std::tie(best, least) = std::pair(&instance, own);
  }
  return best;
}

// Where a batch may mix prefill with decoding, each sequence goes to the kernel that suits it.
struct Route {
  ForwardCall call;  // It skips the short sequences, if they have their own.
  const ForwardInstance* instance;
  ForwardCall short_call{};
  const ForwardInstance* short_instance = nullptr;
};

inline Route route(const ForwardCall& call) {
  const ForwardParams& params = call.params;
  const Route whole{call, select(call)};
  const int few = decode_queries(params.heads_per_kv);
  if (is_decode(params) || params.skip_up_to >= few ||
      !routes_by_sequence(params.queries, params.cache, params.batch_invariant)) {
    return whole;
  }
  Route parted{call, nullptr, call, nullptr};
  parted.call.params.skip_up_to = parted.short_call.params.skip_over = few;
  parted.instance = select(parted.call);
  parted.short_instance = select(parted.short_call);
  if (parted.short_instance == nullptr || !parted.short_instance->config.decode) return whole;
  if (!is_ragged(params.queries)) parted.short_instance = nullptr;
  // Only invariance is worth a slower kernel for the long sequences.
  const auto standing = [&](const ForwardInstance* instance) {
    return std::tuple(instance->config.general, instance->config.pipeline);
  };
  const bool is_free = whole.instance != nullptr && parted.instance != nullptr &&
                       standing(parted.instance) == standing(whole.instance);
  return params.batch_invariant || is_free ? parted : whole;
}

}  // namespace kiln::host
