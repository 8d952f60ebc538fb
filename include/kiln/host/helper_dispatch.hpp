// Finds the kernels that go before and after a product.
#pragma once

#include <span>

#include "kiln/host/dispatch.hpp"
#include "kiln/host/find_device.hpp"
#include "kiln/host/trace.hpp"
#include "kiln/kernel/gemm/helper_params.hpp"

namespace kiln::host {

inline Status find_helpers(const Device& device, const GemmHelpers*& helpers) {
  helpers = first_for(device, gemm_helpers());
  return helpers != nullptr ? Status{} : lacks_target("GEMM kernels", device);
}

// All of a valid call that needs one of them, on the device that holds its memory.
template <class Params>
Status run_helper(const char* call, GemmHelpers::Instance<Params> GemmHelpers::* which,
                  const Params& params, std::span<const NamedPointer> pointers, Stream stream) {
  KILN_RETURN_IF_ERROR(environment().status);
  Device device;
  KILN_RETURN_IF_ERROR(find_device(pointers, device));
  KILN_RETURN_IF_ERROR(trace(call));
  const GemmHelpers* helpers = nullptr;
  KILN_RETURN_IF_ERROR(find_helpers(device, helpers));
  runtime::DeviceGuard guard;
  KILN_RETURN_IF_ERROR(guard.enter(device.index));
  return start(helpers->*which, params, device, stream);
}

}  // namespace kiln::host
