// The host's copy of a forward call's tensors.
#pragma once

#include <cstdint>

#include "common/attention_tensor.hpp"
#include "forward/options.hpp"
#include "kiln/types.hpp"

namespace kiln::example {

// The inputs' real rows are filled. Their padding, and all of the outputs, are poison.
struct ForwardTensors {
  DataType type;
  AttentionTensor<std::uint16_t> q;
  AttentionTensor<std::uint16_t> k;
  AttentionTensor<std::uint16_t> v;
  AttentionTensor<std::uint16_t> o;
  AttentionTensor<std::uint32_t> lse;
};

ForwardTensors make_tensors(const ForwardOptions& options, Random& random);

}  // namespace kiln::example
