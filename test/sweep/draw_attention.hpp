// Forward attention as an operation of the sweep.
#pragma once

#include <string>

#include "support/attention_call.hpp"
#include "support/attention_case.hpp"
#include "support/random.hpp"

namespace kiln::test {

struct AttentionOperation {
  using Case = AttentionCase;
  using Call = AttentionCall;

  // The instance of that name. With none, for every other call, one of the target's specialised
  // instances: free draws would seldom meet all their options.
  static const ForwardInstance* aim(Random& random, Target target, const std::string& name);

  static Case draw(Random& random, int max_length, const ForwardInstance* aim = nullptr);
};

}  // namespace kiln::test
