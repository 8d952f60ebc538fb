// How far a kernel's answer may lie from the reference's. docs/testing.md derives each term.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::reference {

class RowBounds {
 public:
  RowBounds(const AttentionResult& expected, const AttentionArgs& args, Arithmetic arithmetic,
            std::size_t row)
      : expected_(expected),
        args_(args),
        arithmetic_(arithmetic),
        sizes_(expected.sizes[row]),
        first_output_(row * args.head_dim_v),
        probability_error_(arithmetic.fp8_tensor_core && bytes_of(args.dtype) == 1 ? 0x1p-11
                                                                                   : 0x1p-8),
        score_error_(kFloatError *
                     ((args.head_dim_qk + 8) * sizes_.products + 8 * sizes_.addends)) {
    const int bytes = bytes_of(args.dtype);
    if (arithmetic.fp8_tensor_core && bytes == 1) {
      score_error_ += kFp8TensorCoreUnit *
                      std::max(4 * sizes_.products, args.head_dim_qk * sizes_.agreeing / 4);
    }
    if (arithmetic.hardware_tanh && bytes <= 2 && args.soft_cap.kind == SoftCap::Kind::kTanh) {
      score_error_ += kHardwareTanhError * std::min<double>(args.soft_cap.cap, sizes_.products);
    }
  }

  // The LSE moves no further than the scores do. Each key then costs the sum one addition and at
  // most one rescaling, and exp and log cost 64 together.
  double lse() const { return score_error_ + kFloatError * (sizes_.keys + 64); }

  double o(int channel) const {
    if (bytes_of(cache_type(args_)) > 1) return expected_.o_bound;
    const std::size_t i = first_output_ + channel;
    const double relative = std::expm1(std::min(2 * score_error_, 64.0)) + probability_error_;
    const double error = std::min(relative * expected_.o_sizes[i], 2 * sizes_.values) +
                         kUnderflowError * sizes_.values;
    return with_rounding(args_.out_dtype.value_or(args_.dtype), expected_.o[i], error, arithmetic_);
  }

 private:
  static constexpr double kHardwareTanhError = 0x1p-11;
  // Hopper aligns each 32 products and the running sum to their largest, and cuts them to 13
  // fraction bits. The losses of mixed signs cancel; those of one sign add up.
  static constexpr double kFp8TensorCoreUnit = 0x1p-13;
  // For probabilities too small for fp16, and for P·V's float32 sums. Relative to the largest |v|.
  static constexpr double kUnderflowError = 0x1p-14;

  const AttentionResult& expected_;
  const AttentionArgs& args_;
  Arithmetic arithmetic_;
  RowSizes sizes_;
  std::size_t first_output_;
  double probability_error_;
  double score_error_;
};

}  // namespace kiln::reference
