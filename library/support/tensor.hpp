// A [batch, head, row, channel] tensor of any layout, in a GuardedBuffer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kiln/attention.hpp"
#include "kiln/reference/attention.hpp"
#include "support/fields.hpp"
#include "support/guarded_buffer.hpp"

namespace kiln::test {

// From the outermost axis in: batch, head, sequence row, and the channels last.
enum class Order { kBhsd, kBshd, kSbhd, kHbsd };

inline Names<Order> names_of(Order /*tag*/) {
  using enum Order;
  return {{kBhsd, "bhsd"}, {kBshd, "bshd"}, {kSbhd, "sbhd"}, {kHbsd, "hbsd"}};
}

// The sign of a stride.
enum class Step { kForward = 1, kBroadcast = 0, kBackward = -1 };

inline Names<Step> names_of(Step /*tag*/) {
  using enum Step;
  return {{kForward, "forward"}, {kBroadcast, "broadcast"}, {kBackward, "backward"}};
}

struct Axis {
  std::int64_t gap = 0;  // Elements between neighbours. A negative gap makes them overlap.
  Step step = Step::kForward;

  void for_each_field(auto&& visit) {
    visit("gap", gap);
    visit("step", step);
  }
};

struct Layout {
  Order order = Order::kBhsd;
  int offset = 0;  // Elements from a 16-byte boundary to the first one.
  Axis batch{};
  Axis head{};
  Axis row{};

  void for_each_field(auto&& visit) {
    visit("order", order);
    visit("offset", offset);
    visit_nested("batch", batch, visit);
    visit_nested("head", head, visit);
    visit_nested("row", row, visit);
  }
};

struct Element {
  int bytes;
  int poison_byte = kPoisonByte;

  static Element of(DataType type) {
    const bool fnuz = type == DataType::kE4m3Fnuz || type == DataType::kE5m2Fnuz;
    return {bytes_of(type), fnuz ? 0x80 : kPoisonByte};
  }
};

struct Shape {
  std::array<std::int64_t, 3> counts;  // Batch, head, row.
  int channels;
  Element element;
  std::int64_t first_row = 0;  // Those before it are not used.
  bool transposed = false;     // Rows are contiguous, and the layout's row axis is the channels'.
};

enum class Memory { kHost, kDevice };

class Tensor {
 public:
  // Group mode must not use a batch stride, nor judge its alignment.
  static constexpr std::int64_t kUnusedStride = -123456789;

  Tensor(const Shape& shape, const Layout& layout, Role role);

  TensorView<void> view(Memory memory) const;

  template <class T>
  TensorView<T> rows(Memory memory, bool packed) const {
    const auto [data, batch_stride, head_stride, row_stride] = view(memory);
    return {static_cast<T*>(data), packed ? kUnusedStride : batch_stride, head_stride, row_stride};
  }

  // In the mirror.
  std::byte* at(const reference::Extent& extent, int head, int row, int channel = 0) const;
  void poison_row(const reference::Extent& extent, int head, int row, int channels);
  void poison_element(std::int64_t element);  // Counted from the view's data.

  int channels() const { return shape_.channels; }
  int rows() const { return static_cast<int>(shape_.counts[2]); }
  int heads() const { return static_cast<int>(shape_.counts[1]); }

  GuardedBuffer& buffer() { return buffer_; }
  const GuardedBuffer& buffer() const { return buffer_; }

  // The first element of the mirror that is not poison, counted from the view's data.
  std::optional<std::int64_t> first_written() const;

 private:
  Shape shape_;
  std::int64_t offset_bytes_;
  std::array<std::int64_t, 3> strides_;
  GuardedBuffer buffer_;
};

}  // namespace kiln::test
