// Checks a backward call. Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "kiln/attention_backward.hpp"
#include "kiln/host/attention_params.hpp"
#include "kiln/host/attention_validation.hpp"
#include "kiln/host/backward_workspace.hpp"

namespace kiln::host {

// The forward call without its scratch and its splits, which leave no trace in the gradients.
inline AttentionArgs differentiated_call(const AttentionBackwardArgs& args) {
  AttentionArgs forward = args.forward;
  forward.workspace = {};
  forward.num_splits = 0;
  forward.partials = {};
  return forward;
}

inline bool has_keys(const AttentionArgs& args) {
  return args.batch > 0 && without_needless_bound(args).max_length > 0;
}

inline int gradient_heads(const AttentionBackwardArgs& args) {
  return args.gradients_per_query_head ? args.forward.num_heads_q : args.forward.num_heads_kv;
}

inline bool zeroes_padding(const AttentionBackwardArgs& args) {
  return args.zero_padding && is_uneven(args.forward);
}

// The forward call as the shape of dK and dV.
inline AttentionArgs with_keys_as_rows(const AttentionBackwardArgs& args) {
  AttentionArgs shape = args.forward;
  shape.queries = without_needless_bound(args.forward);
  shape.num_heads_q = gradient_heads(args);
  return shape;
}

inline Status check_differentiable(const AttentionArgs& args) {
  const auto unsupported = [](const char* name, const std::string& what) {
    return Status{StatusCode::kUnsupported, std::string(name) + ": " + what + " has no gradient"};
  };
  KILN_RETURN_IF_ERROR(validate(args));
  if (bytes_of(args.dtype) == 1) return unsupported("dtype", std::string(name_of(args.dtype)));
  if (kv_dtype(args) != args.dtype) {
    return unsupported("kv_dtype", std::string(name_of(kv_dtype(args))));
  }
  for (const NamedPointer& argument : pointers_of(args.cache)) {
    if (argument.pointer != nullptr) return unsupported(argument.name, "a cache");
  }
  if (args.cache.appended != 0) return unsupported("cache.appended", "a cache");
  KILN_RETURN_IF_ERROR(check_limit("head_dim_qk", args.head_dim_qk, kMaxHeadDim));
  if (has_no_rows(args)) return {};
  if (args.lse.data == nullptr)
    return invalid_argument("lse.data", "is null, but backward needs it");
  if (args.o.data == args.q.data) return invalid_argument("o.data", "is also Q, which is lost");
  return {};
}

inline Status check_optional_gradients(const AttentionBackwardArgs& args) {
  if (args.dbias.data != nullptr && args.forward.bias.data == nullptr) {
    return invalid_argument("dbias.data", "needs forward.bias");
  }
  if (args.dbias.data != nullptr && args.forward.keys.max_length == kUnknownLength) {
    return invalid_argument("forward.keys.max_length", "must give the columns of dbias");
  }
  if (args.d_sink_logits != nullptr && args.forward.sink_logits == nullptr) {
    return invalid_argument("d_sink_logits", "needs forward.sink_logits");
  }
  return {};
}

inline Status check_total(const char* name, std::optional<int> total, bool packed,
                          const char* needed_by) {
  if (total && !packed) return invalid_argument(name, "needs group mode");
  if (!total && packed && needed_by != nullptr) {
    return invalid_argument(name, std::string("is not given, but ") + needed_by + " needs it");
  }
  return check_at_least(name, total.value_or(0), 0);
}

inline Status check_totals(const AttentionBackwardArgs& args) {
  const bool packed = is_group_mode(args.forward);
  const char* const padding = args.zero_padding ? "zero_padding" : nullptr;
  const bool own_scratch = args.delta.data == nullptr || args.dq_accumulator.sums.data == nullptr;
  const bool needs_workspace = own_scratch && !has_no_rows(args.forward);
  KILN_RETURN_IF_ERROR(check_total("total_queries", args.total_queries, packed,
                                   needs_workspace ? "the workspace" : padding));
  const bool unbounded = args.forward.keys.max_length == kUnknownLength;
  if (unbounded && !packed) {
    return invalid_argument("forward.keys.max_length", "must be known in batch mode");
  }
  return check_total("total_keys", args.total_keys, packed,
                     unbounded ? "an unknown forward.keys.max_length" : padding);
}

// Blocks are numbered in 31 bits. None has room for fewer than 64 rows and 64 columns.
inline Status check_block_count(const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  const int rows =
      std::max(forward.queries.max_length, args.total_keys ? 0 : forward.keys.max_length);
  const int slices = ceil_div(std::max(forward.head_dim_qk, forward.head_dim_v), 64);
  const std::int64_t tiles = INT32_MAX / slices / forward.num_heads_q - 1;
  KILN_RETURN_IF_ERROR(check_limit("forward.batch", forward.batch, tiles / (rows / 64 + 1)));
  return check_limit("total_keys", args.total_keys.value_or(0), (tiles - forward.batch) * 64);
}

inline Status check_workspace(const AttentionBackwardArgs& args) {
  const std::size_t needed = BackwardWorkspace(args).bytes();
  if (args.workspace.data == nullptr && (needed > 0 || args.workspace.bytes > 0)) {
    return invalid_argument("workspace.data", "is null: see attention_backward_workspace_bytes()");
  }
  if (args.workspace.bytes >= needed) return {};
  return invalid_argument("workspace.bytes", "must be at least " + std::to_string(needed) +
                                                 ", but is " +
                                                 std::to_string(args.workspace.bytes));
}

// Those that the call writes.
inline std::array<NamedPointer, 8> outputs_of(const AttentionBackwardArgs& args) {
  const int bytes = bytes_of(args.forward.dtype);
  const auto has_spare = [&](std::optional<int> total) {
    return args.zero_padding && total.value_or(0) > 0;
  };
  const bool queries = !has_no_rows(args.forward) || has_spare(args.total_queries);
  const bool keys = has_keys(args.forward) || has_spare(args.total_keys);
  return {{{"dq.data", args.dq.data, bytes, queries},
           {"dk.data", args.dk.data, bytes, keys},
           {"dv.data", args.dv.data, bytes, keys},
           {"dbias.data", args.dbias.data, bytes, false},
           {"d_sink_logits", args.d_sink_logits, 4, false},
           {"delta.data", args.delta.data, 4, false},
           {"dq_accumulator.sums.data", args.dq_accumulator.sums.data, 4, false},
           {"workspace.data", args.workspace.data, 1, false}}};
}

// validate() says which of forward's are required.
inline auto pointers_of(const AttentionBackwardArgs& args) {
  auto forward = pointers_of(differentiated_call(args));
  for (NamedPointer& argument : forward) argument.required = false;
  const std::array<NamedPointer, 1> d_o{
      {{"d_o.data", args.d_o.data, bytes_of(args.forward.dtype), !has_no_rows(args.forward)}}};
  return joined(outputs_of(args), joined(d_o, forward));
}

inline Status check_no_aliases(const AttentionBackwardArgs& args) {
  // Empty tensors may lie anywhere.
  if (has_no_rows(args.forward) || !has_keys(args.forward)) return {};
  const auto pointers = pointers_of(args);
  for (std::size_t output = 0; output < outputs_of(args).size(); ++output) {
    for (std::size_t other = output + 1; other < pointers.size(); ++other) {
      if (pointers[output].pointer != nullptr &&
          pointers[output].pointer == pointers[other].pointer) {
        return invalid_argument(pointers[output].name,
                                std::string("is the same memory as ") + pointers[other].name);
      }
    }
  }
  return {};
}

template <class T>
Status check_gradient(const AttentionArgs& shape, const TensorView<T>& tensor,
                      const std::string& name, int columns) {
  if (tensor.data == nullptr || has_no_rows(shape) || columns == 0) return {};
  const std::array names{name + ".row_stride", name + ".head_stride", name + ".batch_stride"};
  return check_output(shape, tensor, {names[0].c_str(), names[1].c_str(), names[2].c_str()},
                      columns);
}

inline Status check_outputs(const AttentionBackwardArgs& args) {
  const AttentionArgs& forward = args.forward;
  const AttentionArgs keys = with_keys_as_rows(args);
  KILN_RETURN_IF_ERROR(check_gradient(forward, args.dq, "dq", forward.head_dim_qk));
  KILN_RETURN_IF_ERROR(check_gradient(keys, args.dk, "dk", forward.head_dim_qk));
  KILN_RETURN_IF_ERROR(check_gradient(keys, args.dv, "dv", forward.head_dim_v));
  KILN_RETURN_IF_ERROR(check_gradient(forward, args.dbias, "dbias", forward.keys.max_length));
  KILN_RETURN_IF_ERROR(check_gradient(forward, args.dq_accumulator.sums, "dq_accumulator.sums",
                                      forward.head_dim_qk));
  if (args.delta.data == nullptr || has_no_rows(forward)) return {};
  const bool packed = is_group_mode(forward);
  return check_no_overlap<2>(
      {{{"delta.head_stride", args.delta.head_stride, forward.num_heads_q},
        {"delta.batch_stride", args.delta.batch_stride, packed ? 1 : forward.batch}}},
      packed ? 1 : forward.queries.max_length);
}

inline Status validate(const AttentionBackwardArgs& args) {
  if (const Status status = check_differentiable(differentiated_call(args)); !status.ok()) {
    return {status.code(), "forward." + status.message()};
  }
  KILN_RETURN_IF_ERROR(check_optional_gradients(args));
  KILN_RETURN_IF_ERROR(check_totals(args));
  KILN_RETURN_IF_ERROR(check_block_count(args));
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  KILN_RETURN_IF_ERROR(check_workspace(args));
  KILN_RETURN_IF_ERROR(check_no_aliases(args));
  return check_outputs(args);
}

}  // namespace kiln::host
