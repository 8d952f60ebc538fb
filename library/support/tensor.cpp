#include "support/tensor.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

namespace kiln::test {
namespace {

enum AxisIndex { kBatch, kHead, kRow };

// Slices that are this many bytes apart get guard bands of their own, and nothing in between.
constexpr std::int64_t kFarBytes = 1 << 24;

std::array<AxisIndex, 3> innermost_first(Order order) {
  switch (order) {
    case Order::kBhsd: return {kRow, kHead, kBatch};
    case Order::kBshd: return {kHead, kRow, kBatch};
    case Order::kSbhd: return {kHead, kBatch, kRow};
    case Order::kHbsd: break;
  }
  return {kRow, kBatch, kHead};
}

Shape as_stored(const Shape& shape) {
  if (!shape.transposed) return shape;
  return {{shape.counts[kBatch], shape.counts[kHead], shape.channels},
          static_cast<int>(shape.counts[kRow]),
          shape.element};
}

std::array<std::int64_t, 3> strides_of(const Shape& shape, const Layout& layout) {
  const std::array axes{layout.batch, layout.head, layout.row};
  std::array<std::int64_t, 3> strides{};
  std::int64_t extent = shape.channels;
  for (const AxisIndex index : innermost_first(layout.order)) {
    strides[index] = (extent + axes[index].gap) * static_cast<int>(axes[index].step);
    const std::int64_t distance = std::abs(strides[index]);
    extent =
        std::max(extent, distance) + distance * std::max<std::int64_t>(shape.counts[index] - 1, 0);
  }
  return strides;
}

std::vector<ByteRange> slices(const Shape& shape, const std::array<std::int64_t, 3>& strides,
                              std::int64_t offset_bytes) {
  std::vector<ByteRange> ranges{
      {offset_bytes, offset_bytes + shape.channels * shape.element.bytes}};
  for (const AxisIndex index : {kBatch, kHead, kRow}) {
    const std::int64_t step = strides[index] * shape.element.bytes;
    const std::int64_t last = std::max<std::int64_t>(shape.counts[index] - 1, 0);
    std::vector<ByteRange> grown;
    for (const auto [begin, end] : ranges) {
      if (std::abs(step) < kFarBytes) {
        grown.push_back({std::min(begin, begin + last * step), std::max(end, end + last * step)});
        continue;
      }
      for (std::int64_t i = 0; i <= last; ++i) grown.push_back({begin + i * step, end + i * step});
    }
    ranges = std::move(grown);
  }
  return ranges;
}

// Leaves out the unused first rows if they are many, but keeps the tensor's base in the buffer.
std::vector<ByteRange> footprint(Shape shape, const std::array<std::int64_t, 3>& strides,
                                 std::int64_t offset_bytes) {
  const std::int64_t unused_bytes = shape.first_row * strides[kRow] * shape.element.bytes;
  if (std::abs(unused_bytes) < kFarBytes) return slices(shape, strides, offset_bytes);
  shape.counts[kRow] -= shape.first_row;
  std::vector<ByteRange> ranges = slices(shape, strides, offset_bytes + unused_bytes);
  ranges.push_back({offset_bytes, offset_bytes + shape.element.bytes});
  return ranges;
}

}  // namespace

Tensor::Tensor(const Shape& shape, const Layout& layout, Role role)
    : shape_(shape),
      offset_bytes_(std::int64_t{layout.offset} * shape.element.bytes),
      strides_(strides_of(as_stored(shape), layout)),
      buffer_(footprint(as_stored(shape), strides_, offset_bytes_), role,
              shape.element.poison_byte) {}

TensorView<void> Tensor::view(Memory memory) const {
  std::byte* origin = memory == Memory::kHost ? buffer_.host() : buffer_.device();
  return {origin + offset_bytes_, strides_[kBatch], strides_[kHead], strides_[kRow]};
}

std::byte* Tensor::at(const reference::Extent& extent, int head, int row, int channel) const {
  const auto [outer, inner] = shape_.transposed ? std::pair(channel, extent.first_row + row)
                                                : std::pair(extent.first_row + row, channel);
  const std::int64_t element =
      extent.batch * strides_[kBatch] + head * strides_[kHead] + outer * strides_[kRow] + inner;
  return buffer_.host() + (offset_bytes_ + element * shape_.element.bytes);
}

void Tensor::poison_row(const reference::Extent& extent, int head, int row, int channels) {
  std::memset(at(extent, head, row), shape_.element.poison_byte, channels * shape_.element.bytes);
}

void Tensor::poison_element(std::int64_t element) {
  const auto [bytes, poison_byte] = shape_.element;
  std::memset(buffer_.host() + (offset_bytes_ + element * bytes), poison_byte, bytes);
}

std::optional<std::int64_t> Tensor::first_written() const {
  const std::optional<std::int64_t> byte = buffer_.first_written();
  if (!byte) return std::nullopt;
  return ((*byte & -shape_.element.bytes) - offset_bytes_) / shape_.element.bytes;
}

}  // namespace kiln::test
