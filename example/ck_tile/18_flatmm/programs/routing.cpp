#include "programs/routing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <span>

namespace kiln::example {

namespace {

constexpr int kMostRoutes = 1 << 28;
constexpr int kMostExperts = 1 << 16;

}  // namespace

Routing read_routing(const CommandLine& line) {
  const int experts = line.integer("experts", 1, kMostExperts);
  const int top_k = line.integer("TopK", 1, std::min(experts, kMaxTopK));
  return {line.integer("NumTokens", 1, std::min(kMaxTokens, kMostRoutes / top_k)), top_k, experts};
}

void draw_routes(Routing& routing, Random& random) {
  const std::vector<float> popularity = draw_floats(routing.num_experts, {-1, 1}, random);
  std::normal_distribution<float> normal;
  std::vector<float> odds(routing.num_experts);
  std::vector<int> order(routing.num_experts);
  for (int token = 0; token < routing.tokens; ++token) {
    for (int e = 0; e < routing.num_experts; ++e)
      odds[e] = std::exp(popularity[e] + normal(random));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + routing.top_k, {},
                              [&](int e) { return -odds[e]; });
    const std::span chosen(order.data(), routing.top_k);
    float total = 0;
    for (const int e : chosen) total += odds[e];
    for (const int e : chosen) {
      routing.experts.push_back(e);
      routing.weights.push_back(odds[e] / total);
    }
  }
}

SortedRoutes<int, float> sort_on_device(const Routing& routing, int block, DevicePool& pool) {
  const auto capacity =
      static_cast<int>(sorted_capacity(routing.count(), routing.num_experts, block));
  const auto ints = [&](int count) { return pool.upload(std::vector<int>(count)); };
  MoeSortArgs args{
      .routes = {.tokens = routing.tokens,
                 .top_k = routing.top_k,
                 .experts = pool.upload(routing.experts),
                 .experts_stride = routing.top_k,
                 .weights = {DataType::kFp32, pool.upload(routing.weights), routing.top_k}},
      .num_experts = routing.num_experts,
      .sorted = {block, capacity, ints(capacity), ints(capacity / block), ints(1),
                 pool.upload(std::vector<float>(capacity))}};
  const std::size_t bytes = moe_sort_workspace_bytes(args);
  args.workspace = {pool.allocate(bytes), bytes};
  reference::throw_if_error(moe_sort(args));
  return args.sorted;
}

}  // namespace kiln::example
