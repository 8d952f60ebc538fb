// Forward attention as an operation of the sweep.
#pragma once

#include "support/attention_call.hpp"
#include "support/attention_case.hpp"
#include "support/random.hpp"

namespace kiln::test {

struct AttentionOperation {
  using Case = AttentionCase;
  using Call = AttentionCall;

  static Case draw(Random& random, int max_length);
};

}  // namespace kiln::test
