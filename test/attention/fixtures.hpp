// GoogleTest fixtures that repeat a test on each target, or on each kind of kernel of each target.
// They find their instances in the build's table, so no test names a tile or depends on a receipt.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "kiln/attention_instances.hpp"
#include "support/attention_call.hpp"
#include "support/attention_case.hpp"
#include "support/targets.hpp"

namespace kiln::test {

// kV2 and kV3 are the specialised instances of those pipelines.
enum class Kind { kGeneral, kV2, kV3 };

Kind kind_of(const ForwardInstance& instance);

// The dispatcher's choice for a common call.
Kind fastest_kind(Target target);

// Runs the case on the instance. A failure prints the command that replays it.
Verdict expect_right_on(const ForwardInstance& instance, const AttentionCase& c,
                        const AttentionCall::Edit& edit = {});

struct Platform {
  Target target;
  Kind kind = Kind::kGeneral;
  std::string name;
};

std::vector<Platform> each_target();
std::vector<Platform> each_kind();

class PlatformTest : public testing::TestWithParam<Platform> {
 protected:
  struct Fit {
    AttentionCase c;
    const ForwardInstance* instance;
  };

  // The instance of this kind that takes the case's mode and mask, and comes nearest to its data
  // type, LSE and head sizes; and the case, with those three changed to suit it. Throws if the
  // build has none.
  static Fit fit(AttentionCase c);

  static Verdict expect_right(const AttentionCase& c, const AttentionCall::Edit& edit = {});

  // As expect_right(), for a case whose data type matters.
  static Verdict expect_right_in_type(const AttentionCase& c, const AttentionCall::Edit& edit = {});

 private:
  ScopedOptions options_{{.target = GetParam().target}};
};

}  // namespace kiln::test

#define KILN_TEST_SUITE_ON(Suite, platforms)                      \
  class Suite : public PlatformTest {};                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(platforms), \
                           [](const auto& info) { return info.param.name; })
