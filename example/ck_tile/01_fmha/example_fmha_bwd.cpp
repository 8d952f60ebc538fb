// tile_example_fmha_bwd: times one fmha_bwd() call and checks its result (docs/backward.md).
#include <iostream>

#include "backward/call.hpp"
#include "backward/check.hpp"
#include "backward/options.hpp"
#include "backward/summary.hpp"
#include "backward/tensors.hpp"
#include "fmha_bwd.hpp"
#include "harness/command_line.hpp"
#include "harness/report.hpp"

namespace kiln::example {
namespace {

int run(const CommandLine& line) {
  Random random = read_random(line);
  const BackwardOptions options = read_backward_options(line, random);
  const RunOptions& run = options.forward.run;
  const Work work = work_of(options);
  check_device(run, work);
  BackwardTensors tensors = make_tensors(options, random);
  BackwardCall call(options, tensors);

  std::cout << describe(options) << std::flush;
  const float milliseconds = fmha_bwd(traits_of(options), call.args(), run.stream);
  if (milliseconds < 0) return report_failure(last_error());
  if (run.checker && (run.stream.cold_niters_ > 0 || run.stream.nrepeat_ > 1)) {
    call.zero_dq_acc();  // Each run has added to it.
    if (fmha_bwd(traits_of(options), call.args(), {}) < 0) return report_failure(last_error());
  }
  return conclude(run, performance_of(work, milliseconds), json_fields(options), [&] {
    call.download(tensors);
    return find_faults(options, tensors, *run.checker);
  });
}

}  // namespace
}  // namespace kiln::example

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_program(backward_flags(), argc, argv, run);
}
