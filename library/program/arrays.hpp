// Operands for a call that is only explained: device memory that is never filled.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/attention.hpp"
#include "kiln/gemm.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "support/targets.hpp"

namespace kiln::program {

class Arrays {
 public:
  template <class T>
  T* add(std::size_t bytes = 0) {
    void* data = buffers_.emplace_back(std::max<std::size_t>(bytes, 256)).data();
    return static_cast<T*>(data);
  }

  // Attention's dispatcher looks only at addresses, so its arrays need no size.
  template <class T>
  TensorView<T> tensor(std::int64_t heads, std::int64_t rows, std::int64_t columns) {
    return {add<T>(), rows * heads * columns, columns, heads * columns};
  }

  // GEMM refuses operands that overlap, so the rest have their real sizes.
  template <class T>
  MatrixView<T> matrix(DataType type, std::int64_t rows, int columns) {
    return {type, add<T>(rows * columns * bytes_of(type)), columns};
  }

  ActivationScales<const float> scales(Scaling scaling, std::int64_t rows, int columns) {
    const int block = scaling == Scaling::kMx         ? kMxBlock
                      : scaling == Scaling::kPerBlock ? kScaleBlock
                                                      : columns;
    const int blocks = (columns + block - 1) / block;
    ActivationScales<const float> all{.scaling = scaling, .row_stride = blocks, .block_stride = 1};
    give_scales(scaling, rows * blocks, all.data, all.mx_data);
    return all;
  }

  PackedWeight weight(WeightFormat format, int n, int k, int groups) {
    PackedWeight packed{.format = format,
                        .n = n,
                        .k = k,
                        .groups = groups,
                        .layout = fastest_layout(format, family_of(test::current_device().target))};
    packed.data = add<void>(packed_bytes(packed));
    give_scales(format.scaling, scale_count(packed), packed.scales, packed.mx_scales);
    return packed;
  }

  Workspace workspace(std::size_t bytes) { return {add<void>(bytes), bytes}; }

 private:
  void give_scales(Scaling scaling, std::size_t count, auto& floats, auto& bytes) {
    if (scaling == Scaling::kMx) {
      bytes = add<std::uint8_t>(count);
    } else if (scaling != Scaling::kNone) {
      floats = add<float>(count * sizeof(float));
    }
  }

  std::vector<reference::DeviceBuffer<std::byte>> buffers_;
};

}  // namespace kiln::program
