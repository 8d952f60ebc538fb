// The definitions of the functions that pack, unpack and quantise on the device. Only the generated
// table of their kernels includes this.
#pragma once

#include <array>

#include "kiln/host/helper_dispatch.hpp"
#include "kiln/host/pack_validation.hpp"
#include "kiln/host/quantize_validation.hpp"
#include "kiln/kernel/gemm/packing.hpp"

// NOLINTBEGIN(misc-definitions-in-headers)
namespace kiln {
namespace host {

template <class Data>
Status run_packing(const char* call, GemmHelpers::Instance<Packing<Data>> GemmHelpers::* which,
                   const PlainWeight<Data>& plain, const PackedWeight& packed, Stream stream) {
  KILN_RETURN_IF_ERROR(validate(plain, packed));
  // Rows with no columns still have scales to set.
  if (is_empty(packed) && count_scales(packed) == 0) return {};
  const std::array<NamedPointer, 5> pointers{{{kPlainData<Data>, plain.data, 1, false},
                                              {kPlainScales<Data>, plain.mx_scales.data, 1, false},
                                              {"packed.data", packed.data, 1, false},
                                              {"packed.scales", packed.scales, 1, false},
                                              {"packed.mx_scales", packed.mx_scales, 1, false}}};
  return run_helper(call, which, Packing<Data>::of(plain, packed), pointers, stream);
}

}  // namespace host

Status pack_weight(const PlainWeight<const void>& source, const PackedWeight& packed,
                   Stream stream) {
  return host::run_packing("pack", &GemmHelpers::pack, source, packed, stream);
}

Status unpack_weight(const PackedWeight& packed, const PlainWeight<void>& destination,
                     Stream stream) {
  return host::run_packing("unpack", &GemmHelpers::unpack, destination, packed, stream);
}

Status quantize(const QuantizeArgs& args, Stream stream) {
  KILN_RETURN_IF_ERROR(host::validate(args));
  if (host::has_no_output(args)) return {};
  return host::run_helper("quantize", &GemmHelpers::quantize, args, host::pointers_of(args),
                          stream);
}

}  // namespace kiln
// NOLINTEND(misc-definitions-in-headers)
