// Serving in the sweep: attention's options for it, and its two other operations.
#pragma once

#include <string>

#include "support/append_call.hpp"
#include "support/attention_call.hpp"
#include "support/merge_call.hpp"
#include "support/random.hpp"

namespace kiln::test {

// Gives every other case a cache, splits and so on, as far as the aim takes them. An aim that is
// only for serving always gets some.
void draw_serving(Random& random, const ForwardInstance* aim, AttentionCase& c);

// A part's LSE is a float, in which huge scores leave no room for how many of them tie. So a call
// that may be cut into parts gets none.
void tame_merged_scores(AttentionCase& c);

// Every call of these two has one instance, so there is none to aim at.
struct AppendOperation {
  using Case = AppendCase;
  using Call = AppendCall;

  static std::nullptr_t aim(Random& /*random*/, Target /*target*/, const std::string& /*name*/) {
    return nullptr;
  }
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

struct MergeOperation : AppendOperation {
  using Case = MergeCase;
  using Call = MergeCall;

  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

}  // namespace kiln::test
