#include "sweep/draw_serving.hpp"

#include <algorithm>
#include <vector>

#include "support/switches.hpp"

namespace kiln::test {
namespace {

// Makes a change, unless the case would then have a flaw.
template <class Case, class Change>
void attempt(Case& c, const Change& change) {
  Case changed = c;
  change(changed);
  if (flaw_of(changed).empty()) c = changed;
}

DataType draw_8_bit_type(Random& random) {
  using enum DataType;
  return random.pick({kE4m3, kE4m3, kE5m2, kE4m3Fnuz, kE4m3Fnuz, kE5m2Fnuz});
}

Factors draw_descale(Random& random) {
  return {random.pick({Per::kNone, Per::kTensor, Per::kHead, Per::kSequence}),
          random.pick({1.F, 1.F, 0.01F, -0.3F})};
}

// Gaps of `unit` elements keep whole vectors whole.
Layout draw_layout(Random& random, int unit) {
  using enum Order;
  Layout layout{.order = random.pick({kBhsd, kBshd, kBshd, kSbhd, kHbsd})};
  for (Axis* axis : {&layout.batch, &layout.head, &layout.row}) {
    if (random.one_in(4)) axis->gap = random.pick({1, 2, 3}) * unit;
  }
  if (unit == 1) layout.offset = random.between(0, 7);
  return layout;
}

Layout draw_any_layout(Random& random) { return draw_layout(random, random.one_in(4) ? 1 : 16); }

template <class Case>
void draw_cache(Random& random, Case& c) {
  const auto now_and_then = [&](int rarity, const auto& change) {
    if (random.one_in(rarity)) attempt(c, [&](Case& next) { change(next.cache); });
  };
  if (!random.one_in(3)) {
    c.cache.page_size = random.pick({1, 3, 8, 16, 16, 48, 64, 128, 256, random.between(1, 200)});
  }
  now_and_then(2, [](CacheCase& cache) { cache.slots = true; });
  now_and_then(2, [&](CacheCase& cache) { cache.spare = random.between(1, 3); });
  now_and_then(4, [](CacheCase& cache) { cache.unknown_sizes = true; });
  now_and_then(2, [](CacheCase& cache) { cache.no_starts = true; });
  now_and_then(4, [&](CacheCase& cache) {
    cache.first_keys = {random.pick({0, 1, 16, 67}), random.between(0, 140)};
    cache.from_row_zero = random.one_in(2);
  });
  now_and_then(3, [&](CacheCase& cache) { cache.appended = random.pick({1, 1, 4, 20}); });
}

// A few queries in many heads.
void draw_decode_step(Random& random, AttentionCase& c) {
  const int longest = std::ranges::max(c.queries.lengths);
  const int most = std::min(random.pick({1, 1, 2, 4, 9}), longest);
  for (int& length : c.queries.lengths) length = length == longest ? most : length % (most + 1);
  c.queries.padding = std::min(c.queries.padding, 1);
  c.queries.slack = std::min(c.queries.slack, 1);
  c.head_ratio = random.pick({1, 2, 4, 7, 8, 16, 33});
  c.skip_up_to = std::min(c.skip_up_to, 1);
}

void draw_splits(Random& random, AttentionCase& c) {
  c.num_splits = random.one_in(16) ? kMaxSplits : random.pick({1, 2, 2, 3, 5, 9});
  c.partials = random.one_in(2);
  c.partials_layout = c.partials ? draw_any_layout(random) : Layout{};
  c.workspace |= !c.partials;
}

void make_latent(AttentionCase& c) {
  c.latent = true;
  c.v = {};
  c.v_layout = kiln::Layout::kRowMajor;
  c.k.values = {};  // They are V's too, and so must be tame.
  c.head_dim_v = std::min(c.head_dim_v, c.head_dim_qk);
}

bool suits(const AttentionCase& c, const ForwardConfig& config) {
  const bool walks = config.general && config.head_dim_qk == kMaxHeadDim;
  return config.dtype == c.dtype && config.kv_dtype == c.cache_type() &&
         (walks || c.head_dim_qk <= config.head_dim_qk) && c.head_dim_v <= config.head_dim_v &&
         (c.latent || !config.latent) && std::ranges::all_of(switches(), [&](const Switch& each) {
           return each.agrees(config, c);
         });
}

// With no aim, some instance of the current target must take the case, whatever its alignment.
bool can_run(const AttentionCase& c, const ForwardInstance* aim) {
  if (aim != nullptr) return suits(c, aim->config);
  const Family family = family_of(current_device().target);
  return std::ranges::any_of(attention_forward_instances(), [&](const ForwardInstance& each) {
    const ForwardConfig& config = each.config;
    return config.family == family && (config.general || config.decode) && suits(c, config);
  });
}

}  // namespace

void draw_serving(Random& random, const ForwardInstance* aim, AttentionCase& c) {
  const bool decodes = aim != nullptr && aim->config.decode;
  const bool serves = decodes || c.cache.page_size > 0 || c.num_splits > 0 || c.kv_dtype;
  if (!serves && random.one_in(2)) return;
  if (c.latent) make_latent(c);
  const auto now_and_then = [&](int rarity, const auto& change) {
    if (!random.one_in(rarity)) return;
    AttentionCase next = c;
    attempt(next, change);
    if (can_run(next, aim)) c = next;
  };
  now_and_then(decodes ? 1 : 2, [&](AttentionCase& next) { draw_decode_step(random, next); });
  now_and_then(1, [&](AttentionCase& next) { draw_cache(random, next); });
  now_and_then(2, [&](AttentionCase& next) { draw_splits(random, next); });
  now_and_then(4, [](AttentionCase& next) { next.batch_invariant = true; });
  now_and_then(4, [&](AttentionCase& next) { next.kv_dtype = draw_8_bit_type(random); });
  now_and_then(8, make_latent);
  now_and_then(2, [](AttentionCase& next) {
    if (!next.latent) return;
    next.head_dim_qk = kMaxLatentHeadDim;
    next.head_dim_v = kMaxHeadDim;
  });
  if (c.cache_type() == c.dtype) return;
  c.k_descale = draw_descale(random);
  c.v_descale = draw_descale(random);
}

void tame_merged_scores(AttentionCase& c) {
  constexpr int kMostDecodedQueries = 32;
  const bool decodes = std::ranges::min(c.queries.lengths) <= kMostDecodedQueries;
  if (c.num_splits <= 1 && !(c.workspace && decodes)) return;
  for (Values* values : {&c.q.values, &c.k.values}) {
    const float most = values->distribution == Distribution::kRamp ? 1e-3F : 1;
    values->magnitude = std::clamp(values->magnitude, -most, most);
    if (c.dtype == DataType::kFp32 && c.num_splits > 1) *values = {};
  }
  c.bias.finite_holes = false;
}

AppendCase AppendOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  using enum DataType;
  const auto head_dim = [&] { return random.pick({32, 64, 128, 192, random.between(1, 200)}); };
  const auto rows = [&] {
    return random.pick({0, 1, 1, 3, random.between(1, max_length / 8 + 1)});
  };
  AppendCase c{.dtype = random.pick({kFp16, kFp16, kBf16, kBf16, kFp32, draw_8_bit_type(random)}),
               .batch = random.one_in(64) ? 0 : random.pick({1, 2, 3, 5}),
               .num_heads_kv = random.pick({1, 2, 3, 9}),
               .head_ratio = random.pick({1, 2, 3}),
               .head_dim_qk = head_dim(),
               .head_dim_v = head_dim(),
               .query_length = rows(),
               .new_length = rows(),
               .lengths = {random.between(0, max_length), random.pick({0, 15, 16}), rows()},
               .shortfall = random.one_in(4) ? random.pick({1, rows(), max_length}) : 0,
               .counts_overflows = random.one_in(2),
               .pairs = random.pick({Rotary::Pairs::kInterleaved, Rotary::Pairs::kHalves}),
               .still_queries = random.one_in(3),
               .in_place = random.one_in(2),
               .seed = static_cast<std::uint64_t>(random.between(0, 9999))};
  draw_cache(random, c);
  for (Layout* layout : {&c.q.layout, &c.k_new.layout, &c.v_new.layout, &c.rotated_q, &c.k, &c.v}) {
    *layout = draw_any_layout(random);
  }
  for (Input* input : {&c.q, &c.k_new, &c.v_new}) {
    if (random.one_in(4)) input->values = {Distribution::kOutliers, random.pick({1e-3F, 100.F})};
    if (!random.one_in(8)) continue;
    random.pick({&input->layout.batch, &input->layout.head, &input->layout.row})->step =
        random.pick({Step::kBroadcast, Step::kBackward});
  }
  if (c.in_place) c.q.layout = {};
  if (random.one_in(4)) c.v_layout = kiln::Layout::kColumnMajor;
  if (c.v_layout == kiln::Layout::kRowMajor && random.one_in(8)) {
    c.latent = true;
    c.head_dim_qk = kMaxLatentHeadDim;
    c.v_new = {};
  }
  const int pairs = c.head_dim_qk / 2;
  if (bytes_of(c.dtype) > 1)
    c.rotary_dim = 2 * random.pick({0, pairs, pairs / 2, random.between(0, pairs)});
  if (bytes_of(c.dtype) == 2 && random.one_in(2)) {
    c.kv_dtype = draw_8_bit_type(random);
    c.k_descale = draw_descale(random);
    c.v_descale = draw_descale(random);
  }
  return c;
}

MergeCase MergeOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  using enum DataType;
  using enum LengthForm;
  MergeCase c{.dtype = random.pick({kFp16, kBf16, kFp32}),
              .mode = random.pick({Mode::kBatch, Mode::kGroup}),
              .batch = random.one_in(64) ? 0 : random.pick({1, 2, 5}),
              .num_heads = random.pick({1, 3}),
              .head_dim = random.pick({8, 64, 128, random.between(1, kMaxHeadDim)}),
              .queries = {.lengths = {random.between(0, max_length / 32 + 1)},
                          .form = random.pick({kImplied, kLengths, kCumulative})},
              .num_parts = random.pick({1, 2, 2, 3, 8, 9, random.between(1, 140)}),
              .parts = {draw_any_layout(random),
                        {random.pick({Distribution::kNormal, Distribution::kOutliers}),
                         random.pick({1.F, 100.F})}},
              .part_lse = {random.pick({Distribution::kNormal, Distribution::kConstant,
                                        Distribution::kRamp}),
                           random.pick({1.F, 1.F, 30.F, -1e4F, 1e30F})},
              .empty_one_in = random.pick({0, 0, 1, 2, 5}),
              .o = draw_any_layout(random),
              .lse = !random.one_in(3),
              .seed = static_cast<std::uint64_t>(random.between(0, 9999))};
  if (random.one_in(2)) c.out_dtype = random.pick({kFp16, kBf16, kFp32});
  attempt(c, [&](MergeCase& next) { next.queries.lengths.push_back(random.between(0, 3)); });
  attempt(c, [&](MergeCase& next) { next.queries.padding = random.between(0, 2); });
  attempt(c, [&](MergeCase& next) { next.queries.first_row = random.between(0, 2); });
  attempt(c, [&](MergeCase& next) { next.queries.slack = random.between(0, 2); });
  return c;
}

}  // namespace kiln::test
