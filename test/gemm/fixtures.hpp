// Runs GEMM cases on the instances of the current target. They come from the build's table, so no
// test names a tile or depends on a receipt. A failure prints the command that replays it.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "support/gemm_call.hpp"
#include "support/on_target.hpp"

namespace kiln::test {

inline constexpr DataType kNarrowTypes[] = {DataType::kE4m3, DataType::kE5m2, DataType::kE4m3Fnuz,
                                            DataType::kE5m2Fnuz};

// Its pointers are null.
inline GemmArgs shaped_gemm(int m, int n, int k, DataType a = DataType::kBf16,
                            DataType w = DataType::kBf16) {
  return {.m = m,
          .a = {a, nullptr, k},
          .weight = {.format = {w}, .n = n, .k = k},
          .c = {DataType::kBf16, nullptr, n}};
}

// The types of A and W in every call with an MX weight.
struct MxPair {
  DataType a;
  DataType w;
};
std::vector<MxPair> mx_pairs();

// The case with these types, and with MX scales for those that take them.
ProductCase with_types(ProductCase c, MxPair pair);

template <class Case>
struct CallFor;
template <>
struct CallFor<GemmCase> : std::type_identity<GemmCall> {};
template <>
struct CallFor<MoeCase> : std::type_identity<MoeCall> {};
template <class Case>
using CallOf = CallFor<Case>::type;

// Whether the instance is for calls of the case's kind.
bool is_for(const GemmConfig& config, const GemmCase& c);
bool is_for(const GemmConfig& config, const MoeCase& c);

MoeCase suited(MoeCase c, const GemmConfig& config);

template <class Case>
struct Fit {
  const GemmInstance* instance;
  Case c;  // Suited to it.
};

// A general instance, a specialised one of v2, and on sm_90a one of v3: of each kind the nearest to
// the case's types and scales. Of an MX case they are MX instances, and gfx950 and gfx1250 have a
// v3 too. Throws if the build lacks a kind.
std::vector<Fit<GemmCase>> each_kind(const GemmCase& c);
std::vector<Fit<MoeCase>> each_kind(const MoeCase& c);

// The instance is forced, so it fails if it refuses the case.
void expect_right_on(const GemmInstance& instance, const GemmCase& c);
void expect_right_on(const GemmInstance& instance, const MoeCase& c);

template <class Case>
void expect_right_on_each_kind(const Case& c) {
  for (const auto& fit : each_kind(c)) expect_right_on(*fit.instance, fit.c);
}

// The case as it is, on every instance that serves it. A general one must be among them.
void expect_right(const GemmCase& c);
void expect_right(const MoeCase& c);
void expect_right(const LayerCase& c);

}  // namespace kiln::test
