// The definitions of the functions on packed weights that need no device. Only one file of a
// program includes this: the generated table of the kernels around a GEMM.
#pragma once

#include <type_traits>

#include "kiln/host/pack_validation.hpp"
#include "kiln/kernel/gemm/mx_packing.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {
namespace host {

template <template <class> class Kind, class Data>
void move_pieces(const Kind<Data>& packing) {
  for (int group = 0; group < packing.packed.groups; ++group) {
    for (int row = 0; row < packing.rows(); ++row) {
      for (int column = 0; column < packing.columns(); column += packing.kPieceElements) {
        if constexpr (std::is_const_v<Data>) {
          packing.pack({group, row, column});
        } else {
          packing.unpack({group, row, column});
        }
      }
    }
  }
}

template <class Data>
void move_weight(const PlainWeight<Data>& plain, const PackedWeight& packed) {
  if (is_mx(packed)) {
    move_pieces(MxPacking<Data>::of(plain, packed));
  } else {
    move_pieces(Packing<Data>::of(plain, packed));
  }
}

}  // namespace host

std::size_t packed_bytes(const PackedWeight& weight) {
  return host::check_weight_shape("weight", weight).ok() ? host::count_packed_bytes(weight) : 0;
}

std::size_t scale_count(const PackedWeight& weight) {
  return host::check_weight_shape("weight", weight).ok() ? host::count_scales(weight) : 0;
}

Status pack_weight_on_host(const PlainWeight<const void>& source, const PackedWeight& packed) {
  KILN_RETURN_IF_ERROR(host::validate(source, packed));
  const auto packing = Packing<const void>::of(source, packed);
  const auto scales = static_cast<std::int64_t>(packing.uses_scales() ? scale_count(packed) : 0);
  for (std::int64_t scale = 0; scale < scales; ++scale) {
    packed.scales[scale] =
        scale_for(packing.largest_magnitude(packing.region(scale), 0, 1), packed.format.dtype);
  }
  host::move_weight(source, packed);
  return {};
}

Status unpack_weight_on_host(const PackedWeight& packed, const PlainWeight<void>& destination) {
  KILN_RETURN_IF_ERROR(host::validate(destination, packed));
  host::move_weight(destination, packed);
  return {};
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)
