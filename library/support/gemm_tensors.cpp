#include "support/gemm_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "kiln/reference/mx.hpp"
#include "support/rules.hpp"

namespace kiln::test {
namespace {

// An index that the call has no reason to read lies far outside every array.
constexpr Element kIndex{4, 0x55};
constexpr Element kFloat{4};
constexpr Element kByte{1};

std::byte* cell(const Tensor& tensor, std::int64_t row, std::int64_t column = 0) {
  return tensor.at({}, 0, static_cast<int>(row), static_cast<int>(column));
}

int scale_blocks(int size) { return (size + kScaleBlock - 1) / kScaleBlock; }

// Each block gets a scale of its own, from about the values' magnitude down. By default its codes
// are any of the finite ones.
struct MxDraw {
  reference::MxCodes codes;
  std::uint8_t scale;

  MxDraw(const Values& values, DataType type, bool exact, int index, Random& random) {
    const float largest = reference::format_of(type).largest;
    const Values spread{values.distribution, std::copysign(largest / 2, values.magnitude)};
    for (std::uint8_t& code : codes) {
      if (exact) {
        reference::encode(type, static_cast<float>(random.between(-3, 3)), &code);
      } else if (values.distribution != Distribution::kNormal) {
        reference::encode(type, draw_value(spread, type, index, random), &code);
      } else {
        do {
          code = static_cast<std::uint8_t>(random.bits() >> (64 - bits_of(type)));
        } while (std::isnan(reference::decode(type, &code)));
      }
    }
    const int most =
        reference::mx_scale_for(type, 4 * std::abs(values.magnitude), MxScaleRule::kOcp);
    scale = static_cast<std::uint8_t>(exact ? random.between(125, 128)
                                            : std::max(most - random.between(0, 5), 0));
  }
};

int capacity_of(const MoeCase& c) {
  return static_cast<int>(
      sorted_capacity(std::int64_t{c.routes.tokens} * c.routes.top_k, c.routes.experts, c.block));
}

// A grouping's indices, and what they lead to.
struct GroupPlan {
  std::vector<std::int32_t> indices;
  std::vector<bool> rows;
  std::vector<bool> groups;

  GroupPlan(const GemmCase& c, int count)
      : rows(static_cast<std::size_t>(c.m) * (c.grouping == Grouping::kMasked ? count : 1)),
        groups(count) {
    const int idle = c.product.idle_groups;
    indices.resize(c.grouping == Grouping::kRowIndices ? 0 : idle);
    for (int i = 0, row = 0; idle + i < count; ++i) {
      const int wanted = c.group_rows[i];
      switch (c.grouping) {
        case Grouping::kNone: use(0, 0, c.m); break;
        case Grouping::kEnds:
          indices.push_back(std::min(row + wanted, c.m));
          use(idle + i, row, indices.back() - row);
          row = indices.back();
          break;
        case Grouping::kMasked:
          indices.push_back(std::min(wanted, c.m));
          use(idle + i, std::int64_t{idle + i} * c.m, indices.back());
          break;
        case Grouping::kRowIndices: {
          const int runs = std::max((wanted + kGroupAlignment - 1) / kGroupAlignment, 1);
          const int end = std::min(row + runs * kGroupAlignment, c.m);
          if (wanted > 0) use(count - 1 - i, row, end - row);
          indices.resize(std::min(row + wanted, c.m), count - 1 - i);
          indices.resize(row = end, -1);
        }
      }
    }
    if (c.grouping == Grouping::kRowIndices) indices.resize(c.m, -1);
  }

  void use(int group, std::int64_t first_row, int count) {
    std::fill_n(rows.begin() + first_row, count, true);
    groups[group] = count > 0;
  }
};

int groups_of(const GemmCase& c) {
  return c.grouping == Grouping::kNone ? 1 : static_cast<int>(c.group_rows.size());
}

}  // namespace

GemmTensors::GemmTensors(const ProductCase& product, int groups)
    : TensorSet(1, product.seed), product_(product), groups_(product.idle_groups + groups) {}

GemmTensors::GemmTensors(const GemmCase& c) : GemmTensors(checked(c).product, groups_of(c)) {
  const GroupPlan plan(c, groups_);
  if (c.grouping != Grouping::kNone) add_array("indices", plan.indices, plan.indices.size());
  add_activations(plan.rows);
  add_weight("W", weight(Memory::kHost), c.product.w, plan.groups);
  add_output(std::ssize(plan.rows), c.product.n);
  upload_inputs();
}

GemmTensors::GemmTensors(const MoeCase& c) : GemmTensors(checked(c).product, c.routes.experts) {
  const int tokens = c.routes.tokens;
  const int top_k = c.routes.top_k;
  const Used experts = add_routes(c.routes, false, 0, DataType::kFp32);
  const reference::SortResult sorted = reference::moe_sort(
      routes(c.routes, false, DataType::kFp32, Memory::kHost), groups_, c.block);
  add_array("sorted rows", sorted.rows, capacity_of(c));
  add_array("sorted experts", sorted.experts, capacity_of(c) / c.block);
  add_array("used rows", std::vector{static_cast<std::int32_t>(sorted.rows.size())}, 1);
  const bool down = c.stage == MoeStage::kDown;
  if (c.weighted) add_array("sorted weights", sorted.weights, capacity_of(c));

  Used rows(static_cast<std::size_t>(tokens) * (down ? top_k : 1));
  for (const std::int32_t word : sorted.rows) {
    const int token = word & 0xffffff;
    if (token < tokens) rows[down ? token * top_k + (word >> 24 & 0xff) : token] = true;
  }
  add_activations(rows);
  add_weight("W", weight(Memory::kHost), c.product.w, experts);
  add_output(std::int64_t{tokens} * (down ? 1 : top_k),
             c.product.n / (c.stage == MoeStage::kGateUp ? 2 : 1));
  upload_inputs();
}

GemmTensors::GemmTensors(const LayerCase& c) : GemmTensors(checked(c).product, c.routes.experts) {
  const Used experts = add_routes(c.routes, c.wide_experts, c.routes_gap, c.weights_dtype);
  add_activations(Used(c.routes.tokens, true));
  add_weight("W", weight(Memory::kHost), c.product.w, experts);
  add_weight("down", down_weight(c, Memory::kHost), c.down, experts);
  add_output(c.routes.tokens, c.down_n);
  upload_inputs();
}

Tensor& GemmTensors::add_matrix(Role role, const std::string& name, std::int64_t rows, int columns,
                                Element element, const Rows& place) {
  return add(role, name, {{1, 1, rows}, columns, element},
             {.offset = place.offset, .row = {place.gap, place.step}});
}

template <class T>
void GemmTensors::add_array(const std::string& name, const std::vector<T>& values,
                            std::size_t size) {
  // Its end is aligned, so that on the emulator nothing lies between it and an unreadable page.
  const Tensor& array =
      add_matrix(Role::kInput, name, 1, static_cast<int>(size),
                 std::is_integral_v<T> ? kIndex : kFloat, {.offset = static_cast<int>(-size % 4)});
  std::ranges::copy(values, reinterpret_cast<T*>(cell(array, 0)));
}

float GemmTensors::draw(const Values& values, DataType type, int index, Random& random) const {
  return product_.exact ? static_cast<float>(random.between(-3, 3))
                        : draw_value(values, type, index, random);
}

float GemmTensors::draw_scale(Random& random) const {
  return random.pick({0.5F, 1.F, 2.F}) * (product_.exact ? 1 : 1 - random.uniform() / 2);
}

void GemmTensors::add_activations(const Used& rows) {
  const ActivationsCase& a = product_.a;
  if (a.scaling == Scaling::kMx) return add_mx_activations(rows);
  const Tensor& values =
      add_matrix(Role::kInput, "A", std::ssize(rows), product_.k, Element::of(a.dtype), a.rows);
  Random random = random_for("A");
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int column = 0; rows[row] && column < product_.k; ++column) {
      reference::encode(a.dtype, draw(a.values, a.dtype, column, random),
                        cell(values, row, column));
    }
  }
  if (a.scaling == Scaling::kNone) return;
  const bool shared = a.scale_order == ScaleOrder::kShared;
  const int blocks = a.scaling == Scaling::kPerBlock && !shared ? scale_blocks(product_.k) : 1;
  const Tensor& scales =
      add(Role::kInput, "A's scales",
          {{1, 1, std::ssize(rows)}, blocks, kFloat, 0, a.scale_order == ScaleOrder::kByBlock},
          {.row = {a.scale_gap, shared ? Step::kBroadcast : Step::kForward}});
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int block = 0; rows[row] && block < blocks; ++block) {
      reference::encode(DataType::kFp32, draw_scale(random), cell(scales, row, block));
    }
  }
}

void GemmTensors::add_mx_activations(const Used& rows) {
  const ActivationsCase& a = product_.a;
  const int k = product_.k;
  Rows place = a.rows;
  if (a.dtype == DataType::kE2m3) place.gap = (place.gap + 2) / 3 * 3;
  const Tensor& values =
      add_matrix(Role::kInput, "A", std::ssize(rows), k / 8 * bits_of(a.dtype), kByte, place);
  const MxScaleLayout layout = activation_scales(Memory::kHost).mx_layout;
  const bool shared = a.scale_order == ScaleOrder::kShared;
  const Tensor& scales =
      layout != MxScaleLayout::kStrided
          ? add_matrix(Role::kInput, "A's scales", 1,
                       static_cast<int>(reference::mx_tile_bytes(layout, std::ssize(rows), k)),
                       kByte, {.offset = 4 * a.scale_gap})
          : add(Role::kInput, "A's scales",
                {{1, 1, std::ssize(rows)},
                 shared ? 1 : k / kMxBlock,
                 kByte,
                 0,
                 a.scale_order == ScaleOrder::kByBlock},
                {.row = {a.scale_gap, shared ? Step::kBroadcast : Step::kForward}});
  const ActivationScales<const float> order = activation_scales(Memory::kHost);
  Random random = random_for("A");
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int block = 0; rows[row] && block < k / kMxBlock; ++block) {
      const MxDraw drawn(a.values, a.dtype, product_.exact, block, random);
      reference::write_codes(a.dtype, cell(values, row), block, drawn.codes);
      cell(scales, 0)[reference::mx_scale_offset(order, k, row, block)] = std::byte{drawn.scale};
    }
  }
}

void GemmTensors::add_weight(const std::string& name, const PackedWeight& shape,
                             const WeightCase& w, const Used& groups) {
  const Element element = Element::of(shape.format.dtype);
  const std::int64_t bytes = reference::packed_elements(shape) * bits_of(shape.format.dtype) / 8;
  const Tensor& data =
      add(Role::kInput, name,
          {{1, 1, groups_}, static_cast<int>(bytes / element.bytes), element, product_.idle_groups},
          {});
  const Tensor* bias = !w.bias ? nullptr
                               : &add_matrix(Role::kInput, name + "'s bias", groups_, shape.n,
                                             Element::of(*w.bias), w.bias_rows);
  Random random = random_for(name + "'s bias");
  for (int group = 0; group < groups_; ++group) {
    if (!groups[group]) continue;
    std::memset(cell(data, group), 0, bytes);
    for (int row = 0; bias != nullptr && row < shape.n; ++row) {
      reference::encode(*w.bias, draw({}, *w.bias, 0, random), cell(*bias, group, row));
    }
  }
  // Any smaller, and most 8-bit values would be subnormal.
  const float gain = 1 / std::sqrt(static_cast<float>(std::clamp(shape.k, 1, 256)));
  const Values values{w.values.distribution, w.values.magnitude * gain};
  if (w.scaling == Scaling::kMx) {
    add_mx_blocks(name, shape, values, groups);
  } else {
    add_elements(name, shape, values, groups);
  }
}

void GemmTensors::add_elements(const std::string& name, const PackedWeight& weight,
                               const Values& values, const Used& groups) {
  const auto [type, scaling] = weight.format;
  const int scale_count =
      scaling == Scaling::kPerRow ? weight.n : scale_blocks(weight.n) * scale_blocks(weight.k);
  const Tensor* scales = scaling == Scaling::kNone ? nullptr
                                                   : &add_matrix(Role::kInput, name + "'s scales",
                                                                 groups_, scale_count, kFloat);
  Random random = random_for(name);
  for (int group = 0; group < groups_; ++group) {
    if (!groups[group]) continue;
    std::byte* first = cell(inputs_.at(name), group);
    for (int row = 0; row < weight.n; ++row) {
      for (int column = 0; column < weight.k; ++column) {
        reference::encode(type, draw(values, type, row, random),
                          first + reference::packed_offset(weight, row, column) * bytes_of(type));
      }
    }
    for (int i = 0; scales != nullptr && i < scale_count; ++i) {
      reference::encode(DataType::kFp32, draw_scale(random), cell(*scales, group, i));
    }
  }
}

void GemmTensors::add_mx_blocks(const std::string& name, PackedWeight weight, const Values& values,
                                const Used& groups) {
  const auto bytes =
      static_cast<int>(reference::mx_tile_bytes(weight.mx_scale_layout, weight.n, weight.k));
  const Tensor& scales = add(Role::kInput, name + "'s scales",
                             {{1, 1, groups_}, bytes, kByte, product_.idle_groups}, {});
  weight = placed(name, weight, Memory::kHost);
  Random random = random_for(name);
  for (int group = 0; group < groups_; ++group) {
    if (!groups[group]) continue;
    if (weight.layout == WeightLayout::kStripes16Paired) std::memset(cell(scales, group), 0, bytes);
    for (int row = 0; row < weight.n; ++row) {
      for (int block = 0; block < weight.k / kMxBlock; ++block) {
        const MxDraw drawn(values, weight.format.dtype, product_.exact, row, random);
        reference::write_codes(weight, group, row, block, drawn.codes);
        weight.mx_scales[reference::mx_scale_offset(weight, group, row, block)] = drawn.scale;
      }
    }
  }
}

void GemmTensors::add_output(std::int64_t rows, int columns) {
  add_matrix(Role::kOutput, "C", rows, columns, Element::of(product_.c.dtype), product_.c.rows);
}

GemmTensors::Used GemmTensors::add_routes(const RoutesCase& routes, bool wide, int gap,
                                          DataType weights_dtype) {
  const Tensor& experts = add_matrix(Role::kInput, "experts", routes.tokens, routes.top_k,
                                     {wide ? 8 : 4, 0}, {.gap = gap});
  const Tensor& weights = add_matrix(Role::kInput, "weights", routes.tokens, routes.top_k,
                                     Element::of(weights_dtype), {.gap = gap});
  Used used(groups_);
  Random random = random_for("routes");
  for (int token = 0; token < routes.tokens; ++token) {
    std::vector<int> choices(routes.experts);
    std::iota(choices.begin(), choices.end(), product_.idle_groups);
    for (int slot = 0; slot < routes.top_k; ++slot) {
      int choice = random.between(0, static_cast<int>(choices.size()) - 1);
      if (routes.skewed) choice = random.between(0, random.between(0, choice));
      std::int64_t expert = choices[choice];
      if (!routes.repeats) choices.erase(choices.begin() + choice);
      if (routes.absent_one_in > 0 && random.one_in(routes.absent_one_in)) {
        expert = random.pick<std::int64_t>({-1, -1, groups_, wide ? expert + (1LL << 32) : -7});
      } else {
        used[expert] = true;
        reference::encode(weights_dtype, 1 - random.uniform() * 0.9F, cell(weights, token, slot));
      }
      std::memcpy(cell(experts, token, slot), &expert, wide ? 8 : 4);
    }
  }
  return used;
}

template <class T>
MatrixView<T> GemmTensors::matrix(const std::string& name, DataType dtype, Memory memory) const {
  const TensorView<T> tensor = view<T>(name, memory);
  return {dtype, tensor.data, tensor.row_stride};
}

MatrixView<const void> GemmTensors::activations(Memory memory) const {
  MatrixView<const void> a = matrix<const void>("A", product_.a.dtype, memory);
  if (bits_of(a.dtype) < 8) a.row_stride = a.row_stride * 8 / bits_of(a.dtype);
  return a;
}

ActivationScales<const float> GemmTensors::activation_scales(Memory memory) const {
  ActivationScales<const float> scales{product_.a.scaling};
  if (scales.scaling == Scaling::kNone) return scales;
  const auto tensor = view<const void>("A's scales", memory);
  if (scales.scaling == Scaling::kMx) {
    scales.mx_data = static_cast<const std::uint8_t*>(tensor.data);
  } else {
    scales.data = static_cast<const float*>(tensor.data);
  }
  switch (product_.a.scale_order) {
    case ScaleOrder::kByRow:
      scales.row_stride = tensor.row_stride;
      scales.block_stride = 1;
      break;
    case ScaleOrder::kByBlock: scales.block_stride = tensor.row_stride; break;
    case ScaleOrder::kShared: scales.row_stride = 0; break;
    case ScaleOrder::kTiles4: scales.mx_layout = MxScaleLayout::kTiles4; break;
    case ScaleOrder::kTiles8: scales.mx_layout = MxScaleLayout::kTiles8; break;
  }
  return scales;
}

PackedWeight GemmTensors::placed(const std::string& name, PackedWeight weight,
                                 Memory memory) const {
  weight.groups = groups_;
  weight.data = view<void>(name, memory).data;
  if (weight.format.scaling == Scaling::kMx) {
    weight.mx_scales = view<std::uint8_t>(name + "'s scales", memory).data;
  } else {
    weight.scales = view<float>(name + "'s scales", memory).data;
  }
  return weight;
}

PackedWeight GemmTensors::weight(Memory memory) const {
  return placed("W",
                {.format = {product_.w_dtype(), product_.w.scaling},
                 .n = product_.n,
                 .k = product_.k,
                 .layout = product_.w.layout,
                 .mx_scale_layout = product_.w.scale_layout},
                memory);
}

PackedWeight GemmTensors::down_weight(const LayerCase& c, Memory memory) const {
  return placed("down",
                {.format = {c.down.dtype.value_or(product_.w_dtype()), c.down.scaling},
                 .n = c.down_n,
                 .k = product_.n / (c.gated ? 2 : 1),
                 .layout = c.down.layout,
                 .mx_scale_layout = c.down.scale_layout},
                memory);
}

GemmBias GemmTensors::bias(const std::string& name, const WeightCase& w, Memory memory) const {
  return w.bias ? matrix<const void>(name + "'s bias", *w.bias, memory) : GemmBias{};
}

Routes GemmTensors::routes(const RoutesCase& routes, bool wide, DataType weights_dtype,
                           Memory memory) const {
  const auto experts = view<const void>("experts", memory);
  return {.tokens = routes.tokens,
          .top_k = routes.top_k,
          .experts = experts.data,
          .wide_experts = wide,
          .experts_stride = experts.row_stride,
          .weights = matrix<const void>("weights", weights_dtype, memory)};
}

GemmArgs GemmTensors::args(const GemmCase& c, Memory memory) const {
  return {.m = c.m,
          .a = activations(memory),
          .a_scales = activation_scales(memory),
          .weight = weight(memory),
          .c = matrix<void>("C", product_.c.dtype, memory),
          .bias = bias("W", product_.w, memory),
          .groups = {c.grouping, view<const std::int32_t>("indices", memory).data},
          .split_k = c.split_k,
          .schedule = c.schedule,
          .pipeline = product_.pipeline};
}

MoeGemmArgs GemmTensors::args(const MoeCase& c, Memory memory) const {
  return {.stage = c.stage,
          .tokens = c.routes.tokens,
          .top_k = c.routes.top_k,
          .sorted = {.block = c.block,
                     .capacity = capacity_of(c),
                     .rows = view<const std::int32_t>("sorted rows", memory).data,
                     .experts = view<const std::int32_t>("sorted experts", memory).data,
                     .used_rows = view<const std::int32_t>("used rows", memory).data,
                     .weights = view<const float>("sorted weights", memory).data},
          .a = activations(memory),
          .a_scales = activation_scales(memory),
          .weight = weight(memory),
          .c = matrix<void>("C", product_.c.dtype, memory),
          .bias = bias("W", product_.w, memory),
          .activation = c.activation,
          .pipeline = product_.pipeline};
}

FusedMoeArgs GemmTensors::args(const LayerCase& c, Memory memory) const {
  return {.routes = routes(c.routes, c.wide_experts, c.weights_dtype, memory),
          .x = activations(memory),
          .x_scales = activation_scales(memory),
          .gate_up = weight(memory),
          .down = down_weight(c, memory),
          .gate_up_bias = bias("W", product_.w, memory),
          .down_bias = bias("down", c.down, memory),
          .activation = c.activation,
          .out = matrix<void>("C", product_.c.dtype, memory),
          .pipeline = product_.pipeline,
          .scale_rule = c.scale_rule};
}

reference::Verdict GemmTensors::judge(const reference::GemmResult& expected) {
  download_outputs();
  reference::Verdict verdict =
      reference::compare(expected, matrix<void>("C", product_.c.dtype, Memory::kHost));
  Tensor& c = outputs_.at("C");
  bits_.clear();
  for (const std::int64_t row : expected.rows) {
    const std::byte* first = cell(c, row);
    bits_.insert(bits_.end(), first,
                 first + std::int64_t{c.channels()} * bytes_of(product_.c.dtype));
    c.poison_row({}, 0, static_cast<int>(row), c.channels());
  }
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  poison_outputs();
  return verdict;
}

std::string GemmTensors::damage() {
  download_outputs();
  Tensor& c = outputs_.at("C");
  for (int row = 0; row < c.rows(); ++row) c.poison_row({}, 0, row, c.channels());
  std::string stray = stray_write();
  poison_outputs();
  return stray;
}

}  // namespace kiln::test
