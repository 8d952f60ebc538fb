#include "support/attention_tensors.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "kiln/reference/format.hpp"
#include "support/random.hpp"

namespace kiln::test {
namespace {

bool is_hole(Holes holes, int row, int key, int keys, Random& random) {
  switch (holes) {
    case Holes::kNone: return false;
    case Holes::kRows: return row % 3 == 0;
    case Holes::kFirstKeys: return key < keys - 1 - row;
    case Holes::kLastKeys: return key > row;
    case Holes::kScattered: break;
  }
  return random.one_in(2);
}

}  // namespace

AttentionTensors::AttentionTensors(const AttentionCase& c, const Edit& edit)
    : TensorSet(c.batch, c.seed),
      case_(c),
      queries_(c.queries, c.mode, c.batch),
      keys_(c.keys, c.mode, c.batch, c.cache) {
  const int heads = c.num_heads_q();
  Shape v = keys_.shape(c.num_heads_kv, c.head_dim_v, Element::of(c.cache_type()));
  v.transposed = c.v_layout == kiln::Layout::kColumnMajor;
  add_rows("Q", queries_, queries_.shape(heads, c.head_dim_qk, Element::of(c.dtype)), c.q, c.dtype);
  add_rows("K", keys_, keys_.shape(c.num_heads_kv, c.head_dim_qk, v.element), c.k, c.cache_type());
  if (!c.latent) add_rows("V", keys_, v, c.v, c.cache_type());
  if (c.bias.on) add_bias();
  add_factors("Q's descale", c.q_descale, c.num_heads_kv);
  add_factors("K's descale", c.k_descale, c.num_heads_kv);
  add_factors("V's descale", c.v_descale, c.num_heads_kv);
  add_factors("a slope", c.alibi, heads);
  add_factors("a sink logit", c.sink_logits, heads);
  if (c.dropout.device_seed) add_word("the seed", c.dropout.seed);
  if (c.dropout.device_offset) add_word("the offset", c.dropout.offset);
  if (edit) {
    edit(view<void>("Q", Memory::kHost), view<void>("K", Memory::kHost),
         view<void>("V", Memory::kHost));
  }
  upload_inputs();

  const Element out = Element::of(c.out_dtype.value_or(c.dtype));
  add(Role::kOutput, "O", queries_.shape(heads, c.head_dim_v, out), c.o);
  if (c.lse) add(Role::kOutput, "LSE", queries_.shape(heads, 1, {4}), c.lse_layout);
  if (c.partials) add_partials();
  if (c.dropout.store) {
    add(Role::kOutput, "a random byte", queries_.shape(heads, std::max(keys_.widest(), 1), {1}),
        c.dropout.layout);
  }
}

// Each split's batch entries follow those of the one before.
void AttentionTensors::add_partials() {
  Shape shape = queries_.shape(case_.num_heads_q(), case_.head_dim_v, {4});
  shape.counts[0] *= case_.num_splits;
  add(Role::kOutput, "a part's O", shape, case_.partials_layout);
  shape.channels = 1;
  const bool heads_first = case_.partials_layout.order == Order::kHbsd;
  add(Role::kOutput, "a part's LSE", shape, {.order = heads_first ? Order::kHbsd : Order::kBhsd});
}

// A row is filled only as far as its own sequence has keys.
void AttentionTensors::add_bias() {
  const Bias& bias = case_.bias;
  const DataType type = bytes_of(case_.dtype) == 1 ? DataType::kFp32 : case_.dtype;
  const float hole = bias.finite_holes ? -reference::format_of(type).largest
                                       : -std::numeric_limits<float>::infinity();
  const Shape shape = queries_.shape(case_.num_heads_q(), keys_.widest(), Element::of(type));
  const Tensor& tensor = add(Role::kInput, "the bias", shape, bias.layout);
  Random random = random_for("the bias");
  const auto fill_row = [&](int sequence, const reference::Extent& extent, int head, int row) {
    const int keys = keys_.extent(sequence).length;
    for (int key = 0; key < keys; ++key) {
      const float value = draw_value(bias.values, type, key, random);
      reference::encode(type, is_hole(bias.holes, row, key, keys, random) ? hole : value,
                        tensor.at(extent, head, row, key));
    }
  };
  queries_.for_each_row(tensor.heads(), fill_row);
}

void AttentionTensors::add_word(const std::string& name, std::uint64_t value) {
  const Tensor& tensor = add(Role::kInput, name, {{1, 1, 1}, 1, {sizeof(value)}}, {.offset = 1});
  std::memcpy(tensor.view(Memory::kHost).data, &value, sizeof(value));
}

template <class T>
TensorView<T> AttentionTensors::rows(const std::string& name, Memory memory) const {
  TensorView<T> tensor = view<T>(name, memory);
  if (case_.mode == Mode::kGroup && tensor.data != nullptr)
    tensor.batch_stride = Tensor::kUnusedStride;
  return tensor;
}

TensorView<const void> AttentionTensors::cached(const std::string& name, Memory memory) const {
  const bool paged = case_.cache.page_size > 0;
  return paged ? view<const void>(name, memory) : rows<const void>(name, memory);
}

PartialStates AttentionTensors::partials(Memory memory) const {
  const std::int64_t entries = case_.mode == Mode::kGroup ? 1 : case_.batch;
  const auto lse = rows<float>("a part's LSE", memory);
  return {.o = rows<float>("a part's O", memory),
          .lse = {lse.data, lse.batch_stride, lse.head_stride},
          .o_split_stride = entries * view<float>("a part's O", memory).batch_stride,
          .lse_split_stride = entries * view<float>("a part's LSE", memory).batch_stride};
}

AttentionArgs AttentionTensors::args_in(Memory memory) const {
  const auto lse = rows<float>("LSE", memory);
  const auto slopes = view<const float>("a slope", memory);
  const DropoutCase& dropout = case_.dropout;
  return {.dtype = case_.dtype,
          .batch = case_.batch,
          .num_heads_q = case_.num_heads_q(),
          .num_heads_kv = case_.num_heads_kv,
          .head_dim_qk = case_.head_dim_qk,
          .head_dim_v = case_.head_dim_v,
          .queries = queries_.sequences(memory),
          .keys = keys_.sequences(memory),
          .q = rows<const void>("Q", memory),
          .k = cached("K", memory),
          .v = cached(case_.latent ? "K" : "V", memory),
          .o = rows<void>("O", memory),
          .lse = {lse.data, lse.batch_stride, lse.head_stride},
          .scale = case_.scale,
          .mask = case_.mask,
          .pipeline = case_.pipeline,
          .out_dtype = case_.out_dtype,
          .q_descale = descale("Q's descale", memory),
          .k_descale = descale("K's descale", memory),
          .v_descale = descale("V's descale", memory),
          .v_layout = case_.v_layout,
          .soft_cap = case_.soft_cap,
          .bias = rows<const void>("the bias", memory),
          .alibi = {slopes.data, slopes.batch_stride},
          .sink_logits = view<const float>("a sink logit", memory).data,
          // A value that is on the device has a wrong one beside it.
          .dropout = {.probability = dropout.probability,
                      .seed = dropout.device_seed ? ~dropout.seed : dropout.seed,
                      .offset = dropout.device_offset ? ~dropout.offset : dropout.offset,
                      .device_seed = view<const std::uint64_t>("the seed", memory).data,
                      .device_offset = view<const std::uint64_t>("the offset", memory).data,
                      .random_bytes = rows<std::uint8_t>("a random byte", memory)},
          .skip_up_to = case_.skip_up_to,
          .cache = keys_.cache(memory),
          .kv_dtype = case_.kv_dtype,
          .num_splits = case_.num_splits,
          .partials = partials(memory),
          .batch_invariant = case_.batch_invariant};
}

// Poisons, in the mirrors, all that the call may write. Whatever is then not poison, it may not.
std::string AttentionTensors::stray_write() {
  for (auto& [name, output] : outputs_) {
    const bool spans_keys = name == "a random byte";
    const int parts = name.starts_with("a part's") ? case_.num_splits : 1;
    const auto poison_row = [&](int sequence, reference::Extent extent, int head, int row) {
      for (int part = 0; part < parts && extent.length > case_.skip_up_to; ++part) {
        output.poison_row(extent, head, row,
                          spans_keys ? keys_.extent(sequence).length : output.channels());
        extent.batch += case_.mode == Mode::kGroup ? 1 : case_.batch;
      }
    };
    queries_.for_each_row(output.heads(), poison_row);
  }
  if (std::string stray = TensorSet::stray_write(); !stray.empty()) return stray;
  return queries_.intact() && keys_.intact() ? "" : "an array of indices was overwritten";
}

}  // namespace kiln::test
