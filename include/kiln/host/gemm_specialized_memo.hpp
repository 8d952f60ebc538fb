// Remembers SpecializedPlanner's answers. Working them out for all instances takes longer than a
// launch, and a model asks the same few questions again and again.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/host/gemm_specialized_cost.hpp"

namespace kiln::host {

// All that the planner reads.
inline auto plan_question(const GemmConfig& config, const GemmCall& call) {
  const auto numbers = [](auto... fields) { return std::array{static_cast<int>(fields)...}; };
  const GemmParams& params = call.params;
  const RoutedRows& routed = params.routed;
  return numbers(config.a_dtype, config.w_dtype, config.mx, config.routed, config.block_m,
                 config.block_n, config.block_k, config.stages, config.blocks_per_cu, config.speed,
                 params.m, params.weight.n, params.weight.k, params.weight.groups,
                 params.groups.grouping, routed.stage, routed.tokens, routed.top_k,
                 routed.sorted.block, routed.a_is_sorted, call.split_k, call.schedule,
                 call.device.compute_units);
}

// Each thread has its own table, in which a question replaces the last one of its slot.
inline GemmPlan specialized_plan(const GemmConfig& config, const GemmCall& call) {
  constexpr int kSlotBits = 9;
  const auto question = plan_question(config, call);
  struct Slot {
    decltype(plan_question(config, call)) question{};  // No real one is all zeros.
    GemmPlan plan;
  };
  thread_local std::array<Slot, 1 << kSlotBits> slots;

  std::uint32_t hash = 0;
  for (const int number : question) hash = (hash + number) * 0x9e3779b1U;
  Slot& slot = slots[hash >> (32 - kSlotBits)];
  if (slot.question != question) slot = {question, SpecializedPlanner(config, call).best()};
  return slot.plan;
}

}  // namespace kiln::host
