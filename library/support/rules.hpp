// What flaw_of() is written with.
#pragma once

#include <stdexcept>
#include <string>

#include "support/tensor.hpp"

namespace kiln::test {

// Keeps the first rule that is broken.
struct Rules {
  std::string flaw;

  void require(bool holds, const std::string& field, const char* rule) {
    if (!holds && flaw.empty()) flaw = field + ": " + rule;
  }
};

// Throws std::invalid_argument if the case has a flaw.
template <class Case>
Case checked(const Case& c) {
  if (const std::string flaw = flaw_of(c); !flaw.empty()) throw std::invalid_argument(flaw);
  return c;
}

inline void check_output(Rules& rules, const std::string& name, const Layout& layout) {
  for (const Axis& axis : {layout.batch, layout.head, layout.row}) {
    rules.require(axis.gap >= 0 && axis.step == Step::kForward, name,
                  "an output steps forward, and does not overlap");
  }
}

}  // namespace kiln::test
