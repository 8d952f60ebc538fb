// A host tensor over one side's sequences, which knows its real rows from its padding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ck_tile/core.hpp"
#include "common/attention_shape.hpp"
#include "harness/values.hpp"
#include "kiln/types.hpp"

namespace kiln::example {

struct Place {
  int sequence;
  int head;
  int row;
  int column;

  std::string describe() const;
};

struct Element {
  int bytes;
  std::uint8_t poison = 0xff;  // Each byte of an element that was never written.

  static Element of(DataType type);  // Its poison is a NaN.
};

struct TensorShape {
  bool group_mode;
  Side side;
  int heads;
  int columns;
  Layout layout = Layout::kBhsd;
  bool column_major = false;  // The layout's s and d change places.
};

class AttentionTensor {
 public:
  AttentionTensor() = default;  // An option's tensor when the option is off: no bytes, no strides.
  // Every element starts as poison.
  AttentionTensor(Element element, const TensorShape& shape);

  std::vector<std::uint8_t>& bytes() { return bytes_; }
  const std::vector<std::uint8_t>& bytes() const { return bytes_; }
  // Between rows, or between the columns of a column-major tensor.
  ck_tile::index_t stride() const { return stride_; }
  // An axis of size 1 has stride 0, and so broadcasts.
  ck_tile::index_t head_stride() const { return head_stride_; }
  ck_tile::index_t batch_stride() const { return batch_stride_; }

  // A tensor of poison with the same heads, columns and layout, over other rows.
  AttentionTensor like(bool group_mode, const Side& side) const;

  std::uint8_t* at(const Place& place) {
    const std::int64_t row_step = shape_.column_major ? 1 : stride_;
    const std::int64_t column_step = shape_.column_major ? stride_ : 1;
    const std::int64_t base = shape_.group_mode ? starts_[place.sequence] * row_step
                                                : std::int64_t{place.sequence} * batch_stride_;
    const std::int64_t index = base + std::int64_t{place.head} * head_stride_ +
                               place.row * row_step + place.column * column_step;
    return &bytes_[index * element_.bytes];
  }

  // Calls `visit(Place, std::uint8_t* element)` in the real rows: by sequence, head, row and
  // column.
  template <class Visit>
  void for_each_element(const Visit& visit) {
    for (int b = 0; b < std::ssize(shape_.side.lengths); ++b) {
      for (int h = 0; h < shape_.heads; ++h) {
        for (int i = 0; i < shape_.side.lengths[b]; ++i) {
          for (int c = 0; c < shape_.columns; ++c) visit(Place{b, h, i, c}, at({b, h, i, c}));
        }
      }
    }
  }

  // The elements of padding that are no longer poison.
  std::size_t written_padding();

 private:
  Element element_{1};
  TensorShape shape_{};
  std::vector<int> starts_;  // Empty in batch mode.
  ck_tile::index_t stride_ = 0;
  ck_tile::index_t head_stride_ = 0;
  ck_tile::index_t batch_stride_ = 0;
  std::vector<std::uint8_t> bytes_;
};

// Its real rows.
inline void fill(AttentionTensor& tensor, Filler& filler) {
  tensor.for_each_element([&](const Place&, std::uint8_t* element) { filler.fill(element); });
}

}  // namespace kiln::example
