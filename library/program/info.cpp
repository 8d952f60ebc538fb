// kiln info
#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "catalogue.hpp"
#include "commands.hpp"
#include "kiln/host/environment.hpp"
#include "kiln/host/runtime.hpp"
#include "support/targets.hpp"

namespace kiln::program {
namespace {

std::string device_text() {
  int index = 0;
  Device device{};
  Status status = runtime::current_device(index);
  if (status.ok()) status = runtime::describe_device(index, device);
  if (!status.ok()) return "none (" + status.message() + ")";
  return (test::kEmulated ? "emulated " : "") + std::string(name_of(device.target)) + ", " +
         std::to_string(device.compute_units) + " compute units, " +
         std::to_string(device.l2_bytes / 1024) + " KiB of L2";
}

}  // namespace

void print_info(std::ostream& out) {
  out << "version:   " KILN_VERSION_TEXT "\n"
      << "back end:  " << runtime::kBackendName << '\n'
      << "compiler:  " KILN_COMPILER_TEXT "\n"
      << "targets:   " KILN_TARGET_LIST "\n"
      << "device:    " << device_text() << '\n';
  const std::vector<Entry> entries = catalogue();
  const char* separator = "instances: ";
  for (const std::string_view operation : kOperations) {
    out << separator << std::ranges::count(entries, operation, &Entry::operation) << ' '
        << operation;
    separator = ", ";
  }
  out << (KILN_IS_TRACED ? ", by a trace\n" : "\n");
  for (const char* name : {"KILN_TARGET", "KILN_PIPELINE", "KILN_CHECK", "KILN_LOG"}) {
    const std::string_view value = host::environment_variable(name);
    if (!value.empty()) out << "setting:   " << name << '=' << value << '\n';
  }
}

int info(Words words) {
  if (!words.empty()) throw std::invalid_argument(words.front() + ": info takes no arguments");
  print_info(std::cout);
  return kExitSuccess;
}

}  // namespace kiln::program
