#include "support/switches.hpp"

#include <algorithm>

namespace kiln::test {
namespace {

void set_mode(AttentionCase& c, bool group) {
  c.mode = group ? Mode::kGroup : Mode::kBatch;
  c.cache.no_starts &= group;
  if (group && c.cache.slots) c.cache = {};
  for (Side* side : {&c.queries, &c.keys}) {
    if (!group) side->first_row = side->slack = 0;
    if (side->lengths.size() > 1 && side->form == LengthForm::kImplied) {
      side->form = LengthForm::kLengths;
    }
  }
}

void set_lse(AttentionCase& c, bool on) {
  c.lse = on;
  c.lse_layout = {};
}

void set_pages(AttentionCase& c, bool on) { c.cache = {.page_size = on ? 16 : 0}; }

void set_splits(AttentionCase& c, bool on) {
  c.num_splits = on ? 3 : 0;
  c.workspace |= on;
  c.partials = false;
  c.partials_layout = {};
}

using Case = AttentionCase;
constexpr Switch kSwitches[] = {
    {&ForwardConfig::group_mode, [](const Case& c) { return c.mode == Mode::kGroup; }, set_mode},
    {&ForwardConfig::mask, [](const Case& c) { return c.mask.bounded(); },
     [](Case& c, bool on) { c.mask = {.right = on ? 0 : -1, .alignment = c.mask.alignment}; }},
    {&ForwardConfig::lse, [](const Case& c) { return c.lse; }, set_lse},
    {&ForwardConfig::soft_cap, [](const Case& c) { return c.soft_cap.cap != 0; },
     [](Case& c, bool on) { c.soft_cap.cap = on ? 2 : 0; }},
    {&ForwardConfig::bias, [](const Case& c) { return c.bias.on; },
     [](Case& c, bool on) { c.bias = {.on = on}; }},
    {&ForwardConfig::alibi, [](const Case& c) { return c.alibi.per != Per::kNone; },
     [](Case& c, bool on) { c.alibi = {on ? Per::kHead : Per::kNone, 0.02F}; }},
    {&ForwardConfig::dropout, [](const Case& c) { return c.dropout.probability != 0; },
     [](Case& c, bool on) { c.dropout = {.probability = on ? 0.2F : 0}; }},
    {&ForwardConfig::skip, [](const Case& c) { return c.skip_up_to != 0; },
     [](Case& c, bool on) { c.skip_up_to = on ? 1 : 0; }},
    {&ForwardConfig::paged, [](const Case& c) { return c.cache.page_size > 0; }, set_pages},
    {&ForwardConfig::split, [](const Case& c) { return c.num_splits > 1 || c.partials; },
     set_splits},
};

}  // namespace

std::span<const Switch> switches() { return kSwitches; }

AttentionCase suited(AttentionCase c, const ForwardConfig& config) {
  c.dtype = config.dtype;
  c.kv_dtype = config.kv_dtype == c.dtype ? std::nullopt : std::optional(config.kv_dtype);
  c.head_dim_qk = std::min(c.head_dim_qk, config.head_dim_qk);
  c.head_dim_v = std::min(c.head_dim_v, config.head_dim_v);
  c.latent |= config.latent;
  if (c.latent) c.head_dim_v = std::min(c.head_dim_v, c.head_dim_qk);
  for (const Switch& each : kSwitches) {
    if (!each.agrees(config, c)) each.set(c, !each.is_on(c));
  }
  return c;
}

}  // namespace kiln::test
