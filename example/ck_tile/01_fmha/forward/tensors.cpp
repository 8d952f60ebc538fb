#include "forward/tensors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

constexpr float kDescaledRange = 3;  // As upstream: the type's largest value stands for this.

Side written_rows(const ForwardOptions& options) {
  Side side = options.shape.queries;
  for (int b = 0; b < options.shape.batch; ++b) {
    if (options.is_skipped(b)) side.lengths[b] = 0;
  }
  return side;
}

TensorShape scores_shape(const AttentionShape& shape, const Side& rows, int heads) {
  return {shape.group_mode, rows, heads, std::max(std::ranges::max(shape.keys.capacities), 1)};
}

// In group mode its rows are packed, so every sequence has its own at any rank.
AttentionTensor make_bias(const ForwardOptions& options, Random& random) {
  const AttentionShape& shape = options.shape;
  const int rank = options.bias.rank_info;
  const std::vector one_entry{shape.queries.capacities.front()};
  const Side rows = shape.group_mode || rank == 2 ? shape.queries : Side{one_entry, one_entry};
  const DataType type = options.types.bias();
  AttentionTensor bias(Element::of(type),
                       scores_shape(shape, rows, rank == 0 ? 1 : shape.num_heads_q));
  // A bias over the whole range would leave one key in each row.
  Filler filler(options.init == Init::kWholeRange ? Init::kNormal : options.init, type, random);
  fill(bias, filler);
  return bias;
}

// Press, Smith and Lewis (2021). Heads past a power of two take slopes between those of the others.
float alibi_slope(int head, int heads) {
  const int whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  const double step = head < whole ? head + 1 : head - whole + 0.5;
  return static_cast<float>(std::exp2(-8 * step / whole));
}

// Each sequence has the slopes in another order.
void add_slopes(const ForwardOptions& options, ForwardTensors& tensors) {
  const int heads = options.shape.num_heads_q;
  const bool shared = options.bias.rank_info == 0;
  tensors.slopes_stride = shared ? 0 : heads;
  for (int b = 0; b < (shared ? 1 : options.shape.batch); ++b) {
    for (int h = 0; h < heads; ++h) tensors.slopes.push_back(alibi_slope((h + b) % heads, heads));
  }
}

// Each weighs about as much as a whole row of small scores.
std::vector<float> draw_sink_logits(const AttentionShape& shape, Random& random) {
  const auto keys = static_cast<float>(std::ranges::max(shape.keys.lengths));
  std::normal_distribution<float> draw(std::log1p(keys));
  std::vector<float> logits(shape.num_heads_q);
  for (float& logit : logits) logit = draw(random);
  return logits;
}

}  // namespace

ForwardTensors make_tensors(const ForwardOptions& options, Random& random) {
  const AttentionShape& shape = options.shape;
  const bool group = shape.group_mode;
  const Element input = Element::of(options.types.input);
  const Layout layout = shape.input_layout;
  const Side written = written_rows(options);
  ForwardTensors tensors{
      .q = {input, {group, shape.queries, shape.num_heads_q, shape.head_dim_qk, layout}},
      .k = {input, {group, shape.keys, shape.num_heads_kv, shape.head_dim_qk, layout}},
      .v = {input,
            {group, shape.keys, shape.num_heads_kv, shape.head_dim_v, layout,
             !options.row_major_v}},
      .o = {Element::of(options.types.output),
            {group, written, shape.num_heads_q, shape.head_dim_v, shape.output_layout}},
      .lse = {Element::of(DataType::kFp32), {group, written, shape.num_heads_q, 1}},
  };
  Filler filler(options.init, options.types.input, random);
  for (AttentionTensor* tensor : {&tensors.q, &tensors.k, &tensors.v}) fill(*tensor, filler);

  if (options.stores_random_bytes()) {
    tensors.random_bytes = {Element{1}, scores_shape(shape, written, shape.num_heads_q)};
  }
  if (options.bias.type == bias_enum::elementwise_bias) tensors.bias = make_bias(options, random);
  if (options.bias.type == bias_enum::alibi) add_slopes(options, tensors);
  if (options.sink_logits) tensors.sink_logits = draw_sink_logits(shape, random);
  if (options.qscale.type == quant_scale_enum::pertensor) {
    tensors.descale = {kDescaledRange / reference::format_of(options.types.input).largest};
  }
  if (options.cache.is_used()) {
    tensors.cache = make_cache(options, tensors.q, tensors.k, tensors.v, random);
  }
  return tensors;
}

}  // namespace kiln::example
