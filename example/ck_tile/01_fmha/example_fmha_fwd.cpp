// tile_example_fmha_fwd: times one forward call and checks its result (docs/ck_tile.md).
#include <iostream>

#include "fmha_fwd.hpp"
#include "forward/cache_call.hpp"
#include "forward/call.hpp"
#include "forward/check.hpp"
#include "forward/options.hpp"
#include "forward/summary.hpp"
#include "forward/tensors.hpp"
#include "harness/command_line.hpp"
#include "harness/report.hpp"

namespace kiln::example {
namespace {

// An entry point that is not built may be named only in a discarded statement.
constexpr BuiltApis kBuilt{.splitkv = CK_TILE_FMHA_FWD_SPLITKV_API != 0,
                           .appendkv = CK_TILE_FMHA_FWD_APPENDKV_API != 0,
                           .pagedkv = CK_TILE_FMHA_FWD_PAGEDKV_API != 0};

float append(const ForwardOptions& options, const CacheCall& cache) {
  if constexpr (kBuilt.appendkv) {
    if (options.cache.appends()) {
      const auto [traits, args] = cache.appendkv();
      const float milliseconds = fmha_fwd_appendkv(traits, args, options.run.stream);
      if (milliseconds < 0) return milliseconds;
      // Each timed run turned Q further.
      cache.restore_queries();
      return fmha_fwd_appendkv(traits, args, {}) < 0 ? -1 : milliseconds;
    }
  }
  return 0;
}

float attend(const ForwardOptions& options, const fmha_fwd_args& plain, const CacheCall& cache) {
  if constexpr (kBuilt.pagedkv) {
    if (options.cache.route == Route::kPagedKv) {
      auto [traits, args] = cache.pagedkv();
      return fmha_fwd_pagedkv(traits, args, options.run.stream);
    }
  }
  if constexpr (kBuilt.splitkv) {
    if (options.cache.route == Route::kSplitKv) {
      const auto [traits, args] = cache.splitkv();
      return fmha_fwd_splitkv(traits, args, options.run.stream);
    }
  }
  return fmha_fwd(traits_of(options), plain, options.run.stream);
}

int run(const CommandLine& line) {
  Random random = read_random(line);
  const ForwardOptions options = read_forward_options(line, random, kBuilt);
  const Work work = work_of(options);
  check_device(options.run, work);
  ForwardTensors tensors = make_tensors(options, random);
  const ForwardCall call(options, tensors);
  const CacheCall cache(options, tensors, call.args());

  std::cout << describe(options) << std::flush;
  const float append_ms = append(options, cache);
  const float attend_ms = append_ms < 0 ? append_ms : attend(options, call.args(), cache);
  if (attend_ms < 0) return report_failure(last_error());
  const Performance performance = performance_of(work, append_ms + attend_ms);
  return conclude(options.run, performance, json_fields(options), [&] {
    call.download(tensors);
    return find_faults(options, tensors, *options.run.checker);
  });
}

}  // namespace
}  // namespace kiln::example

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_program(forward_flags(), argc, argv, run);
}
