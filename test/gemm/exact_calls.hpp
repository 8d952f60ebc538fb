// What the tests of packing, quantising and sorting share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

#include "support/fields.hpp"

namespace kiln::test {

template <class Call, class Case = typename Call::Case>
void expect_exact(const Case& c) {
  EXPECT_EQ(Call(c).run().failure, "") << Case::kOperation << print_record(c);
}

template <class Args>
using NamedFaults = std::initializer_list<std::pair<const char*, std::function<void(Args&)>>>;

// Each fault, alone in a valid call, must be refused under its field's name.
template <class Args, class Call>
void expect_refusals(const Args& valid, Call call, NamedFaults<Args> faults) {
  for (const auto& [name, edit] : faults) {
    Args args = valid;
    edit(args);
    EXPECT_THAT(call(args).message(), testing::StartsWith(std::string(name) + ": "));
  }
}

}  // namespace kiln::test
