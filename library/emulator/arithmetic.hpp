// The arithmetic of every matrix instruction, on plain arrays.
#pragma once

#include "kiln/types.hpp"

namespace kiln::emulator {

// Widens `count` 16-bit elements.
void decode(DataType type, const void* elements, int count, float* values);

// D += A·B. The columns of A and D are contiguous, so that m is the vector dimension.
struct Product {
  int m;  // 16, 32 or 64.
  int n;  // A multiple of 4.
  int k;
  const float* a;  // [k][m]
  const float* b;
  int b_stride_k;
  int b_stride_n;
  float* d;  // [n][m]
};

void multiply_add(const Product& product);

// Lays a register operand out as Product::a. `values` holds each lane's elements in turn.
template <class Layout>
void arrange_a(const float* values, float* a) {
  constexpr int kPerLane = Layout::kM * Layout::kK / Layout::kLanes;
  for (int lane = 0; lane < Layout::kLanes; ++lane) {
    for (int i = 0; i < kPerLane; ++i) {
      const auto [m, k] = Layout::a(lane, i);
      a[k * Layout::kM + m] = values[lane * kPerLane + i];
    }
  }
}

}  // namespace kiln::emulator
