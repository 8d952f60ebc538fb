// GoogleTest fixtures that repeat a test on each target, or on each kind of kernel of each target.
// They find their instances in the build's table, so no test names a tile or depends on a receipt.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "kiln/attention_instances.hpp"
#include "support/attention_call.hpp"
#include "support/attention_case.hpp"
#include "support/targets.hpp"

namespace kiln::test {

// From the slowest to the fastest. kV2 and kV3 are the specialised instances of those pipelines.
enum class Kind { kGeneral, kV2, kV3 };

const char* name_of(Kind kind);
inline void PrintTo(Kind kind, std::ostream* out) { *out << name_of(kind); }

Kind kind_of(const ForwardInstance& instance);

// The dispatcher's choice for a common call.
Kind fastest_kind(Target target);

// Runs the case on each instance, and returns the verdict with the largest error in O. A failure
// prints the command that replays it.
Verdict expect_right_on(const std::vector<const ForwardInstance*>& instances,
                        const AttentionCase& c, const AttentionCall::Edit& edit = {});

struct Platform {
  Target target;
  Kind kind = Kind::kGeneral;
  std::string name;
};

inline void PrintTo(const Platform& platform, std::ostream* out) { *out << platform.name; }

std::vector<Platform> each_target();
std::vector<Platform> each_kind();

class PlatformTest : public testing::TestWithParam<Platform> {
 protected:
  struct Fit {
    AttentionCase c;
    std::vector<const ForwardInstance*> instances;
  };

  // The instances of this kind that take the case's mode and mask, and come nearest to its data
  // type, LSE and head sizes: one for each tile of a bucket. And the case, with those three changed
  // to suit them. Throws if the build has none.
  static Fit fit(AttentionCase c);

  static Verdict expect_right(const AttentionCase& c, const AttentionCall::Edit& edit = {});

  // As expect_right(), for a case whose data type matters.
  static Verdict expect_right_in_type(const AttentionCase& c, const AttentionCall::Edit& edit = {});

 private:
  ScopedOptions options_{{.target = GetParam().target}};
};

}  // namespace kiln::test

#define KILN_RUN_ON(Suite, platforms)                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(platforms), \
                           [](const auto& info) { return info.param.name; })
