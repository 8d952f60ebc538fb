#include "backward/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "forward/host_call.hpp"
#include "kiln/reference/attention.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

void assign(AttentionTensor& tensor, DataType type, const std::vector<double>& values) {
  auto value = values.begin();
  tensor.for_each_element([&](const Place&, std::uint8_t* element) {
    reference::encode(type, static_cast<float>(*value++), element);
  });
}

void add_forward_outputs(const ForwardOptions& options, ForwardTensors& tensors, Filler& filler) {
  if (options.run.checker) {
    const HostCall call(options, tensors);
    const auto result = reference::attention_forward(call.args, *options.run.checker);
    assign(tensors.o, options.types.output, result.o);
    assign(tensors.lse, DataType::kFp32, result.lse);
    return;
  }
  // A call that is only timed may be too large for the reference, and needs only likely values.
  fill(tensors.o, filler);
  tensors.lse.for_each_element([&](const Place& at, std::uint8_t* element) {
    const auto keys = static_cast<float>(options.shape.keys.lengths[at.sequence]);
    reference::encode(DataType::kFp32, std::log1p(keys), element);
  });
}

}  // namespace

BackwardTensors make_tensors(const BackwardOptions& options, Random& random) {
  const AttentionShape& shape = options.forward.shape;
  const bool group = shape.group_mode;
  const Element element = Element::of(options.forward.types.input);
  const auto gradient = [&](const Side& side, int columns) {
    return AttentionTensor(element, {group, side, shape.num_heads_q, columns, shape.input_layout});
  };
  BackwardTensors tensors{
      .forward = make_tensors(options.forward, random),
      .d_o = {element,
              {group, shape.queries, shape.num_heads_q, shape.head_dim_v, shape.output_layout}},
      .d = {Element::of(DataType::kFp32), {group, shape.queries, shape.num_heads_q, 1}},
      .dq = gradient(shape.queries, shape.head_dim_qk),
      .dk = gradient(shape.keys, shape.head_dim_qk),
      .dv = gradient(shape.keys, shape.head_dim_v)};
  if (options.dbias) {
    tensors.dbias = gradient(shape.queries, std::max(std::ranges::max(shape.keys.capacities), 1));
  }
  tensors.d_sink_logits.resize(tensors.forward.sink_logits.size(),
                               std::numeric_limits<float>::quiet_NaN());
  Filler filler(options.forward.init, options.forward.types.input, random);
  fill(tensors.d_o, filler);
  add_forward_outputs(options.forward, tensors.forward, filler);
  return tensors;
}

}  // namespace kiln::example
