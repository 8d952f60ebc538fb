#include "support/tensor_set.hpp"

#include <algorithm>
#include <ranges>

#include "kiln/reference/format.hpp"

namespace kiln::test {

void TensorSet::download_outputs() {
  for (Tensor& output : std::views::values(outputs_)) output.buffer().download();
}

void TensorSet::poison_outputs() {
  for (Tensor& output : std::views::values(outputs_)) output.buffer().poison();
}

bool TensorSet::outputs_untouched() const {
  return std::ranges::all_of(
      outputs_, [](const auto& output) { return output.second.buffer().device_matches_host(); });
}

Random TensorSet::random_for(const std::string& name) const {
  std::uint64_t stream = 0;
  for (const char letter : name) stream = stream * 131 + letter;
  return Random(seed_, stream);
}

Tensor& TensorSet::add(Role role, const std::string& name, const Shape& shape,
                       const Layout& layout) {
  auto& tensors = role == Role::kInput ? inputs_ : outputs_;
  return tensors.try_emplace(name, shape, layout, role).first->second;
}

void TensorSet::add_rows(const std::string& name, const SequenceTable& table, const Shape& shape,
                         const Input& input, DataType type) {
  const Tensor& tensor = add(Role::kInput, name, shape, input.layout);
  Random random = random_for(name);
  table.for_each_row(tensor.heads(), [&](int sequence, auto&, int head, int row) {
    const reference::Extent place = table.row(sequence, row);
    for (int channel = 0; channel < shape.channels; ++channel) {
      reference::encode(type, draw_value(input.values, type, row, random),
                        tensor.at(place, head, 0, channel));
    }
  });
}

void TensorSet::add_factors(const std::string& name, const Factors& factors, int heads) {
  if (factors.per == Per::kNone) return;
  const auto step = [](bool varies) { return varies ? Step::kForward : Step::kBroadcast; };
  const Tensor& tensor = add(Role::kInput, name, {{batch_, heads, 1}, 1, {4}},
                             {.batch = {.gap = 1, .step = step(factors.per == Per::kSequence)},
                              .head = {.step = step(factors.per != Per::kTensor)}});
  Random random = random_for(name);
  for (int sequence = 0; sequence < batch_; ++sequence) {
    for (int head = 0; head < heads; ++head) {
      reference::encode(DataType::kFp32, factors.magnitude * (1 - random.uniform() / 2),
                        tensor.at({sequence, 0, 1}, head, 0));
    }
  }
}

void TensorSet::upload_inputs() {
  for (Tensor& input : std::views::values(inputs_)) input.buffer().upload();
}

Descale TensorSet::descale(const std::string& name, Memory memory) const {
  const auto factors = view<const float>(name, memory);
  return {factors.data, factors.batch_stride, factors.head_stride};
}

void TensorSet::poison(const std::string& name, const reference::ExpectedValues& values) {
  if (values.empty()) return;
  Tensor& output = outputs_.at(name);
  for (const reference::ExpectedValue& value : values) output.poison_element(value.element);
}

std::string TensorSet::stray_write() const {
  for (const auto& [name, output] : outputs_) {
    if (const auto element = output.first_written()) {
      return name + " was written outside its rows, at element " + std::to_string(*element);
    }
  }
  for (const auto& [name, input] : inputs_) {
    if (!input.buffer().device_matches_host()) return name + " was overwritten";
  }
  return "";
}

}  // namespace kiln::test
