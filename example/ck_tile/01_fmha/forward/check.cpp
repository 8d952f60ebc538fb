#include "forward/check.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/faults.hpp"
#include "forward/host_call.hpp"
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

  const Tolerance tolerance = tolerance_of(options.types);
  std::string faults = faults_of(
      "O", tensors.o, tolerance, decoder_of(options.types.output),
      [&](const Place& at) { return expected.o[row_of(at) * shape.head_dim_v + at.column]; });
  if (options.lse) {
    faults += faults_of("LSE", tensors.lse, tolerance, decoder_of(DataType::kFp32),
                        [&](const Place& at) { return expected.lse[row_of(at)]; });
  }
  CacheTensors& cache = tensors.cache;
  faults += cache_faults("K's cache", cache.k, cache.expected_k, options.types.input);
  faults += cache_faults("V's cache", cache.v, cache.expected_v, options.types.input);
  return faults + random_byte_faults(call.args, tensors.random_bytes);
}

std::string random_byte_faults(const AttentionArgs& host_args, AttentionTensor& bytes) {
  const auto expected = [&](const Place& at) -> int {
    if (at.column >= host_args.keys.lengths[at.sequence]) return Element{}.poison;
    return reference::random_byte(host_args, at.sequence, at.head, at.row, at.column);
  };
  return faults_of(
      "Random bytes", bytes, Tolerance{0, 0}, [](const std::uint8_t* byte) { return *byte; },
      expected);
}

}  // namespace kiln::example
