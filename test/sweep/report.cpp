#include "sweep/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iomanip>

namespace kiln::test {
namespace {

std::array<char, 8192> note{};

void print_note(int signal) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, note.data(), std::strlen(note.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void print_row(std::ostream& out, const std::string& name, const Coverage::Tally& tally) {
  out << std::setw(6) << tally.runs << std::setw(7) << tally.o_ratio << std::setw(7)
      << tally.lse_ratio << std::setw(7) << tally.gradient_ratio << "  " << name << '\n';
}

}  // namespace

void Coverage::Tally::add(const reference::Verdict& verdict) {
  ++runs;
  o_ratio = std::max(o_ratio, verdict.o_ratio);
  lse_ratio = std::max(lse_ratio, verdict.lse_ratio);
  gradient_ratio = std::max(gradient_ratio, verdict.gradient_ratio);
}

void Coverage::add(const std::string& instance, const reference::Verdict& verdict) {
  total.add(verdict);
  instances[instance].add(verdict);
}

void Coverage::print(std::ostream& out, double seconds) const {
  out << std::fixed << std::setprecision(2)
      << "  runs      O    LSE  grads  (the worst error over its bound)\n";
  for (const auto& [name, tally] : instances) print_row(out, name, tally);
  print_row(out, "in all", total);
  out << calls << " calls, " << failures << " failed, in " << seconds << " s\n";
}

void print_note_on_fatal_signals() {
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGINT, SIGTERM}) {
    std::signal(signal, print_note);
  }
}

void note_running(const std::string& command) {
  std::snprintf(note.data(), note.size(), "\nKilled while running:\n  %s\n", command.c_str());
}

}  // namespace kiln::test
