// What a sweep covered, and what it was running when it was killed.
#pragma once

#include <map>
#include <ostream>
#include <string>

#include "kiln/reference/attention.hpp"

namespace kiln::test {

struct Coverage {
  struct Tally {
    int runs = 0;
    double o_ratio = 0;
    double lse_ratio = 0;
    double gradient_ratio = 0;

    void add(const reference::Verdict& verdict);
  };

  int calls = 0;
  int failures = 0;
  Tally total;
  std::map<std::string, Tally> instances;

  void add(const std::string& instance, const reference::Verdict& verdict);
  void print(std::ostream& out, double seconds) const;
};

// From now on, a crash or a termination (of a hung kernel, say) prints the latest note.
void print_note_on_fatal_signals();
void note_running(const std::string& command);

}  // namespace kiln::test
