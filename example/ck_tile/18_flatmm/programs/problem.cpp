#include "programs/problem.hpp"

#include <utility>

namespace kiln::example {

namespace {

constexpr Interval kWeights{-0.5F, 0.5F};

PackedWeight weight_of(const upstream::FlatmmFormat& format, const ProductShape& shape) {
  return {.format = {format.b},
          .n = shape.n,
          .k = shape.k,
          .groups = shape.groups,
          .layout = format.layout};
}

std::vector<std::uint8_t> shuffled(const Matrix& b, PackedWeight packed) {
  std::vector<std::uint8_t> bytes(packed_bytes(packed));
  packed.data = bytes.data();
  reference::throw_if_error(pack_weight_on_host(
      {b.dtype, b.bytes.data(), b.stride, 1, std::int64_t{packed.n} * b.stride}, packed));
  return bytes;
}

}  // namespace

GemmArgs Operands::on_host(const upstream::FlatmmFormat& format) {
  GemmArgs args{.m = static_cast<std::int32_t>(shape.a_rows),
                .a = {a.dtype, a.bytes.data(), a.stride},
                .weight = weight_of(format, shape),
                .c = {c.dtype, c.bytes.data(), c.stride}};
  args.weight.data = b.data();
  if (!scale_n.empty()) {
    args.a_scales = {Scaling::kPerRow, scale_m.data()};
    args.weight.format.scaling = Scaling::kPerRow;
    args.weight.scales = scale_n.data();
  }
  return args;
}

void Problem::add_product(const ProductShape& shape, const Inputs& inputs) {
  const upstream::FlatmmFormat& format = settings.format;
  const std::int64_t b_rows = std::int64_t{shape.groups} * shape.n;
  Matrix a = Matrix::poisoned(format.a, shape.a_rows, shape.k, shape.stride_a);
  Matrix b = Matrix::poisoned(format.b, b_rows, shape.k, shape.stride_b);
  Matrix c = Matrix::poisoned(format.c, shape.c_rows, shape.c_columns, shape.stride_c);
  a.fill(inputs.pattern, inputs.a, random);
  b.fill(inputs.pattern, kWeights, random);
  const auto scales = [&](std::size_t count) {
    if (!settings.scaled) return std::vector<float>();
    return inputs.pattern == Pattern::kUniform ? draw_floats(count, inputs.scales, random)
                                               : std::vector<float>(count, 1);
  };
  products.push_back({shape,
                      std::move(a),
                      shuffled(b, weight_of(format, shape)),
                      std::move(c),
                      scales(shape.a_rows),
                      scales(b_rows),
                      {}});
  Operands& added = products.back();
  added.device = {pool.upload(added.a.bytes), pool.upload(added.b), pool.upload(added.c.bytes),
                  pool.upload(added.scale_m), pool.upload(added.scale_n)};
}

void Problem::count_work(double flops, double a_elements, double b_elements, double c_elements) {
  const upstream::FlatmmFormat& format = settings.format;
  work.flops += flops;
  work.bytes += a_elements * bytes_of(format.a) + b_elements * bytes_of(format.b) +
                c_elements * bytes_of(format.c);
}

}  // namespace kiln::example
