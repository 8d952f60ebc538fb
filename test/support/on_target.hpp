// A GoogleTest fixture that plays every target.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "support/targets.hpp"

namespace kiln::test {

class OnTarget : public testing::TestWithParam<Target> {
  ScopedOptions options_{{.target = GetParam()}};
};

}  // namespace kiln::test

#define KILN_RUN_ON_EVERY_TARGET(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::kiln::test::targets()), \
                           [](const auto& test) { return std::string(name_of(test.param)); })
