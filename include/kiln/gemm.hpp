// Products of activations and packed weights. Link tile_flatmm_instances to use them.
//
//   C[i, j] = Σₖ (A[i, k] · its scale) · (W[j, k] · its scale) + bias[j]
//
// Sums are floats, and are added in a fixed order: every run gives the same bits. A call never
// allocates, synchronises or reads device memory from the host, so it can be captured in a graph.
//
// An MX element times its scale may first be rounded to A's type, or to bf16 if A is MX too. That
// is exact within the type's normal range. A scale above that range may act as a NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "kiln/packed_weight.hpp"

namespace kiln {

// Rows of contiguous elements, with any stride and alignment. The stride counts elements. Rows of
// 4- or 6-bit elements are little-endian streams of bits, and start at whole bytes.
template <class Data>
struct MatrixView {
  DataType dtype{};
  Data* data = nullptr;
  std::int64_t row_stride = 0;
};

// The scales of activations of 8 bits or fewer: scale (row, block) is data[row · row_stride + block
// · block_stride]. Zero strides give one scale to the whole matrix.
template <class Float>
struct ActivationScales {
  Scaling scaling = Scaling::kNone;
  Float* data = nullptr;
  std::int64_t row_stride = 1;
  std::int64_t block_stride = 0;
  // With Scaling::kMx, in place of `data`. Tiles have no strides, are aligned to 4 bytes, and their
  // padding may hold anything.
  std::conditional_t<std::is_const_v<Float>, const std::uint8_t, std::uint8_t>* mx_data = nullptr;
  MxScaleLayout mx_layout = MxScaleLayout::kStrided;
};

// [groups, n] of fp16, bf16 or fp32. A zero stride gives all groups the same.
using GemmBias = MatrixView<const void>;

// Which of the weight's groups multiplies each row of A. The values are part of the C ABI.
enum class Grouping {
  kNone = 0,
  // indices[groups]: group g has the rows from the previous group's end up to indices[g]. Rows
  // after the last end are left untouched.
  kEnds = 1,
  // indices[m]: each row's group, or a negative number for padding. Every run of kGroupAlignment
  // rows takes the group of its first row, and is left untouched if that is padding.
  kRowIndices = 2,
  // indices[groups]: A and C have m rows for each group, of which the first indices[g] count. The
  // others are left untouched. Group g starts at row g · m.
  kMasked = 3,
};
inline constexpr int kGroupAlignment = 64;

// The indices are read on the device. One that is out of range never leads outside the caller's
// memory, and KILN_CHECK=1 names it before the launch.
struct Groups {
  Grouping grouping = Grouping::kNone;
  const std::int32_t* indices = nullptr;
};

// A persistent kernel keeps a fixed number of blocks, which take one tile after another.
enum class GemmSchedule { kAuto = 0, kTilePerBlock = 1, kPersistent = 2 };

inline constexpr std::int32_t kMaxSplitK = 64;

struct GemmArgs {
  std::int32_t m = 0;
  // [m, weight.k], of the weight's type; or fp16 or bf16, to which narrower weights are then
  // widened. An MX A needs an MX weight, and may also pair mxfp8 with mxfp4, either way round.
  MatrixView<const void> a{};
  ActivationScales<const float> a_scales{};
  PackedWeight weight{};
  MatrixView<void> c{};  // [m, weight.n] of fp16, bf16 or fp32.
  GemmBias bias{};       // Optional.
  Groups groups{};
  // The parts that each sum is cut into, so that few tiles keep the whole device busy. 0 leaves it
  // to Kiln. With 2 or more, a call that lacks gemm_workspace_bytes() is refused.
  std::int32_t split_k = 0;
  GemmSchedule schedule = GemmSchedule::kAuto;
  Workspace workspace{};  // Where the parts meet, unless they do in a cluster's shared memory.
  Pipeline pipeline = Pipeline::kAuto;
};

// The workspace of the kernel that this call gets on the weight's device. A pointer may still be
// null, and then counts as aligned to 16 bytes. With a split_k of 0, a smaller workspace or none
// only leaves fewer splits to choose.
std::size_t gemm_workspace_bytes(const GemmArgs& args);

// Enqueues the call on the stream. If the status is not ok, nothing was launched.
Status gemm(const GemmArgs& args, Stream stream = nullptr);

// Runs the calls one after another, so they may share a workspace. If one is refused, none is
// launched.
Status gemm_list(std::span<const GemmArgs> calls, Stream stream = nullptr);

// Rounds activations to an 8-bit type, or to MX. Each float scale makes its largest element the
// type's largest.
struct QuantizeArgs {
  std::int32_t m = 0;
  std::int32_t k = 0;
  MatrixView<const void> source{};  // fp16, bf16 or fp32.
  MatrixView<void> values{};
  ActivationScales<float> scales{};
  MxScaleRule scale_rule = MxScaleRule::kOcp;
};

Status quantize(const QuantizeArgs& args, Stream stream = nullptr);

}  // namespace kiln
