// tile_example_fmha_fwd: times one fmha_fwd() call and checks its result (docs/ck_tile.md).
#include <iostream>
#include <optional>
#include <string>

#include "common/command_line.hpp"
#include "common/report.hpp"
#include "fmha_fwd.hpp"
#include "forward/call.hpp"
#include "forward/check.hpp"
#include "forward/options.hpp"
#include "forward/summary.hpp"
#include "forward/tensors.hpp"

namespace kiln::example {
namespace {

int run(const CommandLine& line) {
  Random random = read_random(line);
  const ForwardOptions options = read_forward_options(line, random);
  const Work work = work_of(options);
  check_device(options.run, work);
  ForwardTensors tensors = make_tensors(options, random);
  const ForwardCall call(options, tensors);

  std::cout << describe(options) << std::flush;
  const float milliseconds = fmha_fwd(traits_of(options), call.args(), options.run.stream);
  if (milliseconds < 0) return report_failure(last_error());
  const Performance performance = performance_of(work, milliseconds);
  std::cout << performance << std::flush;

  std::string faults;
  std::optional<bool> valid;
  if (options.run.checker) {
    call.download(tensors);
    faults = find_faults(options, tensors, *options.run.checker);
    valid = faults.empty();
    std::cout << ", valid:" << (*valid ? 'y' : 'n');
  }
  std::cout << '\n' << std::flush;
  std::cerr << faults;
  if (options.run.json_path) {
    write_json(*options.run.json_path, json_fields(options), valid, performance);
  }
  return faults.empty() ? kExitSuccess : kExitFailure;
}

}  // namespace
}  // namespace kiln::example

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_program(forward_flags(), argc, argv, run);
}
