// A small valid call in one buffer, for the tests of what happens before a launch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/gemm_instances.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {

class BlankGemm {
 public:
  static constexpr int kM = 4;
  static constexpr int kN = 32;
  static constexpr int kK = 256;
  static constexpr std::size_t kSlotBytes = 1 << 15;  // Each argument has so many to itself.

  // Every byte is the same, and stands for a positive number in each type.
  BlankGemm() { memory_.fill_bytes(kFill); }

  // It has a bias and a workspace, and with 8-bit types scales.
  GemmArgs args(DataType type = DataType::kE4m3) const {
    GemmArgs args{.m = kM,
                  .a = {type, slot(0), kK},
                  .weight = {.format = {type}, .n = kN, .k = kK, .data = slot(1)},
                  .c = {DataType::kBf16, slot(2), kN},
                  .bias = {DataType::kFp32, slot(3), kN},
                  .workspace = {slot(4), kSlotBytes}};
    if (bytes_of(type) == 1) {
      args.a_scales = {Scaling::kPerBlock, reinterpret_cast<float*>(slot(5)), 2, 1};
      args.weight.format.scaling = Scaling::kPerRow;
      args.weight.scales = reinterpret_cast<float*>(slot(6));
    }
    return args;
  }

  // With two groups.
  GemmArgs grouped_args(Grouping grouping, const std::vector<std::int32_t>& indices) {
    indices_ = reference::DeviceBuffer<std::int32_t>(indices);
    GemmArgs grouped = args();
    grouped.weight.groups = 2;
    grouped.groups = {grouping, indices_.data()};
    if (grouping == Grouping::kRowIndices) grouped.m = static_cast<int>(indices.size());
    return grouped;
  }

  bool untouched() const {
    reference::throw_if_error(runtime::synchronize(nullptr));
    return std::ranges::all_of(memory_.download(), [](auto byte) { return byte == kFill; });
  }

 private:
  static constexpr std::uint8_t kFill = 0x40;

  std::uint8_t* slot(int index) const { return memory_.data() + index * kSlotBytes; }

  reference::DeviceBuffer<std::uint8_t> memory_{7 * kSlotBytes};
  reference::DeviceBuffer<std::int32_t> indices_;
};

}  // namespace kiln::test
