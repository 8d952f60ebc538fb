// What every FLATMM program does with its problem: time the call, and check it.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <optional>
#include <string>

#include "kiln/reference/format.hpp"
#include "programs/problem.hpp"

namespace kiln::example {

namespace {

constexpr FailureStyle kFlatmmStyle{
    .failure_code = 1, .usage_code = 1, .prefix = "Runtime error: "};

Performance measure(const Problem& problem) {
  const RunOptions& run = problem.settings.run;
  const bool names_kernel = run.stream.log_level_ > 0;
  if (names_kernel) std::cout << "Launching kernel";
  const float milliseconds = problem.launch(run.stream);
  if (names_kernel) std::cout << '\n' << std::flush;
  if (milliseconds < 0) reference::throw_if_error(last_error());
  const Performance performance = performance_of(problem.work, milliseconds);
  std::cout << problem.heading << performance.milliseconds << " ms, " << performance.tflops
            << " TFlops, " << performance.gigabytes_per_second << " GB/s, " << problem.trailer
            << '\n'
            << std::flush;
  return performance;
}

// Each element has a bound of its own. Upstream's line has room for a pair that covers them all.
void widen(Tolerance& thresholds, const reference::GemmResult& expected, DataType type) {
  for (const auto& [value, error] : expected.c) {
    const double bound = reference::with_rounding(type, value, error, expected.arithmetic);
    thresholds.absolute =
        std::max(thresholds.absolute, bound - thresholds.relative * std::abs(value));
  }
}

bool verify(Problem& problem) {
  const upstream::FlatmmFormat& format = problem.settings.format;
  Device device;
  reference::throw_if_error(upstream::device_holding(nullptr, device));
  // The call may take either pipeline, and v3 is the less exact.
  const reference::GemmArithmetic arithmetic{
      reference::Arithmetic::of(family_of(device.target), Pipeline::kV3)};
  Tolerance thresholds{reference::with_rounding(format.c, 1, 0, arithmetic), 0};
  std::string faults;
  for (std::size_t i = 0; i < problem.products.size(); ++i) {
    Operands& operands = problem.products[i];
    Matrix& c = operands.c;
    if (c.bytes.empty()) continue;
    reference::throw_if_error(runtime::copy(c.bytes.data(), operands.device.c, c.bytes.size()));
    const GemmArgs args = operands.on_host(format);
    const reference::GemmResult expected = problem.answer(args, arithmetic);
    widen(thresholds, expected, format.c);
    const std::string start =
        problem.products.size() > 1 ? "Error: group " + std::to_string(i) + ": " : "Error: ";
    if (const auto verdict = reference::compare(expected, args.c); !verdict.ok()) {
      faults += start + verdict.failure + '\n';
    }
    if (const std::size_t count = c.written_outside(expected.rows); count > 0) {
      faults += start + "C has " + std::to_string(count) + " written in its padding\n";
    }
  }
  std::cerr << faults;
  std::cout << "Relative error threshold: " << thresholds.relative
            << " Absolute error threshold: " << thresholds.absolute
            << "\nThe CPU verification result is:" << (faults.empty() ? "correct" : "fail") << '\n'
            << std::flush;
  return faults.empty();
}

int run_problem(Problem problem) {
  const RunOptions& run = problem.settings.run;
  check_device(run, problem.work);
  const Performance performance = measure(problem);
  std::optional<bool> valid;
  if (run.checker) valid = verify(problem);
  if (run.json_path) write_json(*run.json_path, problem.json, valid, performance);
  return valid.value_or(true) ? kExitSuccess : kFlatmmStyle.failure_code;
}

}  // namespace

int run_flatmm_program(const Program& program, int argc, const char* const* argv) {
  const auto run = [&](const CommandLine& line) { return run_problem(program.make_problem(line)); };
  return run_program(program.flags, argc, argv, run, kFlatmmStyle);
}

}  // namespace kiln::example
