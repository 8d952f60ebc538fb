#include "backward/check.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "common/faults.hpp"
#include "forward/check.hpp"
#include "forward/host_call.hpp"
#include "kiln/reference/format.hpp"
#include "kiln/reference/gradients.hpp"

namespace kiln::example {

namespace {

Tolerance gradient_tolerance(const ForwardOptions& options) {
  const DataType type = options.types.input;
  if (type == DataType::kFp32) return {1e-4, 1e-4};
  const bool wide = std::min(options.shape.head_dim_qk, options.shape.head_dim_v) > 128;
  return type == DataType::kBf16 && wide ? Tolerance{3.2e-2, 3.2e-2} : Tolerance{1e-2, 1e-2};
}

reference::GradientResult expected_gradients(const AttentionArgs& forward, BackwardTensors& tensors,
                                             reference::Processor processor) {
  return reference::attention_gradients(
      {.forward = forward,
       .d_o = view_of(tensors.d_o),
       .dbias = {tensors.dbias.bytes().empty() ? nullptr : tensors.dbias.bytes().data()},
       .d_sink_logits = tensors.d_sink_logits.empty() ? nullptr : tensors.d_sink_logits.data(),
       .gradients_per_query_head = true},
      processor);
}

std::string d_faults(const ForwardOptions& options, BackwardTensors& tensors) {
  const auto expected = [&](Place at) {
    double sum = 0;
    for (at.column = 0; at.column < options.shape.head_dim_v; ++at.column) {
      sum += double{reference::decode(options.types.input, tensors.d_o.at(at))} *
             reference::decode(options.types.output, tensors.forward.o.at(at));
    }
    return sum * (1 - options.dropout.probability);
  };
  return faults_of("d", tensors.d, {1e-4, 1e-4}, decoder_of(DataType::kFp32), expected);
}

// A row of dbias is written only as far as its sequence has keys.
std::string dbias_faults(const ForwardOptions& options, AttentionTensor& dbias,
                         const reference::Gradient& expected, Tolerance tolerance) {
  constexpr double kUntouched = std::numeric_limits<double>::infinity();
  const auto decode = [&](const std::uint8_t* element) {
    const double value = reference::decode(options.types.input, element);
    return std::isnan(value) ? kUntouched : value;
  };
  auto value = expected.values.begin();
  return faults_of("dbias", dbias, tolerance, decode, [&](const Place& at) {
    return at.column < options.shape.keys.lengths[at.sequence] ? *value++ : kUntouched;
  });
}

std::string sink_faults(const std::vector<float>& actual, const reference::Gradient& expected,
                        Tolerance tolerance) {
  Mismatches mismatches("The sinks' gradient", tolerance);
  for (std::size_t head = 0; head < actual.size(); ++head) {
    mismatches.check(actual[head], expected.values[head],
                     [&] { return "head " + std::to_string(head); });
  }
  return mismatches.describe();
}

}  // namespace

std::string find_faults(const BackwardOptions& options, BackwardTensors& tensors,
                        reference::Processor processor) {
  const ForwardOptions& forward = options.forward;
  const HostCall call(forward, tensors.forward);
  const reference::GradientResult expected = expected_gradients(call.args, tensors, processor);
  const Tolerance tolerance = gradient_tolerance(forward);
  const auto faults_in = [&](const char* name, AttentionTensor& actual,
                             const reference::Gradient& gradient) {
    auto value = gradient.values.begin();
    return faults_of(name, actual, tolerance, decoder_of(forward.types.input),
                     [&](const Place&) { return *value++; });
  };
  return d_faults(forward, tensors) + faults_in("dQ", tensors.dq, expected.dq) +
         faults_in("dK", tensors.dk, expected.dk) + faults_in("dV", tensors.dv, expected.dv) +
         dbias_faults(forward, tensors.dbias, expected.dbias, tolerance) +
         sink_faults(tensors.d_sink_logits, expected.dsink, tolerance) +
         random_byte_faults(call.args, tensors.forward.random_bytes);
}

}  // namespace kiln::example
