#include "forward/check.hpp"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

Tolerance tolerance_of(DataType type) {
  return type == DataType::kFp16 ? Tolerance{1e-3, 1e-3} : Tolerance{1e-2, 1e-2};
}

// Built from the flags and not from fmha_fwd_args, so that a fault on that path shows.
reference::AttentionResult expected_result(const ForwardOptions& options,
                                           const ForwardTensors& tensors,
                                           reference::Processor processor) {
  const AttentionShape& shape = options.shape;
  const auto starts_of = [&](const Side& side) {
    return shape.group_mode ? running_totals(side.capacities) : std::vector<int>{};
  };
  const auto sequences_of = [&](const Side& side, const std::vector<int>& starts) {
    return Sequences{.max_length = std::ranges::max(side.capacities),
                     .starts = shape.group_mode ? starts.data() : nullptr,
                     .lengths = side.lengths.data()};
  };
  const auto view_of = [](const AttentionTensor<std::uint16_t>& tensor) {
    return TensorView<const void>{tensor.codes().data(), tensor.batch_stride(),
                                  tensor.head_stride(), tensor.row_stride()};
  };
  const std::vector<int> query_starts = starts_of(shape.queries);
  const std::vector<int> key_starts = starts_of(shape.keys);
  const auto alignment = options.mask.type == mask_enum::mask_bottom_right
                             ? Mask::Alignment::kBottomRight
                             : Mask::Alignment::kTopLeft;
  return reference::attention_forward({.dtype = tensors.type,
                                       .batch = shape.batch,
                                       .num_heads_q = shape.num_heads_q,
                                       .num_heads_kv = shape.num_heads_kv,
                                       .head_dim_qk = shape.head_dim_qk,
                                       .head_dim_v = shape.head_dim_v,
                                       .queries = sequences_of(shape.queries, query_starts),
                                       .keys = sequences_of(shape.keys, key_starts),
                                       .q = view_of(tensors.q),
                                       .k = view_of(tensors.k),
                                       .v = view_of(tensors.v),
                                       .scale = options.scale,
                                       .mask = {options.mask.left, options.mask.right, alignment}},
                                      processor);
}

template <class Code, class Decode>
std::string faults_of(const std::string& name, AttentionTensor<Code>& actual,
                      const std::vector<double>& expected, Tolerance tolerance,
                      const Decode& decode) {
  Mismatches mismatches(name, tolerance);
  std::size_t next = 0;
  actual.for_each_row([&](const RowIndex& index, std::span<const Code> row) {
    for (const Code code : row) {
      mismatches.check(decode(code), expected[next++], [&] { return index.describe(); });
    }
  });
  std::string faults = mismatches.describe();
  if (const std::size_t count = actual.written_padding(); count > 0) {
    faults += name + ": " + std::to_string(count) + " written in the padding\n";
  }
  return faults;
}

}  // namespace

std::string find_faults(const ForwardOptions& options, ForwardTensors& tensors,
                        reference::Processor processor) {
  const reference::AttentionResult expected = expected_result(options, tensors, processor);
  const Tolerance tolerance = tolerance_of(tensors.type);
  const std::span<const float> values = reference::values_of(tensors.type);
  std::string faults = faults_of("O", tensors.o, expected.o, tolerance,
                                 [&](std::uint16_t code) { return values[code]; });
  if (options.lse) {
    faults += faults_of("LSE", tensors.lse, expected.lse, tolerance,
                        [](std::uint32_t code) { return std::bit_cast<float>(code); });
  }
  return faults;
}

}  // namespace kiln::example
