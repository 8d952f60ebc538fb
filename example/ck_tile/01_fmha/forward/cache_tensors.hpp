// The host's copy of a cache, and of what is appended to it.
#pragma once

#include <vector>

#include "common/attention_tensor.hpp"
#include "forward/options.hpp"

namespace kiln::example {

// Pages and slots are in a random order, with one to spare. All that holds no key is poison.
struct CacheTensors {
  std::vector<int> block_table{};  // [sequence, table_width]
  int table_width = 0;
  std::vector<int> slots{};
  AttentionTensor k{}, v{};  // Before the append.
  AttentionTensor q{};       // Before rotary.
  AttentionTensor k_new{}, v_new{};
  AttentionTensor cos{}, sin{};
  AttentionTensor expected_k{}, expected_v{};  // After the append, if there is one.
};

// Lays the dense tensors out as a cache. `q` and `k` are then rotated as the append will do it, so
// the three stay what attention must see.
CacheTensors make_cache(const ForwardOptions& options, AttentionTensor& q, AttentionTensor& k,
                        AttentionTensor& v, Random& random);

}  // namespace kiln::example
