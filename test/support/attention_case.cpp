#include "support/attention_case.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::test {
namespace {

// Keeps the first rule that is broken.
struct Rules {
  std::string flaw;

  void require(bool holds, const std::string& field, const char* rule) {
    if (!holds && flaw.empty()) flaw = field + ": " + rule;
  }
};

void check_side(Rules& rules, const std::string& name, const Side& side, Mode mode) {
  rules.require(!side.lengths.empty(), name + ".lengths", "must not be empty");
  if (side.lengths.empty()) return;
  const auto [shortest, longest] = std::ranges::minmax(side.lengths);
  rules.require(shortest >= 0 && longest <= kMaxLength, name + ".lengths", "are out of range");
  rules.require(std::min({side.padding, side.first_row, side.slack}) >= 0, name,
                "padding, first_row and slack must not be negative");
  if (side.form == LengthForm::kImplied) {
    rules.require(side.padding == 0 && (mode == Mode::kGroup || shortest == longest),
                  name + ".form", "padding, and unequal lengths in batch mode, need an array");
  }
  rules.require(mode == Mode::kGroup || (side.first_row == 0 && side.slack == 0), name,
                "first_row and slack need mode=group");
}

void check_output(Rules& rules, const std::string& name, const Layout& layout) {
  for (const Axis& axis : {layout.batch, layout.head, layout.row}) {
    rules.require(axis.gap >= 0 && axis.step == Step::kForward, name,
                  "an output steps forward, and does not overlap");
  }
}

}  // namespace

std::string flaw_of(const AttentionCase& c) {
  Rules rules;
  rules.require(c.batch >= 0, "batch", "must not be negative");
  rules.require(c.num_heads_kv > 0, "num_heads_kv", "must be positive");
  rules.require(c.head_ratio > 0, "head_ratio", "must be positive");
  for (const auto& [name, size] :
       {std::pair{"head_dim_qk", c.head_dim_qk}, std::pair{"head_dim_v", c.head_dim_v}}) {
    rules.require(size > 0 && size <= kMaxHeadDim, name, "is out of range");
  }
  check_side(rules, "queries", c.queries, c.mode);
  check_side(rules, "keys", c.keys, c.mode);
  check_output(rules, "o", c.o);
  check_output(rules, "lse", c.lse_layout);
  const Order order = c.lse_layout.order;
  rules.require(c.lse_layout.row.gap == 0 && (order == Order::kBhsd || order == Order::kHbsd),
                "lse", "its rows are contiguous");
  rules.require(c.lse || print_record(c.lse_layout).empty(), "lse", "a layout needs lse=on");
  rules.require(std::isfinite(c.scale.value_or(1)), "scale", "must be finite");
  for (const auto& [name, input] : {std::pair{"q", &c.q}, {"k", &c.k}, {"v", &c.v}}) {
    rules.require(std::isfinite(input->values.magnitude), name, "its magnitude must be finite");
  }
  return rules.flaw;
}

}  // namespace kiln::test
