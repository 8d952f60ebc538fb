// One backward attention call as plain data, in the manner of an AttentionCase.
#pragma once

#include <string>

#include "kiln/attention_backward_instances.hpp"
#include "support/attention_case.hpp"

namespace kiln::test {

// Where dQ is summed: in the workspace, or in the caller's floats, of one copy or of several.
enum class Sums { kWorkspace, kCallers, kSplit };

inline Names<Sums> names_of(Sums /*tag*/) {
  using enum Sums;
  return {{kWorkspace, "workspace"}, {kCallers, "callers"}, {kSplit, "split"}};
}

struct BackwardCase {
  static constexpr const char* kOperation = "backward";

  AttentionCase forward{};  // It gets its LSE, and no workspace, whatever it says.
  Input d_o{};
  Layout dq{};
  Layout dk{};
  Layout dv{};
  bool dbias = false;
  Layout dbias_layout{};
  bool dsink = false;
  bool deterministic = false;
  int spare_rows = 0;  // Group mode: after the last sequence, on both sides.
  bool zero_padding = true;
  bool per_query_head = false;
  bool delta = false;
  Sums sums = Sums::kWorkspace;
  Layout sums_layout{};
  bool strict = false;  // Judge by Rule::kThreeTimes, and not by the wider rule.

  void for_each_field(auto&& visit) {
    forward.for_each_field(visit);
    visit_nested("d_o", d_o, visit);
    visit_nested("dq", dq, visit);
    visit_nested("dk", dk, visit);
    visit_nested("dv", dv, visit);
    visit("dbias", dbias);
    visit_nested("dbias", dbias_layout, visit);
    visit("dsink", dsink);
    visit("deterministic", deterministic);
    visit("spare_rows", spare_rows);
    visit("zero_padding", zero_padding);
    visit("per_query_head", per_query_head);
    visit("delta", delta);
    visit("sums", sums);
    visit_nested("sums", sums_layout, visit);
    visit("strict", strict);
  }
};

std::string flaw_of(const BackwardCase& c);

// A forward instance that takes the same calls.
ForwardConfig forward_config_of(const BackwardConfig& config);

// As for a forward instance.
BackwardCase suited(BackwardCase c, const BackwardConfig& config);

}  // namespace kiln::test
