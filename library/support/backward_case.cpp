#include "support/backward_case.hpp"

#include <utility>

#include "support/rules.hpp"
#include "support/switches.hpp"

namespace kiln::test {

std::string flaw_of(const BackwardCase& c) {
  AttentionCase forward = c.forward;
  forward.lse = true;
  Rules rules{flaw_of(forward)};
  rules.require(bytes_of(forward.cache_type()) > 1, "dtype", "8 bits have no gradient");
  rules.require(print_record(forward.cache).empty() && !forward.latent && forward.num_splits == 0,
                "cache", "a cache has no gradient, and no splits");
  for (const auto& [name, layout] : {std::pair{"dq", &c.dq},
                                     {"dk", &c.dk},
                                     {"dv", &c.dv},
                                     {"dbias", &c.dbias_layout},
                                     {"sums", &c.sums_layout}}) {
    check_output(rules, name, *layout);
  }
  rules.require(!c.dbias || forward.bias.on, "dbias", "needs bias.on=on");
  rules.require(!c.dsink || forward.sink_logits.per != Per::kNone, "dsink", "needs sink_logits");
  rules.require(c.spare_rows == 0 || (c.spare_rows > 0 && forward.mode == Mode::kGroup),
                "spare_rows", "must not be negative, and needs mode=group");
  rules.require(forward.keys.slack < kUnknownLength || !(c.dbias || c.sums == Sums::kSplit),
                "keys.slack", "dbias and split sums take their sizes from it");
  return rules.flaw;
}

ForwardConfig forward_config_of(const BackwardConfig& config) {
  ForwardConfig forward{};
  forward.dtype = forward.kv_dtype = config.dtype;
  forward.head_dim_qk = config.head_dim_qk;
  forward.head_dim_v = config.head_dim_v;
  forward.general = config.general;
  forward.group_mode = config.group_mode;
  forward.mask = config.mask;
  forward.soft_cap = config.soft_cap;
  forward.bias = config.dbias == Feature::kOn ? Feature::kOn : config.bias;
  forward.alibi = config.alibi;
  forward.dropout = config.dropout;
  forward.lse = forward.skip = Feature::kDynamic;
  return forward;
}

BackwardCase suited(BackwardCase c, const BackwardConfig& config) {
  const auto agreeing = [](Feature feature, bool wanted) {
    return feature == Feature::kDynamic ? wanted : feature == Feature::kOn;
  };
  c.forward = suited(c.forward, forward_config_of(config));
  c.dbias = agreeing(config.dbias, c.dbias && c.forward.bias.on);
  c.deterministic = agreeing(config.deterministic, c.deterministic);
  c.forward.batch_invariant &= c.deterministic;
  if (c.dbias && c.forward.keys.slack >= kUnknownLength) c.forward.keys.slack = 0;
  if (c.forward.mode == Mode::kBatch) c.spare_rows = 0;
  return c;
}

}  // namespace kiln::test
