// A GoogleTest fixture that plays every target, or Hopper alone.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/targets.hpp"

namespace kiln::test {

class OnTarget : public testing::TestWithParam<Target> {
  ScopedOptions options_{{.target = GetParam()}};
};

inline std::vector<Target> hopper_targets() {
  std::vector<Target> found = targets();
  std::erase_if(found, [](Target target) { return family_of(target) != Family::kSm90; });
  return found;
}

}  // namespace kiln::test

#define KILN_RUN_ON_EVERY_TARGET(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::kiln::test::targets()), \
                           [](const auto& test) { return std::string(name_of(test.param)); })

// A build for other chips has no such tests.
#define KILN_RUN_ON_HOPPER(suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::kiln::test::hopper_targets()),         \
                           [](const auto& test) { return std::string(name_of(test.param)); }); \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite)
