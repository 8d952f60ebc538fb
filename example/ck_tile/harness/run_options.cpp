#include "harness/run_options.hpp"

#include <iostream>
#include <string_view>

#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

RunOptions read_run_options(const CommandLine& line, std::string_view check_flag) {
  RunOptions options;
  if (const int level = line.integer(check_flag, 0, 2); level > 0) {
    options.checker = level == 1 ? reference::Processor::kCpu : reference::Processor::kDevice;
  }
  options.stream = {.time_kernel_ = true,
                    .log_level_ = line.boolean("kname") ? 1 : 0,
                    .cold_niters_ = line.integer("warmup", 0),
                    .nrepeat_ = line.integer("repeat", 1),
                    .is_gpu_timer_ = line.choice<bool>("timer", {{"gpu", true}, {"cpu", false}})};
  if (line.boolean("json")) {
    options.json_path = line.text("jsonfile");
  } else {
    line.ignore({"jsonfile"}, "because -json=0");
  }
  return options;
}

void check_device(const RunOptions& options, const Work& work) {
  int index = 0;
  Device device;
  reference::throw_if_error(runtime::current_device(index));
  reference::throw_if_error(runtime::describe_device(index, device));

  constexpr double kSlowFlops = 1e11;
  const double runs = static_cast<double>(options.stream.cold_niters_) + options.stream.nrepeat_;
  if (std::string_view(runtime::kBackendName) == "emulator" && work.flops * runs > kSlowFlops) {
    std::cerr << "warning: the emulator is slow at this size; try smaller sizes and "
                 "-warmup=0 -repeat=1\n";
  }
}

int conclude(const RunOptions& options, const Performance& performance,
             const std::vector<JsonField>& fields,
             const std::function<std::string()>& find_faults) {
  std::cout << performance << std::flush;
  std::string faults;
  std::optional<bool> valid;
  if (options.checker) {
    faults = find_faults();
    valid = faults.empty();
    std::cout << ", valid:" << (*valid ? 'y' : 'n');
  }
  std::cout << '\n' << std::flush;
  std::cerr << faults;
  if (options.json_path) write_json(*options.json_path, fields, valid, performance);
  return faults.empty() ? kExitSuccess : kExitFailure;
}

}  // namespace kiln::example
