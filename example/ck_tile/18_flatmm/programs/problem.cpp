#include "programs/problem.hpp"

#include "programs/mx_matrix.hpp"

namespace kiln::example {

namespace {

constexpr Interval kWeights{-0.5F, 0.5F};

PackedWeight weight_of(const upstream::FlatmmFormat& format, const ProductShape& shape) {
  return {.format = {format.b, format.mx ? Scaling::kMx : Scaling::kNone},
          .n = shape.n,
          .k = shape.k,
          .groups = shape.groups,
          .layout = format.layout,
          .mx_scale_layout = format.mx_scale_layout};
}

void shuffle(const Matrix& b, const std::vector<std::uint8_t>& mx_scales,
             const upstream::FlatmmFormat& format, Operands& operands) {
  PackedWeight packed = weight_of(format, operands.shape);
  PlainWeight<const void> plain{b.dtype, b.bytes.data(), b.stride, 1,
                                std::int64_t{packed.n} * b.stride};
  operands.b.resize(packed_bytes(packed));
  packed.data = operands.b.data();
  if (format.mx) {
    const std::int64_t blocks = packed.k / kMxBlock;
    plain.mx_scales = {mx_scales.data(), blocks, 1, packed.n * blocks};
    operands.mx_scale_n.resize(scale_count(packed));
    packed.mx_scales = operands.mx_scale_n.data();
  }
  reference::throw_if_error(pack_weight_on_host(plain, packed));
}

// Fills A and B, and gives B's scales. The constants are upstream's.
std::vector<std::uint8_t> fill_mx(Operands& operands, Matrix& b, const Inputs& inputs,
                                  bool has_mx_a, Random& random) {
  const bool is_drawn = inputs.pattern == Pattern::kUniform;
  if (has_mx_a) {
    operands.mx_scale_m = is_drawn ? fill_mx_randomly(operands.a, inputs.a.most, random)
                                   : fill_mx_evenly(operands.a, 2, 0.5F);
  } else {
    operands.a.fill(inputs.pattern, inputs.a, random);
  }
  if (is_drawn) return fill_mx_randomly(b, kWeights.most, random);
  return has_mx_a ? fill_mx_evenly(b, 0.5F, 2) : fill_mx_evenly(b, 1, 1);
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
  if (format.mx) args.weight.mx_scales = mx_scale_n.data();
  if (format.has_mx_a()) {
    args.a_scales = {Scaling::kMx, nullptr, shape.k / kMxBlock, 1, mx_scale_m.data()};
  }
  return args;
}

void Problem::add_product(const ProductShape& shape, const Inputs& inputs) {
  const upstream::FlatmmFormat& format = settings.format;
  const std::int64_t b_rows = std::int64_t{shape.groups} * shape.n;
  Matrix b = Matrix::poisoned(format.b, b_rows, shape.k, shape.stride_b);
  products.push_back({shape, Matrix::poisoned(format.a, shape.a_rows, shape.k, shape.stride_a),
                      Matrix::poisoned(format.c, shape.c_rows, shape.c_columns, shape.stride_c)});
  Operands& added = products.back();
  if (format.mx) {
    shuffle(b, fill_mx(added, b, inputs, format.has_mx_a(), random), format, added);
    const auto upload = [&](const std::vector<std::uint8_t>& scales) {
      return reinterpret_cast<const ck_tile::e8m0_t*>(pool.upload(scales));
    };
    added.device_mx = {upload(in_tiles(added.mx_scale_m, shape.k, format.mx_scale_layout)),
                       upload(added.mx_scale_n)};
  } else {
    added.a.fill(inputs.pattern, inputs.a, random);
    b.fill(inputs.pattern, kWeights, random);
    shuffle(b, {}, format, added);
  }
  if (settings.scaled) {
    const auto scales = [&](std::size_t count) {
      return inputs.pattern == Pattern::kUniform ? draw_floats(count, inputs.scales, random)
                                                 : std::vector<float>(count, 1);
    };
    added.scale_m = scales(shape.a_rows);
    added.scale_n = scales(b_rows);
  }
  added.device = {pool.upload(added.a.bytes), pool.upload(added.b), pool.upload(added.c.bytes),
                  pool.upload(added.scale_m), pool.upload(added.scale_n)};
}

// MX's scales count too, and for MX × MX their products, as upstream has it.
void Problem::count_work(double flops, double a_elements, double b_elements, double c_elements) {
  const upstream::FlatmmFormat& format = settings.format;
  const auto size = [](DataType type, bool is_mx) {
    return bits_of(type) / 8.0 + (is_mx ? 1.0 / kMxBlock : 0);
  };
  work.flops += format.has_mx_a() ? flops + flops / kMxBlock : flops;
  work.bytes += a_elements * size(format.a, format.has_mx_a()) +
                b_elements * size(format.b, format.mx) + c_elements * size(format.c, false);
}

}  // namespace kiln::example
