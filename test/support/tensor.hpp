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

struct Shape {
  std::array<std::int64_t, 3> counts;  // Batch, head, row.
  int channels;
  int element_bytes;
  std::int64_t first_row;  // Those before it are not used.
};

enum class Memory { kHost, kDevice };

class Tensor {
 public:
  Tensor(const Shape& shape, const Layout& layout, Role role);

  TensorView<void> view(Memory memory) const;

  // In the mirror.
  std::byte* row_at(const reference::Extent& extent, int head, int row) const;
  std::size_t row_bytes() const { return std::size_t{1} * shape_.channels * shape_.element_bytes; }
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
