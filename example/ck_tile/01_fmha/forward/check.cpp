#include "forward/check.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ck_tile/fmha_fwd_adapter.hpp"
#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

// Upstream's. An 8-bit output may also be one step off.
Tolerance tolerance_of(const upstream::ForwardTypes& types) {
  if (bytes_of(types.output) == 1) return {reference::unit_in_last_place(types.output, 1), 0.18};
  if (types.quantized()) return {1e-2, 0.18};
  if (types.input == DataType::kFp32) return {1e-5, 1e-5};
  return types.input == DataType::kFp16 ? Tolerance{1e-3, 1e-3} : Tolerance{1e-2, 1e-2};
}

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

TensorView<const void> view_of(const AttentionTensor& tensor) {
  return {data_or_null(tensor.bytes()), tensor.batch_stride(), tensor.head_stride(),
          tensor.stride()};
}

Mask mask_of(const mask_info& mask) {
  const bool top_left =
      mask.type == mask_enum::mask_top_left || mask.type == mask_enum::window_generic;
  return {mask.left, mask.right,
          top_left ? Mask::Alignment::kTopLeft : Mask::Alignment::kBottomRight, mask.sink};
}

// The call on the host's tensors. It is built from the flags and not from fmha_fwd_args, so that a
// fault on that path shows.
class HostCall {
 public:
  HostCall(const ForwardOptions& options, const ForwardTensors& tensors) {
    const AttentionShape& shape = options.shape;
    const Descale descale{data_or_null(tensors.descale)};
    args = {.dtype = options.types.input,
            .batch = shape.batch,
            .num_heads_q = shape.num_heads_q,
            .num_heads_kv = shape.num_heads_kv,
            .head_dim_qk = shape.head_dim_qk,
            .head_dim_v = shape.head_dim_v,
            .queries = sequences_of(shape.group_mode, shape.queries, query_starts_),
            .keys = sequences_of(shape.group_mode, shape.keys, key_starts_),
            .q = view_of(tensors.q),
            .k = view_of(tensors.k),
            .v = view_of(tensors.v),
            .scale = options.scale,
            .mask = mask_of(options.mask),
            .out_dtype = options.types.output,
            .q_descale = descale,
            .k_descale = descale,
            .v_descale = descale,
            .v_layout = options.row_major_v ? kiln::Layout::kRowMajor : kiln::Layout::kColumnMajor,
            .soft_cap = {options.soft_cap, upstream::kSoftCapKind},
            .bias = view_of(tensors.bias),
            .alibi = {data_or_null(tensors.slopes), tensors.slopes_stride},
            .sink_logits = data_or_null(tensors.sink_logits),
            .dropout = {options.dropout.probability, options.dropout.seed, options.dropout.offset}};
  }
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;

  AttentionArgs args;

 private:
  static Sequences sequences_of(bool group_mode, const Side& side, std::vector<int>& starts) {
    if (group_mode) starts = running_totals(side.capacities);
    return {std::ranges::max(side.capacities), data_or_null(starts), side.lengths.data()};
  }

  std::vector<int> query_starts_;
  std::vector<int> key_starts_;
};

// `decode(element)` and `expected(Place)` give the two values.
template <class Decode, class Expected>
std::string faults_of(const std::string& name, AttentionTensor& actual, Tolerance tolerance,
                      const Decode& decode, const Expected& expected) {
  Mismatches mismatches(name, tolerance);
  actual.for_each_element([&](const Place& place, const std::uint8_t* element) {
    mismatches.check(decode(element), expected(place), [&] { return place.describe(); });
  });
  std::string faults = mismatches.describe();
  if (const std::size_t count = actual.written_padding(); count > 0) {
    faults += name + ": " + std::to_string(count) + " written in the padding\n";
  }
  return faults;
}

// An append must write its rows, and nothing else.
std::string cache_faults(const std::string& name, AttentionTensor& actual,
                         AttentionTensor& expected, DataType type) {
  Mismatches mismatches(name, tolerance_of({type, type}));
  expected.for_each_element([&](const Place& place, const std::uint8_t* wanted) {
    const std::uint8_t* found = actual.at(place);
    if (std::equal(wanted, wanted + bytes_of(type), found)) return;
    mismatches.check(reference::decode(type, found), reference::decode(type, wanted),
                     [&] { return place.describe(); });
  });
  return mismatches.describe();
}

}  // namespace

std::string find_faults(const ForwardOptions& options, ForwardTensors& tensors,
                        reference::Processor processor) {
  const AttentionShape& shape = options.shape;
  const HostCall call(options, tensors);
  const reference::AttentionResult expected = reference::attention_forward(call.args, processor);
  const std::vector<int> rows_before = running_totals(shape.queries.lengths);
  const auto row_of = [&](const Place& at) {
    return std::int64_t{rows_before[at.sequence]} * shape.num_heads_q +
           std::int64_t{at.head} * shape.queries.lengths[at.sequence] + at.row;
  };
  const auto decoder = [](DataType type) {
    return [type](const void* element) { return reference::decode(type, element); };
  };

  const Tolerance tolerance = tolerance_of(options.types);
  std::string faults = faults_of(
      "O", tensors.o, tolerance, decoder(options.types.output),
      [&](const Place& at) { return expected.o[row_of(at) * shape.head_dim_v + at.column]; });
  if (options.lse) {
    faults += faults_of("LSE", tensors.lse, tolerance, decoder(DataType::kFp32),
                        [&](const Place& at) { return expected.lse[row_of(at)]; });
  }
  CacheTensors& cache = tensors.cache;
  faults += cache_faults("K's cache", cache.k, cache.expected_k, options.types.input);
  faults += cache_faults("V's cache", cache.v, cache.expected_v, options.types.input);
  const auto expected_byte = [&](const Place& at) -> int {
    if (at.column >= shape.keys.lengths[at.sequence]) return Element{}.poison;
    return reference::random_byte(call.args, at.sequence, at.head, at.row, at.column);
  };
  return faults + faults_of(
                      "Random bytes", tensors.random_bytes, Tolerance{0, 0},
                      [](const std::uint8_t* byte) { return *byte; }, expected_byte);
}

}  // namespace kiln::example
