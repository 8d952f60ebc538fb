// The call itself: tensors to the device, fmha_bwd()'s arguments, and gradients back.
#pragma once

#include <cstdint>

#include "backward/options.hpp"
#include "backward/tensors.hpp"
#include "fmha_bwd.hpp"
#include "forward/call.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

class BackwardCall {
 public:
  BackwardCall(const BackwardOptions& options, const BackwardTensors& tensors);

  const fmha_bwd_args& args() const { return args_; }

  // Each call that is to give dQ needs this first.
  void zero_dq_acc() { dq_acc_.fill_bytes(0); }

  void download(BackwardTensors& tensors) const;

 private:
  fmha_bwd_args make_args(const BackwardOptions& options, const BackwardTensors& tensors) const;

  ForwardCall forward_;
  reference::DeviceBuffer<std::uint8_t> d_o_, d_, dq_, dk_, dv_, dbias_;
  reference::DeviceBuffer<float> d_sink_logits_, dq_acc_;
  fmha_bwd_args args_;
};

}  // namespace kiln::example
