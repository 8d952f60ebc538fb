// What every operation's check shares: how exact a kernel is, and how it fared.
#pragma once

#include <cmath>
#include <string>

#include "kiln/config.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::reference {

// Where a kernel is less exact than float32.
struct Arithmetic {
  bool hardware_tanh = false;    // For inputs of 8 and 16 bits.
  bool fp8_tensor_core = false;  // For 8-bit inputs. Attention's P is then fp16, not bf16.
  bool truncates_bf16 = false;
  bool stochastic_fp8 = false;

  static constexpr Arithmetic of(Family family, Pipeline pipeline) {
    return {.hardware_tanh = family == Family::kSm80 || family == Family::kSm90,
            .fp8_tensor_core = family == Family::kSm90 && pipeline == Pipeline::kV3,
            .truncates_bf16 = CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT % 3 != 0,
            .stochastic_fp8 = CK_TILE_FLOAT_TO_FP8_DEFAULT == 1};
  }
};

struct Verdict {
  double o_error = 0;         // The largest; infinite if an output is NaN.
  double o_ratio = 0;         // The largest of the errors over their bounds.
  double lse_ratio = 0;       // Likewise.
  double gradient_ratio = 0;  // Likewise.
  std::string failure;        // How many values are wrong, and the first of them.

  bool ok() const { return failure.empty(); }
};

inline constexpr double kFloatError = 0x1p-23;  // Of one operation, even if it truncates.

// The error of a value that is off by at most `error`, and is then rounded to the type.
inline double with_rounding(DataType type, double value, double error, Arithmetic arithmetic) {
  const bool inexact = type == DataType::kBf16 ? arithmetic.truncates_bf16
                                               : bytes_of(type) == 1 && arithmetic.stochastic_fp8;
  return error + unit_in_last_place(type, std::abs(value) + error) / (inexact ? 1 : 2);
}

}  // namespace kiln::reference
