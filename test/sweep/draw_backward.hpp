// Backward attention as an operation of the sweep.
#pragma once

#include <string>

#include "support/backward_call.hpp"
#include "support/backward_case.hpp"
#include "support/random.hpp"

namespace kiln::test {

struct BackwardOperation {
  using Case = BackwardCase;
  using Call = BackwardCall;

  // The main kernel of that name, or with none any of the target's whose forward was built too.
  static const BackwardInstance* aim(Random& random, Target target, const std::string& name);

  static Case draw(Random& random, int max_length, const BackwardInstance* aim = nullptr);
};

}  // namespace kiln::test
