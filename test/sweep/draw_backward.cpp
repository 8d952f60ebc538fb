// Draws valid backward calls: a forward call that has a gradient, and then backward's own options.
#include "sweep/draw_backward.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "sweep/draw_attention.hpp"

namespace kiln::test {
namespace {

bool has_forward(const BackwardConfig& backward) {
  return std::ranges::any_of(attention_forward_instances(), [&](const ForwardInstance& forward) {
    return forward.config.family == backward.family && forward.config.dtype == backward.dtype;
  });
}

// A gradient is a product of three inputs, and must stay within fp16's range.
void tame(Values& values) {
  const bool spread =
      values.distribution == Distribution::kRamp || values.distribution == Distribution::kOutliers;
  if (values.magnitude == 0) return;
  values.magnitude = std::copysign(
      std::clamp(std::abs(values.magnitude), 1e-3F, spread ? 0.02F : 4.F), values.magnitude);
}

// Only a general instance takes rows that are not whole vectors.
Layout draw_gradient_layout(Random& random, bool general) {
  using enum Order;
  Layout layout{.order = random.pick({kBhsd, kBshd, kBshd, kSbhd, kHbsd})};
  const bool awkward = general && random.one_in(8);
  for (Axis* axis : {&layout.batch, &layout.head, &layout.row}) {
    if (random.one_in(4)) axis->gap = random.pick({1, 3, 8}) * (awkward ? 1 : 8);
  }
  if (awkward) layout.offset = random.between(0, 7);
  return layout;
}

void draw_upstream_options(Random& random, bool general, BackwardCase& c) {
  c.per_query_head = !random.one_in(4);
  c.delta = !random.one_in(4);
  c.zero_padding = random.one_in(4);
  if (random.one_in(4)) return;
  c.sums = c.deterministic && !random.one_in(4) ? Sums::kSplit : Sums::kCallers;
  c.sums_layout = draw_gradient_layout(random, general);
}

}  // namespace

const BackwardInstance* BackwardOperation::aim(Random& random, Target target,
                                               const std::string& name) {
  std::vector<const BackwardInstance*> choices;
  for (const BackwardInstance& instance : attention_backward_instances()) {
    const BackwardConfig& config = instance.config;
    if (config.kernel == BackwardKernel::kMain && config.family == family_of(target) &&
        has_forward(config) && (name.empty() || name == instance.name)) {
      choices.push_back(&instance);
    }
  }
  return choices.empty() ? nullptr : choices[random.bits() % choices.size()];
}

BackwardCase BackwardOperation::draw(Random& random, int max_length, const BackwardInstance* aim) {
  if (aim == nullptr) return {.forward = {.batch = 0}};
  const bool general = aim->config.general;
  const ForwardInstance forward_aim{"", forward_config_of(aim->config), nullptr};
  BackwardCase c{.forward = AttentionOperation::draw(random, max_length, &forward_aim)};
  AttentionCase& forward = c.forward;
  forward.lse = true;
  forward.workspace = false;
  c.d_o.layout = draw_gradient_layout(random, general);
  if (random.one_in(8)) {
    Layout& layout = c.d_o.layout;
    random.pick({&layout.batch, &layout.head, general ? &layout.row : &layout.head})->step =
        Step::kBroadcast;
  }
  if (random.one_in(4)) {
    using enum Distribution;
    c.d_o.values = {random.pick({kNormal, kConstant, kPositive, kOutliers}),
                    random.pick({1.F, -4.F, 0.02F, 0.F})};
  }
  for (Input* input : {&forward.q, &forward.k, &forward.v, &c.d_o}) tame(input->values);
  for (Layout* layout : {&c.dq, &c.dk, &c.dv}) *layout = draw_gradient_layout(random, general);
  c.dbias = forward.bias.on && !random.one_in(4);
  if (c.dbias) c.dbias_layout = draw_gradient_layout(random, true);
  c.dsink = forward.sink_logits.per != Per::kNone && !random.one_in(4);
  c.deterministic = random.one_in(3);
  c.spare_rows = random.pick({0, 0, 1, 70});
  c.zero_padding = !random.one_in(4);
  if (random.one_in(3)) draw_upstream_options(random, general, c);
  if (c.sums == Sums::kSplit && forward.keys.slack >= kUnknownLength) forward.keys.slack = 0;
  c = suited(c, aim->config);
  return flaw_of(c).empty() ? c : draw(random, max_length, aim);
}

}  // namespace kiln::test
