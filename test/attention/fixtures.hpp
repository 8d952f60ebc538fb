// GoogleTest fixtures that repeat a test on each target, or on each kind of kernel of each target.
// They find their instances in the build's table, so no test names a tile or depends on a receipt.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "kiln/attention_instances.hpp"
#include "support/attention_call.hpp"
#include "support/attention_case.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::test {

// From the slowest to the fastest. kV2 and kV3 are the specialised instances of those pipelines.
// The decode kernel has tests of its own.
enum class Kind { kGeneral, kV2, kV3, kDecode };

const char* name_of(Kind kind);
inline void PrintTo(Kind kind, std::ostream* out) { *out << name_of(kind); }

Kind kind_of(const ForwardInstance& instance);

// The dispatcher's choice for a common call.
Kind fastest_kind(Target target);

// One sequence, with its LSE.
AttentionCase shaped(int seqlen_q, int seqlen_k);

// Sets the 64 channels of a row in the first head.
void set_row(const TensorView<void>& view, DataType type, int row, float value);

// Runs the case on each instance, and returns the verdict with the largest error in O. A failure
// prints the command that replays it.
Verdict expect_right_on(const std::vector<const ForwardInstance*>& instances,
                        const AttentionCase& c, const AttentionCall::Edit& edit = {});

struct Platform {
  Target target;
  Kind kind = Kind::kGeneral;
  std::string name;
  // Which instances the tests are about. With none, those of 16 bits that take the case as it is.
  std::function<bool(const ForwardConfig&)> subject{};
  bool narrow_cache = false;  // Its instances take 8-bit keys and values under 16-bit queries.
};

inline void PrintTo(const Platform& platform, std::ostream* out) { *out << platform.name; }

std::vector<Platform> each_target();
std::vector<Platform> each_kind();
// The kinds of which the build has a 16-bit instance with the feature. The general one always does.
std::vector<Platform> each_kind_with(Feature ForwardConfig::* feature);
// Each built data type of this size, on each kind that has it.
std::vector<Platform> each_type_of(int bytes);
std::vector<Platform> each_kind_with_narrow_cache();
// Those, and each target's decode kernel.
std::vector<Platform> with_decode(std::vector<Platform> platforms);

class PlatformTest : public testing::TestWithParam<Platform> {
 protected:
  struct Fit {
    AttentionCase c;
    std::vector<const ForwardInstance*> instances;
  };

  // The platform's instances that come nearest to the case, one for each tile of a bucket, and the
  // case suited to them. Throws if the build has none.
  static Fit fit(const AttentionCase& c);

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
