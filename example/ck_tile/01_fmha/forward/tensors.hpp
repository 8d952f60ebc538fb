// The host's copy of a forward call's tensors.
#pragma once

#include <vector>

#include "common/attention_tensor.hpp"
#include "forward/cache_tensors.hpp"
#include "forward/options.hpp"

namespace kiln::example {

// The inputs' real rows are filled. Their padding, and all of the outputs, are poison. What the
// options do not call for is empty.
struct ForwardTensors {
  AttentionTensor q, k, v;  // As attention sees them: dense, and after any append.
  AttentionTensor o, lse;   // To them and the random bytes, a skipped sequence is padding.
  AttentionTensor random_bytes{};
  AttentionTensor bias{};
  std::vector<float> slopes{};  // [head], or [sequence, head]
  int slopes_stride = 0;
  std::vector<float> sink_logits{};
  std::vector<float> descale{};  // One value, for Q, K and V alike.
  CacheTensors cache{};          // If there is one, the device gets its Q, K and V.
};

ForwardTensors make_tensors(const ForwardOptions& options, Random& random);

}  // namespace kiln::example
