// The routes of a mixture of experts, as a router might give them.
#pragma once

#include <vector>

#include "programs/problem.hpp"

namespace kiln::example {

// [tokens, top_k]
struct Routing {
  int tokens;
  int top_k;
  int num_experts;
  std::vector<int> experts{};
  std::vector<float> weights{};

  int count() const { return tokens * top_k; }
};

// -experts, -TopK and -NumTokens. It has no routes yet.
Routing read_routing(const CommandLine& line);

// Each token takes the experts with its largest logits, and weighs them by a softmax. Some experts
// are more popular than others.
void draw_routes(Routing& routing, Random& random);

SortedRoutes<int, float> sort_on_device(const Routing& routing, int block, DevicePool& pool);

}  // namespace kiln::example
