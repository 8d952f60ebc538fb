// GEMM and mixtures of experts in float64, with a bound on each element's error (docs/testing.md).
// Link kiln_reference.
//
// Every function takes a valid call whose pointers are ALL to host memory, and ignores its output:
//
//   const auto expected = reference::gemm(host_args, {Arithmetic::of(family, pipeline)});
//   ... run the kernel, and copy C to the host ...
//   const auto verdict = reference::compare(expected, host_args.c);
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/moe.hpp"
#include "kiln/reference/verdict.hpp"

namespace kiln::reference {

// The elements of one group of a packed weight, padding included.
std::int64_t packed_elements(const PackedWeight& weight);
// Where an element lies in its group, counted in elements.
std::int64_t packed_offset(const PackedWeight& weight, std::int64_t row, std::int64_t column);

struct GemmArithmetic : Arithmetic {
  // The inputs are small integers, and the scales powers of two, so that no sum may be rounded.
  bool exact_sums = false;
};

// A kernel's value may be `error` away from this one, before it is rounded to C's type.
struct Bounded {
  double value = 0;
  double error = 0;
};

struct GemmResult {
  GemmArithmetic arithmetic{};
  std::int32_t columns = 0;
  std::vector<std::int64_t> rows{};  // Those of C that the call writes.
  std::vector<Bounded> c{};          // [rows.size(), columns]
};

// Indices that are out of range throw std::out_of_range. Routes to no expert do not.
GemmResult gemm(const GemmArgs& args, GemmArithmetic arithmetic = {});
GemmResult moe_gemm(const MoeGemmArgs& args, GemmArithmetic arithmetic = {});
// Each of the two products has a kernel of its own.
GemmResult fused_moe(const FusedMoeArgs& args, GemmArithmetic arithmetic = {},
                     Arithmetic down_arithmetic = {});

// What moe_sort() gives, up to the rows in use.
struct SortResult {
  std::vector<std::int32_t> rows{};
  std::vector<std::int32_t> experts{};
  std::vector<float> weights{};
};

SortResult moe_sort(const Routes& routes, int num_experts, int block);

// Judges the rows that the call writes. o_error and o_ratio are C's.
Verdict compare(const GemmResult& expected, const MatrixView<void>& c);

}  // namespace kiln::reference
