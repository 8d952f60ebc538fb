// The host's copy of a backward call's tensors.
#pragma once

#include <vector>

#include "backward/options.hpp"
#include "common/attention_tensor.hpp"
#include "forward/tensors.hpp"

namespace kiln::example {

// As in ForwardTensors, padding and outputs are poison, and what is not called for is empty.
struct BackwardTensors {
  ForwardTensors forward;  // With O and the LSE filled in.
  AttentionTensor d_o;
  AttentionTensor d, dq, dk, dv;
  AttentionTensor dbias{};
  std::vector<float> d_sink_logits{};
};

// O and the LSE come from the reference, so the program needs no forward kernel.
BackwardTensors make_tensors(const BackwardOptions& options, Random& random);

}  // namespace kiln::example
