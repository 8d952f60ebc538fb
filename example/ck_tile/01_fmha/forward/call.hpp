// The call itself: tensors to the device, fmha_fwd(), and outputs back.
#pragma once

#include <cstdint>

#include "fmha_fwd.hpp"
#include "forward/options.hpp"
#include "forward/tensors.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

class ForwardCall {
 public:
  ForwardCall(const ForwardOptions& options, const ForwardTensors& tensors);

  const fmha_fwd_args& args() const { return args_; }

  // Replaces the tensors' outputs, and a cache that was appended to. Work on a stream of the
  // caller's must have finished.
  void download(ForwardTensors& tensors) const;

 private:
  // The arrays that upstream's example passes: null where a side needs none.
  struct SideArrays {
    SideArrays(bool group_mode, const Side& side);

    reference::DeviceBuffer<int> starts;
    reference::DeviceBuffer<int> lengths;
    reference::DeviceBuffer<int> cumulative_lengths;
  };

  fmha_fwd_args make_args(const ForwardOptions& options, const ForwardTensors& tensors) const;

  reference::DeviceBuffer<std::uint8_t> q_, k_, v_, o_, lse_, random_bytes_, bias_;
  reference::DeviceBuffer<float> slopes_, sink_logits_, descale_;
  reference::DeviceBuffer<std::uint64_t> seed_and_offset_;
  SideArrays queries_, keys_;
  fmha_fwd_args args_;
};

}  // namespace kiln::example
