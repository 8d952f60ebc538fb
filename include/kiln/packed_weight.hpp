// Weights in the order that the matrix instructions read. Link tile_flatmm_instances to pack them.
//
// A matrix of n rows and k columns is cut into stripes of 16 rows, and its rows into vectors of 16
// bytes. A stripe holds its rows' first vectors, then their second ones, and so on. Zeros fill the
// last stripe and the last vectors. This is Composable Kernel's and AITER's order too, and every
// target reads it, for any number of activations.
//
// An MX matrix has one of kMxDataTypes, and a k that is a multiple of 32. Its elements of 4 or 6
// bits are a little-endian stream of bits, and a vector of them is one block: 16 or 24 bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln {

// What one scale of a matrix covers. The values are part of the C ABI.
enum class Scaling {
  kNone = 0,
  kPerRow = 1,    // A token of the activations, or an output channel of the weights.
  kPerBlock = 2,  // kScaleBlock columns of one token, or of kScaleBlock channels.
  kMx = 3,        // kMxBlock columns of one row. It is no float, but a byte of E8M0.
};
inline constexpr int kScaleBlock = 128;
inline constexpr int kMxBlock = 32;

// The order of MX scales. packed_layout.hpp has the offsets. The values are part of the C ABI.
enum class MxScaleLayout {
  kStrided = 1,  // For activations only.
  kTiles4 = 2,   // Tiles of 32 rows and 4 blocks. Composable Kernel's on gfx1250.
  kTiles8 = 3,   // Tiles of 32 rows and 8 blocks. Composable Kernel's elsewhere, and AITER's.
};

// How a block's largest magnitude sets its MX scale. The values are part of the C ABI.
enum class MxScaleRule {
  kOcp = 0,      // It gets the type's highest exponent, and may saturate.
  kRoundUp = 1,  // The least scale with which it does not saturate.
};

// The values are part of the C ABI. Every target reads them all, and fastest_layout() names its
// best. The others are for weights that Composable Kernel has shuffled.
enum class WeightLayout {
  kStripes16 = 1,
  kStripes32 = 2,             // Its 32×32 warp tiles.
  kStripes16Interleaved = 3,  // Its warp_tile 2, which reorders each 256 rows.
  kStripes16Narrow = 4,       // Its 8-bit weights on gfx12, in vectors of 8 bytes.
  kStripes16GateUp = 5,       // Its MX experts, whose stripes are gates and up values by turns.
  kStripes16Paired = 6,       // MX blocks whose bits are ordered for decoding in registers.
};
inline constexpr std::int32_t kWeightLayoutVersion = 1;

struct WeightFormat {
  DataType dtype{};                  // Any but fp32.
  Scaling scaling = Scaling::kNone;  // Only types of 8 bits or fewer have scales.
};

// Chips that have instructions for MX want its bits in their usual order.
constexpr WeightLayout fastest_layout(WeightFormat format, Family family) {
  const bool has_instructions = family == Family::kGfx950 || family == Family::kGfx1250;
  return format.scaling == Scaling::kMx && !has_instructions ? WeightLayout::kStripes16Paired
                                                             : WeightLayout::kStripes16;
}

// A view of one matrix, or of one for each group or expert. It owns no memory.
struct PackedWeight {
  WeightFormat format{};
  std::int32_t n = 0;
  std::int32_t k = 0;
  std::int32_t groups = 1;
  void* data = nullptr;  // packed_bytes(), aligned to 16 bytes. Groups lie one after another.
  // scale_count() floats, with no padding: [groups, n], or [groups, ⌈n/128⌉, ⌈k/128⌉].
  float* scales = nullptr;
  WeightLayout layout = WeightLayout::kStripes16;
  std::int32_t layout_version = kWeightLayoutVersion;
  // With Scaling::kMx, in place of `scales`: scale_count() bytes, aligned to 16. Each group is
  // whole tiles. Their padding is zeros with kStripes16Paired, and otherwise may hold anything.
  std::uint8_t* mx_scales = nullptr;
  MxScaleLayout mx_scale_layout = MxScaleLayout::kTiles4;
};

// These two depend on no pointer. They are 0 for a format or a size that is not valid.
std::size_t packed_bytes(const PackedWeight& weight);
std::size_t scale_count(const PackedWeight& weight);

// [groups, n, k / 32] MX scales in the usual order, with any strides.
template <class Byte>
struct PlainMxScales {
  Byte* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t block_stride = 1;
  std::int64_t group_stride = 0;
};

// [groups, n, k] elements in the usual order, with any strides, which count elements. Rows of 4- or
// 6-bit elements are contiguous, and start at whole bytes.
template <class Data>
struct PlainWeight {
  DataType dtype{};
  Data* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t group_stride = 0;
  // If the elements have an MX weight's own type, its scales move with them.
  PlainMxScales<std::conditional_t<std::is_const_v<Data>, const std::uint8_t, std::uint8_t>>
      mx_scales{};
  // Rows 2j and 2j + 1, and their MX scales, are the packed rows j and n/2 + j.
  bool interleaved_gates = false;
  MxScaleRule scale_rule = MxScaleRule::kOcp;  // For a source that is rounded to MX.
};

// Fills packed.data. If the source has packed's own type, its elements only move, and float
// scales are the caller's to fill. Otherwise it is fp16, bf16 or fp32, and is rounded to nearest
// even; each float scale is then set so that its largest element becomes the type's largest.
Status pack_weight(const PlainWeight<const void>& source, const PackedWeight& packed,
                   Stream stream = nullptr);

// The way back: to packed's own type the bare elements, and to any other of fp16, bf16 and fp32
// each element times its scale.
Status unpack_weight(const PackedWeight& packed, const PlainWeight<void>& destination,
                     Stream stream = nullptr);

// The same bits as those two, from and to the host's memory. They need no device.
Status pack_weight_on_host(const PlainWeight<const void>& source, const PackedWeight& packed);
Status unpack_weight_on_host(const PackedWeight& packed, const PlainWeight<void>& destination);

}  // namespace kiln
