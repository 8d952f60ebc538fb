// Checks a forward call. Every refusal starts with the name of the field at fault.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>

#include "kiln/attention.hpp"
#include "kiln/host/cache_params.hpp"
#include "kiln/host/checks.hpp"
#include "kiln/host/decode_plan.hpp"
#include "kiln/host/partials.hpp"
#include "kiln/kernel/attention/params.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::host {

inline bool is_group_mode(const AttentionArgs& args) { return args.queries.starts != nullptr; }

inline bool has_no_rows(const AttentionArgs& args) {
  return args.batch == 0 || args.queries.max_length == 0;
}

// Whether only the device knows how tiles differ, so that a counter in the workspace helps.
inline bool is_uneven(const AttentionArgs& args) {
  return is_ragged(args.queries) || is_ragged(args.keys);
}

// The call need not be valid.
inline std::size_t decode_workspace_bytes(const AttentionArgs& args) {
  if (args.num_splits != 0 || bytes_of(args.dtype) != 2 || args.dropout.probability != 0) return 0;
  if (std::min({args.batch, args.queries.max_length, args.num_heads_kv, args.head_dim_v}) <= 0 ||
      args.keys.max_length < 0 || args.num_heads_q < args.num_heads_kv ||
      args.head_dim_v > kMaxHeadDim) {
    return 0;
  }
  const int heads_per_kv = args.num_heads_q / args.num_heads_kv;
  const int queries = std::min(args.queries.max_length, decode_queries(heads_per_kv));
  const bool routed =
      is_ragged(args.queries) && routes_by_sequence(args.queries, args.cache, args.batch_invariant);
  if (queries < args.queries.max_length && !routed) return 0;
  return DecodeWorkspace({args.batch, args.num_heads_q, heads_per_kv, args.head_dim_v, queries,
                          most_keys(args.queries, args.keys, args.cache), args.batch_invariant})
      .bytes();
}

inline std::size_t workspace_bytes(const AttentionArgs& args) {
  if (splits_into_workspace(args)) return WorkspacePartials(args).bytes();
  return std::max(decode_workspace_bytes(args), is_uneven(args) ? sizeof(std::uint32_t) : 0);
}

inline DataType out_dtype(const AttentionArgs& args) { return args.out_dtype.value_or(args.dtype); }

inline DataType kv_dtype(const AttentionArgs& args) { return args.kv_dtype.value_or(args.dtype); }

// Whether V is the start of K's own rows.
inline bool is_latent(const AttentionArgs& args) {
  const auto parts = [](const TensorView<const void>& tensor) {
    return std::tuple(tensor.data, tensor.batch_stride, tensor.head_stride, tensor.row_stride);
  };
  return args.k.data != nullptr && parts(args.v) == parts(args.k) &&
         args.v_layout == Layout::kRowMajor && args.head_dim_v <= args.head_dim_qk;
}

inline int bias_bytes(const AttentionArgs& args) { return bytes_of(args.dtype) == 2 ? 2 : 4; }

inline Status check_sizes(const AttentionArgs& args) {
  KILN_RETURN_IF_ERROR(check_at_least("batch", args.batch, 0));
  KILN_RETURN_IF_ERROR(check_at_least("num_heads_q", args.num_heads_q, 1));
  KILN_RETURN_IF_ERROR(check_at_least("num_heads_kv", args.num_heads_kv, 1));
  KILN_RETURN_IF_ERROR(check_at_least("head_dim_qk", args.head_dim_qk, 1));
  KILN_RETURN_IF_ERROR(check_at_least("head_dim_v", args.head_dim_v, 1));
  KILN_RETURN_IF_ERROR(check_at_least("queries.max_length", args.queries.max_length, 0));
  KILN_RETURN_IF_ERROR(check_at_least("keys.max_length", args.keys.max_length, 0));
  if (args.num_heads_q % args.num_heads_kv != 0) {
    return invalid_argument("num_heads_kv", std::to_string(args.num_heads_kv) +
                                                " does not divide the " +
                                                std::to_string(args.num_heads_q) + " query heads");
  }
  KILN_RETURN_IF_ERROR(check_limit("head_dim_qk", args.head_dim_qk,
                                   is_latent(args) ? kMaxLatentHeadDim : kMaxHeadDim));
  KILN_RETURN_IF_ERROR(check_limit("head_dim_v", args.head_dim_v, kMaxHeadDim));
  KILN_RETURN_IF_ERROR(check_limit("queries.max_length", args.queries.max_length, kMaxLength));
  KILN_RETURN_IF_ERROR(check_limit("keys.max_length", args.keys.max_length, kMaxLength));
  KILN_RETURN_IF_ERROR(check_at_least("num_splits", args.num_splits, 0));
  KILN_RETURN_IF_ERROR(check_limit("num_splits", args.num_splits, kMaxSplits));

  // Tiles are numbered in 31 bits. None has fewer than 64 rows, and a pair may hold a spare one.
  const std::int64_t tiles_per_sequence =
      std::int64_t{args.num_heads_q} *
      (ceil_div(args.queries.max_length, 64) * std::max(args.num_splits, 1) + 1);
  return check_limit("batch", args.batch, INT32_MAX / tiles_per_sequence);
}

inline Status check_types(const AttentionArgs& args) {
  KILN_RETURN_IF_ERROR(check_data_type("dtype", args.dtype));
  KILN_RETURN_IF_ERROR(check_data_type("out_dtype", out_dtype(args)));
  KILN_RETURN_IF_ERROR(check_kv_dtype(args.dtype, kv_dtype(args)));
  const bool quantized = bytes_of(args.dtype) == 1;
  const DataType out = out_dtype(args);
  if (out != args.dtype && !(quantized && (out == DataType::kBf16 || out == DataType::kFp32))) {
    return invalid_argument("out_dtype", std::string(name_of(args.dtype)) + " inputs cannot give " +
                                             std::string(name_of(out)));
  }
  KILN_RETURN_IF_ERROR(check_descale("q_descale", args.q_descale, args.dtype));
  KILN_RETURN_IF_ERROR(check_descale("k_descale", args.k_descale, kv_dtype(args)));
  KILN_RETURN_IF_ERROR(check_descale("v_descale", args.v_descale, kv_dtype(args)));
  if (!std::isfinite(args.out_scale)) return invalid_argument("out_scale", "must be finite");
  if (args.out_scale != 1 && !quantized)
    return invalid_argument("out_scale", "needs 8-bit queries");
  if (args.v_layout != Layout::kRowMajor && args.v_layout != Layout::kColumnMajor) {
    return invalid_argument("v_layout", "must be row-major or column-major");
  }
  return {};
}

inline Status check_scores(const AttentionArgs& args) {
  if (args.scale && !std::isfinite(*args.scale)) return invalid_argument("scale", "must be finite");
  const auto [cap, kind] = args.soft_cap;
  if (cap != 0 && !is_ordinary_scale(cap)) {
    return invalid_argument("soft_cap.cap", "must be 0 for none, or from 1e-18 to 1e18");
  }
  if (cap != 0 && args.scale && !std::isfinite(*args.scale * (1 / cap))) {
    return invalid_argument("soft_cap.cap", "is so small that the scale over it is not finite");
  }
  if (kind != SoftCap::Kind::kTanh && kind != SoftCap::Kind::kSoftsign) {
    return invalid_argument("soft_cap.kind", "must be tanh or softsign");
  }
  const Dropout& dropout = args.dropout;
  if (std::isnan(dropout.probability) || dropout.probability < 0 || dropout.probability >= 1) {
    return invalid_argument("dropout.probability", "must be at least 0, and below 1");
  }
  if (dropout.random_bytes.data != nullptr && dropout.probability == 0) {
    return invalid_argument("dropout.random_bytes", "needs a probability above 0");
  }
  return {};
}

inline Status check_options(const AttentionArgs& args) {
  if (args.mask.alignment != Mask::Alignment::kBottomRight &&
      args.mask.alignment != Mask::Alignment::kTopLeft) {
    return invalid_argument("mask.alignment", "must be bottom right or top left");
  }
  KILN_RETURN_IF_ERROR(check_pipeline(args.pipeline));
  KILN_RETURN_IF_ERROR(check_at_least("mask.sink_tokens", args.mask.sink_tokens, 0));
  return check_at_least("skip_up_to", args.skip_up_to, 0);
}

inline Status check_sequences(const std::string& side, const Sequences& sequences, bool packed) {
  if (packed && sequences.starts == nullptr) {
    return invalid_argument(side + ".starts", "is null, but group mode needs it on both sides");
  }
  if (sequences.lengths != nullptr && sequences.cumulative_lengths != nullptr) {
    return invalid_argument(side + ".lengths", "cannot be given together with cumulative lengths");
  }
  return {};
}

inline Status check_keys(const AttentionArgs& args) {
  const bool paged = args.cache.block_table != nullptr;
  KILN_RETURN_IF_ERROR(check_sequences("keys", args.keys, is_group_mode(args) && !paged));
  KILN_RETURN_IF_ERROR(check_cache(args.cache, args.batch));
  if (is_group_mode(args) && args.cache.slots != nullptr) {
    return invalid_argument("cache.slots", "needs batch mode");
  }
  if (args.cache.appended > 0 && args.keys.lengths == nullptr && args.batch > 0) {
    return invalid_argument("cache.appended", "needs keys.lengths");
  }
  if (paged && !is_ragged(args.keys) && args.keys.max_length == kUnknownLength) {
    return invalid_argument("keys.lengths", "is null, and nothing else gives the lengths");
  }
  return {};
}

inline Status check_serving(const AttentionArgs& args) {
  if ((args.partials.o.data == nullptr) != (args.partials.lse.data == nullptr)) {
    return invalid_argument("partials", "needs both O and the LSE");
  }
  if (args.partials.o.data != nullptr && args.num_splits == 0) {
    return invalid_argument("num_splits", "must say how many parts `partials` has room for");
  }
  if (is_split(args) && args.dropout.probability != 0) {
    return invalid_argument("num_splits", "rules out dropout");
  }
  if (kv_dtype(args) != args.dtype && args.dropout.probability != 0) {
    return invalid_argument("kv_dtype", "rules out dropout, unless it is dtype");
  }
  return {};
}

inline Status check_workspace(const AttentionArgs& args) {
  if (args.workspace.data == nullptr) {
    if (splits_into_workspace(args)) {
      return invalid_argument("workspace.data", "is null, but num_splits needs it or `partials`");
    }
    if (args.workspace.bytes == 0) return {};
    return invalid_argument("workspace.data", "is null, but the size is not zero");
  }
  return check_at_least(
      "workspace.bytes",
      static_cast<std::int64_t>(std::min<std::size_t>(args.workspace.bytes, INT64_MAX)),
      static_cast<std::int64_t>(workspace_bytes(args)));
}

inline auto pointers_of(const AttentionArgs& args) {
  const bool has_keys = args.keys.max_length > 0;
  const std::array<NamedPointer, 23> own{
      {{"q.data", args.q.data, bytes_of(args.dtype), true},
       {"k.data", args.k.data, bytes_of(kv_dtype(args)), has_keys},
       {"v.data", args.v.data, bytes_of(kv_dtype(args)), has_keys},
       {"o.data", args.o.data, bytes_of(out_dtype(args)), true},
       {"lse.data", args.lse.data, 4, false},
       {"queries.starts", args.queries.starts, 4, false},
       {"queries.lengths", args.queries.lengths, 4, false},
       {"queries.cumulative_lengths", args.queries.cumulative_lengths, 4, false},
       {"keys.starts", args.keys.starts, 4, false},
       {"keys.lengths", args.keys.lengths, 4, false},
       {"keys.cumulative_lengths", args.keys.cumulative_lengths, 4, false},
       {"q_descale.data", args.q_descale.data, 4, false},
       {"k_descale.data", args.k_descale.data, 4, false},
       {"v_descale.data", args.v_descale.data, 4, false},
       {"bias.data", args.bias.data, bias_bytes(args), false},
       {"alibi.slopes", args.alibi.slopes, 4, false},
       {"sink_logits", args.sink_logits, 4, false},
       {"dropout.device_seed", args.dropout.device_seed, 8, false},
       {"dropout.device_offset", args.dropout.device_offset, 8, false},
       {"dropout.random_bytes.data", args.dropout.random_bytes.data, 1, false},
       {"partials.o.data", args.partials.o.data, 4, false},
       {"partials.lse.data", args.partials.lse.data, 4, false},
       {"workspace.data", args.workspace.data, 4, false}}};
  return joined(own, pointers_of(args.cache));
}

// `names` are those of the row, head and batch strides.
template <class T>
Status check_output(const AttentionArgs& args, const TensorView<T>& tensor,
                    std::array<const char*, 3> names, int columns) {
  // In group mode only the device knows how many rows there are; max_length may overstate it.
  const bool packed = is_group_mode(args);
  if (packed && args.queries.max_length > 1) {
    KILN_RETURN_IF_ERROR(check_no_overlap<1>({{{names[0], tensor.row_stride, 2}}}, columns));
  }
  return check_no_overlap<3>({{{names[0], tensor.row_stride, packed ? 1 : args.queries.max_length},
                               {names[1], tensor.head_stride, args.num_heads_q},
                               {names[2], tensor.batch_stride, packed ? 1 : args.batch}}},
                             columns);
}

inline Status check_partials(const AttentionArgs& args) {
  const auto& [o, lse, o_split_stride, lse_split_stride] = args.partials;
  if (o.data == nullptr) return {};
  const bool packed = is_group_mode(args);
  const int batch = packed ? 1 : args.batch;
  const int rows = packed ? 1 : args.queries.max_length;
  KILN_RETURN_IF_ERROR(check_output(
      args, o, {"partials.o.row_stride", "partials.o.head_stride", "partials.o.batch_stride"},
      args.head_dim_v));
  KILN_RETURN_IF_ERROR(
      check_no_overlap<4>({{{"partials.o.row_stride", o.row_stride, rows},
                            {"partials.o.head_stride", o.head_stride, args.num_heads_q},
                            {"partials.o.batch_stride", o.batch_stride, batch},
                            {"partials.o_split_stride", o_split_stride, args.num_splits}}},
                          args.head_dim_v));
  return check_no_overlap<3>({{{"partials.lse.head_stride", lse.head_stride, args.num_heads_q},
                               {"partials.lse.batch_stride", lse.batch_stride, batch},
                               {"partials.lse_split_stride", lse_split_stride, args.num_splits}}},
                             rows);
}

inline Status check_outputs(const AttentionArgs& args) {
  // Wider outputs may take several launches, which each read Q.
  if (args.o.data == args.q.data && args.head_dim_v > 128) {
    return invalid_argument("o.data", "is also Q, which needs a head_dim_v of at most 128");
  }
  if (args.keys.max_length > 0 && (args.o.data == args.k.data || args.o.data == args.v.data)) {
    return invalid_argument("o.data",
                            "is also K or V, which would be overwritten while it is read");
  }
  const bool packed = is_group_mode(args);
  const int batch = packed ? 1 : args.batch;
  const int rows = packed ? 1 : args.queries.max_length;
  KILN_RETURN_IF_ERROR(check_output(
      args, args.o, {"o.row_stride", "o.head_stride", "o.batch_stride"}, args.head_dim_v));
  // Of an unknown number, there may be no keys at all, and then any strides will do.
  const int keys = args.keys.max_length == kUnknownLength ? 0 : args.keys.max_length;
  if (const auto& bytes = args.dropout.random_bytes; bytes.data != nullptr) {
    KILN_RETURN_IF_ERROR(
        check_output(args, bytes,
                     {"dropout.random_bytes.row_stride", "dropout.random_bytes.head_stride",
                      "dropout.random_bytes.batch_stride"},
                     packed ? std::min(keys, 1) : keys));
  }
  if (args.lse.data == nullptr) return {};
  return check_no_overlap<2>({{{"lse.head_stride", args.lse.head_stride, args.num_heads_q},
                               {"lse.batch_stride", args.lse.batch_stride, batch}}},
                             rows);
}

inline Status validate(const AttentionArgs& args) {
  KILN_RETURN_IF_ERROR(check_sizes(args));
  KILN_RETURN_IF_ERROR(check_types(args));
  KILN_RETURN_IF_ERROR(check_scores(args));
  KILN_RETURN_IF_ERROR(check_options(args));
  KILN_RETURN_IF_ERROR(check_sequences("queries", args.queries, args.keys.starts != nullptr));
  KILN_RETURN_IF_ERROR(check_keys(args));
  KILN_RETURN_IF_ERROR(check_serving(args));
  if (has_no_rows(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  KILN_RETURN_IF_ERROR(check_workspace(args));
  KILN_RETURN_IF_ERROR(check_partials(args));
  return check_outputs(args);
}

}  // namespace kiln::host
