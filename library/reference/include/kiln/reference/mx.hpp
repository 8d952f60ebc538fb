// The MX formats by their definitions, and where their codes and scales lie. Written apart from
// kiln/numeric and packed_layout.hpp. Every pointer is to host memory.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/gemm.hpp"

namespace kiln::reference {

using MxCodes = std::array<std::uint8_t, kMxBlock>;

double mx_scale_value(std::uint8_t scale);
// The scale of a block of this type, from its largest magnitude.
std::uint8_t mx_scale_for(DataType type, double largest, MxScaleRule rule);

// A block of a plain row, which starts at `row`.
MxCodes read_codes(DataType type, const void* row, int block);
void write_codes(DataType type, void* row, int block, const MxCodes& codes);

// A block of a packed weight.
MxCodes read_codes(const PackedWeight& weight, std::int64_t group, int row, int block);
void write_codes(const PackedWeight& weight, std::int64_t group, int row, int block,
                 const MxCodes& codes);

// The bytes of the tiles that hold the scales of a matrix.
std::int64_t mx_tile_bytes(MxScaleLayout layout, std::int64_t rows, int k);
// From weight.mx_scales, or from scales.mx_data.
std::int64_t mx_scale_offset(const PackedWeight& weight, std::int64_t group, int row, int block);
std::int64_t mx_scale_offset(const ActivationScales<const float>& scales, int k, std::int64_t row,
                             int block);

}  // namespace kiln::reference
