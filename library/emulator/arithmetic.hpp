// The arithmetic of every matrix instruction, on plain arrays.
#pragma once

#include "kiln/types.hpp"
#include "layouts.hpp"

namespace kiln::emulator {

// Widens `count` elements of 4 to 16 bits, which are a little-endian stream.
void decode(DataType type, const void* elements, int count, float* values);

// D = A·B, or D += A·B. The columns of A and D are contiguous, so that m is the vector dimension.
struct Product {
  int m;  // 16, 32 or 64.
  int n;  // A multiple of 4.
  int k;
  const float* a;  // [k][m]
  const float* b;
  int b_stride_k;
  int b_stride_n;
  float* d;  // [n][m]
  bool accumulate;
};

void compute(const Product& product);

// Decodes an operand from the registers of all lanes, one lane after another, into [column][row].
template <LayoutFunction kLayout, int kRows, int kColumns, int kLanes>
void decode_fragments(DataType type, const void* registers, float* matrix) {
  constexpr int kCount = kRows * kColumns / kLanes;
  alignas(64) float values[kLanes * kCount];
  decode(type, registers, kLanes * kCount, values);
  for (int lane = 0; lane < kLanes; ++lane) {
    for_each_element<kLayout, kCount>(
        lane, {1, kRows}, [&](int i, int at) { matrix[at] = values[lane * kCount + i]; });
  }
}

}  // namespace kiln::emulator
