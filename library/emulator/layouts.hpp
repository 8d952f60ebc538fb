// Where the hardware keeps the elements of D = A·B + C, with A as [m, k] and B as [k, n]. Each
// function takes a lane and the number of an element in its registers; 16-bit elements count the
// low half of a register first.
//
// These are written apart from the kernels' lane maps, and share nothing with them: NVIDIA's from
// the PTX ISA, AMD's from the tables in test/emulator/data.
#pragma once

namespace kiln::emulator {

struct Position {
  int row;
  int column;
};

using LayoutFunction = Position (*)(int lane, int element);

// Calls visit(element, index into a matrix) for a lane's first kCount elements. A layout only
// rearranges bits, so the lane's part of the index and the element's, a constant, add up.
template <LayoutFunction kLayout, int kCount, class Visit>
[[gnu::always_inline]] inline void for_each_element(int lane, Position strides, Visit visit) {
  const auto index = [&](Position at) { return at.row * strides.row + at.column * strides.column; };
  const int first = index(kLayout(lane, 0));
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) visit(i, first + index(kLayout(0, i)));
}

// v_mfma_f32_32x32x4, x8 and x16.
template <int kDepth>
struct MfmaLayout {
  static constexpr int kM = 32, kN = 32, kK = kDepth, kLanes = 64;

  static constexpr Position a(int lane, int i) { return {lane % 32, lane / 32 * (kK / 2) + i}; }
  static constexpr Position b(int lane, int i) { return {lane / 32 * (kK / 2) + i, lane % 32}; }
  static constexpr Position d(int lane, int i) {
    return {i / 4 * 8 + lane / 32 * 4 + i % 4, lane % 32};
  }
};

// AMD's 16×16 instructions. Groups of sixteen lanes take turns at runs of k.
template <int kWaveSize, int kDepth, int kRun>
struct SquareLayout {
  static constexpr int kM = 16, kN = 16, kK = kDepth, kLanes = kWaveSize;

  static constexpr int k(int lane, int i) {
    return (i / kRun * (kLanes / 16) + lane / 16) * kRun + i % kRun;
  }
  static constexpr Position a(int lane, int i) { return {lane % 16, k(lane, i)}; }
  static constexpr Position b(int lane, int i) { return {k(lane, i), lane % 16}; }
  static constexpr Position d(int lane, int i) {
    return {lane / 16 * (kM * kN / kLanes) + i, lane % 16};
  }
};

// v_mfma_f32_16x16x8 to x128, and v_wmma_f32_16x16x16 to x128.
template <int kDepth>
using SmallMfmaLayout = SquareLayout<64, kDepth, kDepth == 128 ? 16 : kDepth / 4>;
template <int kDepth>
using WmmaLayout = SquareLayout<32, kDepth, kDepth / 4>;
template <int kDepth>
using ByteWmmaLayout = SquareLayout<32, kDepth, kDepth == 128 ? 16 : kDepth / 2>;

// v_mfma_scale and v_wmma_scale_f32_16x16x128. Each operand has the layout of its own width. Scales
// are [m, k / 32] and [k / 32, n], and both lie as the first do; their elements are bytes.
template <int kWaveSize, int kElementBits>
struct ScaledLayout : SquareLayout<kWaveSize, 128, kElementBits == 8 ? 16 : 32> {
  static constexpr int kScaleLanes = kWaveSize == 64 ? 64 : 16;

  static constexpr Position scale(int lane, int i) { return {lane % 16, lane / 16 + i}; }
};

// mma.m16n8k16.
struct MmaLayout {
  static constexpr int kM = 16, kN = 8, kK = 16, kLanes = 32;

  static constexpr Position a(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2};
  }
  static constexpr Position b(int lane, int i) {
    return {i / 2 * 8 + lane % 4 * 2 + i % 2, lane / 4};
  }
  static constexpr Position d(int lane, int i) { return a(lane, i); }
};

// wgmma.m64nNk16, by the lane of the warpgroup. Each wave has 16 rows, laid out as mma's.
struct WgmmaLayout {
  static constexpr int kM = 64, kMaxN = 256, kK = 16, kLanes = 128;

  static constexpr Position a(int lane, int i) {
    const Position in_wave = MmaLayout::a(lane % 32, i);
    return {lane / 32 * 16 + in_wave.row, in_wave.column};
  }
  static constexpr Position d(int lane, int i) { return a(lane, i); }
};

// The loads that exchange elements give the source of each: the lane whose address it was read
// from as the row, and its number at that address as the column.

constexpr Position ds_read_tr_source(int lane, int i) {
  return {lane / 16 * 16 + i * 4 + lane % 16 / 4, lane % 4};
}

constexpr Position ds_load_tr_source(int lane, int i) { return {lane / 8 * 8 + i, lane % 8}; }

constexpr Position ldmatrix_source(int lane, int i) {
  return {i / 2 * 8 + lane / 4, lane % 4 * 2 + i % 2};
}

constexpr Position ldmatrix_trans_source(int lane, int i) {
  return {i / 2 * 8 + lane % 4 * 2 + i % 2, lane / 4};
}

}  // namespace kiln::emulator
