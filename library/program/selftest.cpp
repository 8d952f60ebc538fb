// kiln selftest
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <exception>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <stdexcept>

#include "catalogue.hpp"
#include "commands.hpp"
#include "kiln/host/environment.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "support/targets.hpp"
#include "trials.hpp"

namespace kiln::program {
namespace {

// A terminal gets one bar that redraws itself, and a log a line for each tenth.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total) : total_(total) {}

  void show(std::size_t done) const {
    if (!is_terminal_ && (done == 0 || 10 * done / total_ == 10 * (done - 1) / total_)) return;
    const std::size_t filled = kWidth * done / total_;
    clear();
    std::cerr << '[' << std::string(filled, '#') << std::string(kWidth - filled, '.') << "] "
              << done << '/' << total_ << (is_terminal_ ? "" : "\n");
  }

  void clear() const {
    if (is_terminal_) std::cerr << "\r\033[K";
  }

 private:
  static constexpr std::size_t kWidth = 40;

  std::size_t total_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

std::vector<Trial> trials_matching(Words patterns, const Device& device) {
  std::vector<Trial> trials;
  for (const Entry& entry : catalogue(patterns)) {
    std::ranges::move(trials_of(entry, device), std::back_inserter(trials));
  }
  if (trials.empty()) {
    const std::string target(name_of(device.target));
    throw std::runtime_error(patterns.empty() ? "this build has nothing for " + target +
                                                    "; add it to GPU_TARGETS"
                                              : "nothing that matches runs by itself on " + target);
  }
  if (patterns.empty()) std::ranges::move(layer_trials(device.target), std::back_inserter(trials));
  return trials;
}

reference::Verdict verdict_of(const Trial& trial) {
  try {
    return trial.run();
  } catch (const std::exception& error) {
    return {.failure = std::string("the call could not be made: ") + error.what()};
  }
}

// Returns whether all passed.
bool run_trials(const std::vector<Trial>& trials, std::ostream& report) {
  const ProgressBar bar(trials.size());
  std::size_t passed = 0;
  std::size_t done = 0;
  bar.show(done);
  for (const Trial& trial : trials) {
    // A memory fault can end the process, and the report's last line then names the kernel.
    report << trial.name << ": " << std::flush;
    const reference::Verdict verdict = verdict_of(trial);
    bar.clear();
    if (verdict.ok()) {
      ++passed;
      report << "ok, " << std::fixed << std::setprecision(2)
             << std::max({verdict.o_ratio, verdict.lse_ratio, verdict.gradient_ratio})
             << " of the bound\n";
    } else {
      const std::string text = "FAILED\n  " + verdict.failure + "\n  " + trial.replay + "\n";
      report << text;
      std::cout << trial.name << ": " << text << std::flush;
    }
    bar.show(++done);
    // A GPU that has faulted refuses all further work.
    if (!verdict.ok() && !runtime::synchronize(nullptr).ok()) break;
  }
  bar.clear();
  std::string summary =
      std::to_string(passed) + " passed, " + std::to_string(done - passed) + " failed";
  if (done < trials.size()) {
    summary += ", " + std::to_string(trials.size() - done) + " not run after a fault";
  }
  report << '\n' << summary << '\n' << std::flush;
  std::cout << summary << '\n';
  return passed == trials.size();
}

}  // namespace

int selftest(Words words) {
  constexpr std::string_view kReportFlag = "--report=";
  std::string path = "kiln-selftest.txt";
  std::vector<std::string> patterns;
  for (const std::string& word : words) {
    if (word.starts_with(kReportFlag)) {
      path = word.substr(kReportFlag.size());
    } else {
      patterns.push_back(word);
    }
  }
  reference::throw_if_error(host::environment().status);
  if (host::environment().pipeline != Pipeline::kAuto) {
    throw std::invalid_argument("KILN_PIPELINE: unset it, and choose instances with a pattern");
  }
  const std::vector<Trial> trials = trials_matching(patterns, test::current_device());

  std::ofstream report(path);
  const auto check_report = [&] {
    if (report) return;
    throw std::runtime_error("--report: cannot write '" + path + "': " + std::strerror(errno));
  };
  check_report();
  print_info(report);
  report << '\n' << std::flush;
  check_report();
  print_info(std::cout);
  std::cout << "report:    " << path << '\n' << std::flush;

  const bool passed = run_trials(trials, report);
  check_report();
  std::cout << "Please send " << path << " to Kiln's issue tracker, whatever the result.\n";
  return passed ? kExitSuccess : kExitFailure;
}

}  // namespace kiln::program
