// The options that an instance can have compiled in or out, as they appear in a case.
#pragma once

#include <span>

#include "kiln/attention_instances.hpp"
#include "support/attention_case.hpp"

namespace kiln::test {

struct Switch {
  Feature ForwardConfig::* feature;
  bool (*is_on)(const AttentionCase&);
  void (*set)(AttentionCase&, bool);

  bool agrees(const ForwardConfig& config, const AttentionCase& c) const {
    return config.*feature == Feature::kDynamic || (config.*feature == Feature::kOn) == is_on(c);
  }
};

std::span<const Switch> switches();

// The case with every switch set to agree with the instance, and with its data type and no larger
// head sizes.
AttentionCase suited(AttentionCase c, const ForwardConfig& config);

}  // namespace kiln::test
