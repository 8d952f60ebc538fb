// Checks a merge of attention states. Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <string>

#include "kiln/host/attention_validation.hpp"
#include "kiln/merge.hpp"

namespace kiln::host {

inline bool has_no_rows(const MergeArgs& args) {
  return args.batch == 0 || args.queries.max_length == 0;
}

inline DataType out_dtype(const MergeArgs& args) { return args.out_dtype.value_or(args.dtype); }

inline std::array<NamedPointer, 7> pointers_of(const MergeArgs& args) {
  return {{{"part_o.data", args.part_o.data, bytes_of(args.dtype), true},
           {"part_lse.data", args.part_lse.data, 4, true},
           {"o.data", args.o.data, bytes_of(out_dtype(args)), true},
           {"lse.data", args.lse.data, 4, false},
           {"queries.starts", args.queries.starts, 4, false},
           {"queries.lengths", args.queries.lengths, 4, false},
           {"queries.cumulative_lengths", args.queries.cumulative_lengths, 4, false}}};
}

inline Status check_sizes(const MergeArgs& args) {
  KILN_RETURN_IF_ERROR(check_at_least("batch", args.batch, 0));
  KILN_RETURN_IF_ERROR(check_at_least("num_heads", args.num_heads, 1));
  KILN_RETURN_IF_ERROR(check_at_least("head_dim", args.head_dim, 1));
  KILN_RETURN_IF_ERROR(check_at_least("queries.max_length", args.queries.max_length, 0));
  KILN_RETURN_IF_ERROR(check_at_least("num_parts", args.num_parts, 1));
  KILN_RETURN_IF_ERROR(check_limit("head_dim", args.head_dim, kMaxHeadDim));
  KILN_RETURN_IF_ERROR(check_limit("queries.max_length", args.queries.max_length, kMaxLength));
  KILN_RETURN_IF_ERROR(check_limit("num_parts", args.num_parts, kMaxLength));
  // Rows are counted in 40 bits.
  const std::int64_t rows = std::int64_t{args.num_heads} * std::max(args.queries.max_length, 1);
  return check_limit("batch", args.batch, (std::int64_t{1} << 40) / rows);
}

inline Status check_outputs(const MergeArgs& args) {
  // Other lanes may still be reading a row's LSE when the first writes it.
  if (args.lse.data == args.part_lse.data) {
    return invalid_argument("lse.data", "is also part_lse, and would be overwritten while read");
  }
  const bool packed = args.queries.starts != nullptr;
  const int batch = packed ? 1 : args.batch;
  const int rows = packed ? 1 : args.queries.max_length;
  if (packed && args.queries.max_length > 1) {
    KILN_RETURN_IF_ERROR(
        check_no_overlap<1>({{{"o.row_stride", args.o.row_stride, 2}}}, args.head_dim));
  }
  KILN_RETURN_IF_ERROR(check_no_overlap<3>({{{"o.row_stride", args.o.row_stride, rows},
                                             {"o.head_stride", args.o.head_stride, args.num_heads},
                                             {"o.batch_stride", args.o.batch_stride, batch}}},
                                           args.head_dim));
  if (args.lse.data == nullptr) return {};
  return check_no_overlap<2>({{{"lse.head_stride", args.lse.head_stride, args.num_heads},
                               {"lse.batch_stride", args.lse.batch_stride, batch}}},
                             rows);
}

inline Status validate(const MergeArgs& args) {
  KILN_RETURN_IF_ERROR(check_sizes(args));
  KILN_RETURN_IF_ERROR(check_data_type("dtype", args.dtype));
  KILN_RETURN_IF_ERROR(check_data_type("out_dtype", out_dtype(args)));
  if (bytes_of(args.dtype) == 1) {
    return invalid_argument(
        "dtype", "must be fp16, bf16 or fp32, but is " + std::string(name_of(args.dtype)));
  }
  KILN_RETURN_IF_ERROR(check_sequences("queries", args.queries, false));
  if (has_no_rows(args)) return {};
  KILN_RETURN_IF_ERROR(check_pointers(pointers_of(args)));
  return check_outputs(args);
}

}  // namespace kiln::host
