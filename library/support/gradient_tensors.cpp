#include "support/gradient_tensors.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "kiln/reference/format.hpp"
#include "support/random.hpp"

namespace kiln::test {
namespace {

constexpr const char* kSums = "dQ's sums";
constexpr const char* kSinkGradients = "a sink logit's gradient";

// Calls visit(a batch entry, head, row) on padding too.
template <class Visit>
void for_each_stored_row(const Shape& shape, const Visit& visit) {
  const auto [entries, heads, rows] = shape.counts;
  for (int entry = 0; entry < entries; ++entry) {
    for (int head = 0; head < heads; ++head) {
      for (int row = 0; row < rows; ++row) visit(reference::Extent{entry, 0, 0}, head, row);
    }
  }
}

}  // namespace

GradientTensors::GradientTensors(const BackwardCase& c)
    : case_(c),
      queries_(c.forward.queries, c.forward.mode, c.forward.batch),
      keys_(c.forward.keys, c.forward.mode, c.forward.batch),
      d_o_(queries_.shape(c.forward.num_heads_q(), c.forward.head_dim_v,
                          Element::of(c.forward.dtype)),
           c.d_o.layout, Role::kInput) {
  const AttentionCase& f = c.forward;
  const int heads = f.num_heads_q();
  Random random(f.seed, 'd' * 131 + 'O');
  queries_.for_each_row(heads, [&](int, const reference::Extent& extent, int head, int row) {
    for (int channel = 0; channel < f.head_dim_v; ++channel) {
      reference::encode(f.dtype, draw_value(c.d_o.values, f.dtype, row, random),
                        d_o_.at(extent, head, row, channel));
    }
  });
  d_o_.buffer().upload();

  using enum Contents;
  const Element element = Element::of(f.dtype);
  const int key_heads = c.per_query_head ? heads : f.num_heads_kv;
  add("dQ", queries_, shape_of(queries_, heads, f.head_dim_qk, element), c.dq, kGradient);
  add("dK", keys_, shape_of(keys_, key_heads, f.head_dim_qk, element), c.dk, kGradient);
  add("dV", keys_, shape_of(keys_, key_heads, f.head_dim_v, element), c.dv, kGradient);
  if (c.dbias) {
    const int columns = keys_.sequences(Memory::kHost).max_length;
    add("dbias", queries_, shape_of(queries_, heads, columns, element), c.dbias_layout, kGradient,
        true);
  }
  if (c.dsink) add(kSinkGradients, queries_, {{1, 1, 1}, heads, {4}}, {.offset = 1}, kScratch);
  if (c.delta) add("delta", queries_, queries_.shape(heads, 1, {4}), f.lse_layout, kExtra);
  if (f.dropout.store) {
    add("a random byte", queries_, shape_of(queries_, heads, std::max(keys_.widest(), 1), {1}),
        f.dropout.layout, kExtra, true);
  }
  if (c.sums != Sums::kWorkspace) add_sums();
  reset_outputs();
}

Shape GradientTensors::shape_of(const SequenceTable& table, int heads, int channels,
                                Element element) const {
  Shape shape = table.shape(heads, channels, element);
  shape.counts[2] += case_.spare_rows;
  return shape;
}

void GradientTensors::add(const std::string& name, const SequenceTable& table, const Shape& shape,
                          const Layout& layout, Contents contents, bool spans_keys) {
  outputs_.try_emplace(name, table, shape, layout, contents, spans_keys);
}

// As many splits as flash-attention allocates. Each one's batch entries follow the last one's.
void GradientTensors::add_sums() {
  const AttentionCase& f = case_.forward;
  Shape shape = shape_of(queries_, f.num_heads_q(), f.head_dim_qk, {4});
  if (case_.sums == Sums::kSplit) {
    const int keys = f.head_dim_qk <= 128 ? 128 : 64;
    shape.counts[0] *= std::max((keys_.sequences(Memory::kHost).max_length + keys - 1) / keys, 1);
  }
  add(kSums, queries_, shape, case_.sums_layout, Contents::kScratch);
}

template <class T>
TensorView<T> GradientTensors::view(const std::string& name, Memory memory) const {
  if (!outputs_.contains(name)) return {};
  return outputs_.at(name).tensor.rows<T>(memory, case_.forward.mode == Mode::kGroup);
}

AttentionBackwardArgs GradientTensors::args_in(Memory memory, const AttentionArgs& forward) const {
  const bool group = case_.forward.mode == Mode::kGroup;
  const auto delta = view<float>("delta", memory);
  AttentionBackwardArgs args{.forward = forward,
                             .d_o = d_o_.rows<const void>(memory, group),
                             .dq = view<void>("dQ", memory),
                             .dk = view<void>("dK", memory),
                             .dv = view<void>("dV", memory),
                             .dbias = view<void>("dbias", memory),
                             .d_sink_logits = view<float>(kSinkGradients, memory).data,
                             .deterministic = case_.deterministic,
                             .zero_padding = case_.zero_padding,
                             .gradients_per_query_head = case_.per_query_head,
                             .delta = {delta.data, delta.batch_stride, delta.head_stride},
                             .dq_accumulator = {view<float>(kSums, memory)}};
  args.forward.dropout.random_bytes = view<std::uint8_t>("a random byte", memory);
  if (group) {
    args.total_queries = outputs_.at("dQ").shape.counts[2];
    args.total_keys = outputs_.at("dK").shape.counts[2];
  }
  if (case_.sums == Sums::kSplit) {
    args.dq_accumulator.split_stride =
        outputs_.at("dQ").shape.counts[0] * outputs_.at(kSums).tensor.view(memory).batch_stride;
  }
  return args;
}

void GradientTensors::download_outputs() {
  for (Output& output : std::views::values(outputs_)) output.tensor.buffer().download();
}

void GradientTensors::reset_outputs() {
  for (Output& output : std::views::values(outputs_)) output.tensor.buffer().poison();
  if (!outputs_.contains(kSums)) return;
  Output& sums = outputs_.at(kSums);
  for_each_stored_row(sums.shape, [&](const reference::Extent& entry, int head, int row) {
    std::memset(sums.tensor.at(entry, head, row), 0, sums.shape.channels * sizeof(float));
  });
  sums.tensor.buffer().upload();
}

bool GradientTensors::outputs_untouched() const {
  return std::ranges::all_of(std::views::values(outputs_), [](const Output& output) {
    return output.tensor.buffer().device_matches_host();
  });
}

bool GradientTensors::is_skipped(int sequence) const {
  const int skip_up_to = case_.forward.skip_up_to;
  return skip_up_to > 0 && queries_.extent(sequence).length <= skip_up_to;
}

int GradientTensors::own_channels(const Output& output, int sequence) const {
  return output.spans_keys ? keys_.extent(sequence).length : output.shape.channels;
}

std::vector<std::byte> GradientTensors::bits() const {
  std::vector<std::byte> bits;
  const auto append = [&](const Output& output, const std::byte* row, int channels) {
    bits.insert(bits.end(), row, row + channels * output.shape.element.bytes);
  };
  for (const Output& output : std::views::values(outputs_)) {
    if (output.contents != Contents::kGradient) continue;
    output.table.for_each_row(output.tensor.heads(), [&](int b, auto& extent, int head, int row) {
      append(output, output.tensor.at(extent, head, row), own_channels(output, b));
    });
  }
  if (case_.dsink) {
    const Output& sinks = outputs_.at(kSinkGradients);
    append(sinks, sinks.tensor.at({}, 0, 0), sinks.shape.channels);
  }
  return bits;
}

// Zeroes, in the mirror, all that is not padding. Whatever is then not zero was left unwritten.
std::string GradientTensors::unzeroed_padding(Output& output) const {
  const int bytes = output.shape.element.bytes;
  const int channels = output.shape.channels;
  const auto is = [](int value) {
    return [=](std::byte byte) { return byte == std::byte(value); };
  };
  std::string fault;
  output.table.for_each_row(output.tensor.heads(), [&](int b, auto& extent, int head, int row) {
    std::byte* first = output.tensor.at(extent, head, row);
    if (is_skipped(b) && !std::all_of(first, first + own_channels(output, b) * bytes,
                                      is(output.shape.element.poison_byte))) {
      fault = " was written in skipped sequence " + std::to_string(b);
    }
    std::memset(first, 0, (is_skipped(b) ? channels : own_channels(output, b)) * bytes);
  });
  for_each_stored_row(output.shape, [&](const reference::Extent& entry, int head, int row) {
    const std::byte* first = output.tensor.at(entry, head, row);
    if (!fault.empty() || std::all_of(first, first + channels * bytes, is(0))) return;
    fault = " has padding that is not zero, in batch entry " + std::to_string(entry.batch) +
            ", head " + std::to_string(head) + ", row " + std::to_string(row);
  });
  return fault;
}

// Poisons, in the mirrors, all that the call may write. Whatever is then not poison, it may not.
std::string GradientTensors::stray_write() {
  for (auto& [name, output] : outputs_) {
    Tensor& tensor = output.tensor;
    const bool zeroed = output.contents == Contents::kGradient && case_.zero_padding;
    if (const std::string fault = zeroed ? unzeroed_padding(output) : ""; !fault.empty()) {
      return name + fault;
    }
    if (zeroed || output.contents == Contents::kScratch) {
      for_each_stored_row(output.shape, [&](const reference::Extent& entry, int head, int row) {
        tensor.poison_row(entry, head, row, tensor.channels());
      });
    }
    const auto poison_row = [&](int b, const reference::Extent& extent, int head, int row) {
      if (!is_skipped(b)) tensor.poison_row(extent, head, row, own_channels(output, b));
    };
    if (output.contents != Contents::kScratch)
      output.table.for_each_row(tensor.heads(), poison_row);
    if (const auto element = tensor.first_written()) {
      return name + " was written outside its rows, at element " + std::to_string(*element);
    }
  }
  return d_o_.buffer().device_matches_host() ? "" : "dO was overwritten";
}

}  // namespace kiln::test
