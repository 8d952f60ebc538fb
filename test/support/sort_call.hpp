// One call of moe_sort(), against the reference.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "kiln/moe.hpp"
#include "kiln/reference/gemm.hpp"
#include "support/exact_array.hpp"
#include "support/gemm_case.hpp"
#include "support/guarded_workspace.hpp"
#include "support/rules.hpp"

namespace kiln::test {

struct SortCase {
  static constexpr const char* kProgram = GemmCase::kProgram;
  static constexpr const char* kOperation = "sort";

  int tokens = 37;
  int top_k = 3;
  int experts = 8;
  int block = 16;
  int busy_experts = 0;  // If not 0, routes go to only so many, which lie far apart.
  int dropped_one_in = 6;
  bool wide_experts = false;
  DataType weights = DataType::kFp32;
  bool weighted = true;
  bool workspace = true;
  int gap = 0;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("tokens", tokens);
    visit("top_k", top_k);
    visit("experts", experts);
    visit("block", block);
    visit("busy_experts", busy_experts);
    visit("dropped_one_in", dropped_one_in);
    visit("wide_experts", wide_experts);
    visit("weights", weights);
    visit("weighted", weighted);
    visit("workspace", workspace);
    visit("gap", gap);
    visit("seed", seed);
  }
};

inline std::string flaw_of(const SortCase& c) {
  Rules rules;
  rules.require(c.tokens >= 0 && c.tokens <= kMaxTokens, "tokens", "must be from 0 to kMaxTokens");
  rules.require(c.top_k > 0 && c.top_k <= kMaxTopK, "top_k", "must be from 1 to kMaxTopK");
  rules.require(c.experts > 0, "experts", "must be positive");
  rules.require(c.block > 0 && c.block % 16 == 0, "block", "must be a positive multiple of 16");
  rules.require(c.busy_experts >= 0 && c.busy_experts <= c.experts, "busy_experts",
                "must be from 0 to experts");
  rules.require(c.dropped_one_in >= 0 && c.gap >= 0, "dropped_one_in, gap", "must not be negative");
  rules.require(is_one_of(c.weights, kWideTypes), "weights", "must be fp16, bf16 or fp32");
  return rules.flaw;
}

class SortCall {
 public:
  using Case = SortCase;

  explicit SortCall(const SortCase& c)
      : c_(checked(c)),
        capacity_(static_cast<int>(
            sorted_capacity(std::int64_t{c.tokens} * c.top_k, c.experts, c.block))),
        experts_(c.wide_experts ? 8 : 4, {{c.tokens, c.top_k + c.gap}, {c.top_k}}, Role::kInput),
        weights_(bytes_of(c.weights), {{c.tokens, c.top_k + c.gap}, {c.top_k}}, Role::kInput),
        rows_(4, {{capacity_}}, Role::kOutput),
        block_experts_(4, {{capacity_ / c.block}}, Role::kOutput),
        used_rows_(4, {{1}}, Role::kOutput),
        row_weights_(4, {{capacity_}}, Role::kOutput),
        workspace_(c.workspace ? moe_sort_workspace_bytes(shape()) : 0, c.seed) {
    Random random(c.seed);
    for (int token = 0; token < c.tokens; ++token) {
      for (int slot = 0; slot < c.top_k; ++slot) {
        const std::int64_t expert = draw_expert(random);
        std::memcpy(experts_.host(token, slot), &expert, c.wide_experts ? 8 : 4);
        reference::encode(c.weights, random.uniform(), weights_.host(token, slot));
      }
    }
    experts_.upload();
    weights_.upload();
    const auto sorted =
        reference::moe_sort(routes_in(experts_.host(), weights_.host()), c.experts, c.block);
    std::ranges::copy(sorted.rows, &rows_.at<std::int32_t>());
    std::ranges::copy(sorted.experts, &block_experts_.at<std::int32_t>());
    if (c.weighted) std::ranges::copy(sorted.weights, &row_weights_.at<float>());
    used_rows_.at<std::int32_t>() = static_cast<std::int32_t>(sorted.rows.size());
  }

  MoeSortArgs args() const {
    return {
        routes_in(experts_.device(), c_.weighted ? weights_.device() : nullptr),
        c_.experts,
        {c_.block, capacity_, rows_.device<std::int32_t>(), block_experts_.device<std::int32_t>(),
         used_rows_.device<std::int32_t>(), c_.weighted ? row_weights_.device<float>() : nullptr},
        workspace_.view()};
  }

  reference::Verdict run() { return judge(moe_sort(args())); }

  // Of a launch that was made some other way.
  reference::Verdict judge(const Status& launch) {
    const reference::Verdict verdict = judge_exact(launch, {{"sorted.used_rows", &used_rows_},
                                                            {"sorted.rows", &rows_},
                                                            {"sorted.experts", &block_experts_},
                                                            {"sorted.weights", &row_weights_}});
    return verdict.ok() ? reference::Verdict{.failure = workspace_.overrun()} : verdict;
  }

 private:
  MoeSortArgs shape() const { return {routes_in(nullptr, nullptr), c_.experts}; }

  Routes routes_in(const void* experts, const void* weights) const {
    const int stride = c_.top_k + c_.gap;
    return {c_.tokens, c_.top_k, experts, c_.wide_experts, stride, {c_.weights, weights, stride}};
  }

  std::int64_t draw_expert(Random& random) const {
    if (c_.dropped_one_in > 0 && random.one_in(c_.dropped_one_in)) {
      // Cut to 32 bits, the last would be an expert.
      return random.pick<std::int64_t>(
          {-1, INT32_MIN, c_.experts, c_.wide_experts ? std::int64_t{1} << 32 : INT32_MAX});
    }
    if (c_.busy_experts == 0) return random.between(0, c_.experts - 1);
    return c_.experts - 1 - random.between(0, c_.busy_experts - 1) * (c_.experts / c_.busy_experts);
  }

  SortCase c_;
  int capacity_;
  ExactArray experts_;
  ExactArray weights_;
  ExactArray rows_;
  ExactArray block_experts_;
  ExactArray used_rows_;
  ExactArray row_weights_;
  GuardedWorkspace workspace_;
};

}  // namespace kiln::test
