#include "common/attention_tensor.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace kiln::example {

namespace {

ck_tile::index_t product(int a, int b) {
  if (std::int64_t{a} * b <= std::numeric_limits<ck_tile::index_t>::max()) return a * b;
  throw std::runtime_error("-h, -s, -s_k, -d or -d_v: their product overflows a 32-bit stride");
}

}  // namespace

std::string Place::describe() const {
  return "sequence " + std::to_string(sequence) + ", head " + std::to_string(head) + ", row " +
         std::to_string(row) + ", column " + std::to_string(column);
}

Element Element::of(DataType type) { return {bytes_of(type), poison_of(type)}; }

AttentionTensor::AttentionTensor(Element element, const TensorShape& shape)
    : element_(element), shape_(shape) {
  const std::vector<int>& capacities = shape.side.capacities;
  if (shape.group_mode) starts_ = running_totals(capacities);
  const int rows = shape.group_mode ? starts_.back() : capacities.front();
  const std::size_t entries = shape.group_mode ? 1 : capacities.size();
  const int inner = shape.column_major ? rows : shape.columns;
  const int head_size = product(rows, shape.columns);
  const int entry_size = product(head_size, shape.heads);
  const bool heads_outside = shape.layout == Layout::kBhsd;
  stride_ = heads_outside ? inner : product(shape.heads, inner);
  if (shape.heads > 1) head_stride_ = heads_outside ? head_size : inner;
  if (entries > 1) batch_stride_ = entry_size;
  // Never empty: in group mode fmha_fwd() cannot tell that a null K has no rows.
  bytes_.assign(std::max<std::size_t>(entries * entry_size, 1) * element.bytes, element.poison);
}

AttentionTensor AttentionTensor::like(bool group_mode, const Side& side) const {
  return {element_,
          {group_mode, side, shape_.heads, shape_.columns, shape_.layout, shape_.column_major}};
}

std::size_t AttentionTensor::written_padding() {
  const auto is_written = [&](const std::uint8_t* element) {
    return std::count(element, element + element_.bytes, element_.poison) < element_.bytes;
  };
  std::size_t count = 0;
  for (std::size_t i = 0; i < bytes_.size(); i += element_.bytes) {
    count += is_written(&bytes_[i]) ? 1 : 0;
  }
  for_each_element(
      [&](const Place&, const std::uint8_t* element) { count -= is_written(element) ? 1 : 0; });
  return count;
}

}  // namespace kiln::example
