#include "sweep/draw_helpers.hpp"

#include <algorithm>

#include "sweep/draw_gemm.hpp"

namespace kiln::test {
namespace {

DataType draw_among(Random& random, std::span<const DataType> types) {
  return types[random.bits() % types.size()];
}

int round_up(int size, int unit) { return (size + unit - 1) / unit * unit; }

// A weight's side: not empty, and whole units.
int draw_side(Random& random, int most, int unit) {
  return round_up(std::max(draw_size(random, most), 1), unit);
}

// Activations come as many short rows, or as a few that are longer than a block holds at once.
struct RowsAndColumns {
  int m;
  int k;
};

RowsAndColumns draw_activations(Random& random, int max_length) {
  if (random.one_in(3)) return {random.between(1, 3), draw_size(random, 64 * max_length)};
  return {draw_size(random, (max_length + 3) / 4), draw_size(random, max_length)};
}

MxScaleRule draw_rule(Random& random) {
  return random.pick({MxScaleRule::kOcp, MxScaleRule::kRoundUp});
}

MxScaleLayout draw_tiles(Random& random) {
  return random.pick({MxScaleLayout::kTiles4, MxScaleLayout::kTiles8});
}

}  // namespace

PackCase PackOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  using enum WeightLayout;
  const bool bytes = !random.one_in(3);
  const DataType type =
      bytes ? draw_among(random, kByteTypes) : random.pick({DataType::kFp16, DataType::kBf16});
  const Scaling scaling = random.pick({Scaling::kNone, Scaling::kPerRow, Scaling::kPerBlock});
  const bool gates = random.one_in(4);
  return {.plain = random.one_in(4) ? type : draw_wide_type(random),
          .format = {type, bytes ? scaling : Scaling::kNone},
          .n = draw_side(random, max_length, gates ? 2 : 1),
          .k = draw_side(random, max_length, 1),
          .groups = random.pick({1, 1, 2, 3}),
          .layout = random.pick({kStripes16, kStripes32, kStripes16Interleaved,
                                 bytes ? kStripes16Narrow : kStripes16}),
          .transposed = random.one_in(3),
          .interleaved_gates = gates,
          .shift = random.pick({0, 0, 1, 4}),
          .gap = random.pick({0, 0, 1, 16}),
          .group_gap = random.pick({0, 0, 5, 32}),
          .seed = random.bits() % 1000};
}

MxPackCase MxPackOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  using enum WeightLayout;
  const DataType type = draw_among(random, kMxDataTypes);
  const WeightLayout layout = random.pick({kStripes16, kStripes16Paired, kStripes16GateUp});
  const bool moves = random.one_in(3);
  const bool gates = random.one_in(4);
  const int rows = layout == kStripes16GateUp ? 32 : 1;
  return {.plain = moves ? type : draw_wide_type(random),
          .shape = {.format = {type, Scaling::kMx},
                    .n = draw_side(random, max_length, std::max(rows, gates ? 2 : 1)),
                    .k = draw_side(random, max_length, kMxBlock),
                    .groups = random.pick({1, 1, 2, 3}),
                    .layout = layout,
                    .mx_scale_layout = draw_tiles(random)},
          .interleaved_gates = gates,
          .rule = moves ? MxScaleRule::kOcp : draw_rule(random),
          .transposed = random.one_in(3),
          .shift = random.pick({0, 0, 1, 4}),
          .gap = random.pick({0, 0, 3, 48}),
          .group_gap = random.pick({0, 0, 3, 48}),
          .seed = random.bits() % 1000};
}

QuantizeCase QuantizeOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  const auto [m, k] = draw_activations(random, max_length);
  const int backward = -2 * k - random.pick({0, 5});
  return {.m = m,
          .k = k,
          .source = draw_wide_type(random),
          .values = draw_among(random, kByteTypes),
          .scaling = random.pick({Scaling::kNone, Scaling::kPerRow, Scaling::kPerBlock}),
          .gap = random.pick({0, round_up(k, 16) - k, 3, backward}),
          .shift = random.pick({0, 0, 1, 4}),
          .transposed_scales = random.one_in(2),
          .seed = random.bits() % 1000};
}

MxQuantizeCase MxQuantizeOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  const auto [m, k] = draw_activations(random, max_length);
  return {.m = m,
          .k = round_up(k, kMxBlock),
          .source = draw_wide_type(random),
          .values = draw_among(random, kMxDataTypes),
          .rule = draw_rule(random),
          .tiles = random.one_in(3) ? std::nullopt : std::optional(draw_tiles(random)),
          .gap = random.pick({0, 0, 4, 64}),
          .shift = random.pick({0, 0, 1, 4}),
          .seed = random.bits() % 1000};
}

SortCase SortOperation::draw(Random& random, int max_length, std::nullptr_t /*aim*/) {
  const int experts = random.pick({1, 7, 8, 128, 256, 257, random.between(1, 1000)});
  return {.tokens = draw_size(random, random.pick({1, 8}) * max_length),
          .top_k = random.pick({1, 2, 3, 8, random.between(1, 20)}),
          .experts = experts,
          .block = random.pick({16, 32, 48, 128, 256}),
          .busy_experts = random.one_in(4) ? random.between(1, experts) : 0,
          .dropped_one_in = random.pick({0, 0, 1, 2, 6}),
          .wide_experts = random.one_in(2),
          .weights = draw_wide_type(random),
          .weighted = !random.one_in(4),
          .workspace = !random.one_in(3),
          .gap = random.pick({0, 0, 2}),
          .seed = random.bits() % 1000};
}

}  // namespace kiln::test
