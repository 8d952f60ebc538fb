// Weights in the order that the matrix instructions read. Link tile_flatmm_instances to pack them.
//
// A matrix of n rows and k columns is cut into stripes of 16 rows, and its rows into vectors of 16
// bytes. A stripe holds its rows' first vectors, then their second ones, and so on. Zeros fill the
// last stripe and the last vectors. This is Composable Kernel's and AITER's order too, and every
// target reads it, for any number of activations.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln {

// What one float scale of a matrix covers. The values are part of the C ABI.
enum class Scaling {
  kNone = 0,
  kPerRow = 1,    // A token of the activations, or an output channel of the weights.
  kPerBlock = 2,  // kScaleBlock columns of one token, or of kScaleBlock channels.
};
inline constexpr int kScaleBlock = 128;

// The values are part of the C ABI. All but the first are for weights that Composable Kernel has
// shuffled, and are slower.
enum class WeightLayout {
  kStripes16 = 1,
  kStripes32 = 2,             // Its 32×32 warp tiles.
  kStripes16Interleaved = 3,  // Its warp_tile 2, which reorders each 256 rows.
  kStripes16Narrow = 4,       // Its 8-bit weights on gfx12, in vectors of 8 bytes.
};
inline constexpr std::int32_t kWeightLayoutVersion = 1;

struct WeightFormat {
  DataType dtype{};                  // fp16, bf16 or an 8-bit type.
  Scaling scaling = Scaling::kNone;  // Only 8-bit types have scales.
};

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
};

// These two depend on no pointer. They are 0 for a format or a size that is not valid.
std::size_t packed_bytes(const PackedWeight& weight);
std::size_t scale_count(const PackedWeight& weight);

// [groups, n, k] elements in the usual order, with any strides, which count elements.
template <class Data>
struct PlainWeight {
  DataType dtype{};
  Data* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t group_stride = 0;
};

// Fills packed.data. If the source has packed's own type, its elements only move, and the scales
// are the caller's to fill. Otherwise it is fp16, bf16 or fp32, and is rounded to nearest even;
// each scale is then set so that its largest element becomes the type's largest.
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
