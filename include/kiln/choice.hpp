// What every operation's instances share: their features, and the account of a choice among them.
#pragma once

#include <string>
#include <vector>

#include "kiln/status.hpp"

namespace kiln {

// A feature that is kOff or kOn costs the kernel no test; a kDynamic one serves both kinds of call.
enum class Feature { kOff, kOn, kDynamic };

template <class Instance>
struct Candidate {
  const Instance* instance;
  const char* refusal;  // Null if the instance can serve the call.
};

template <class Instance>
struct Choice {
  Status status;  // What the call would say before it launched.
  const Instance* chosen = nullptr;
  // The instances of the device's family that take the call's data type and head sizes, best first.
  std::vector<Candidate<Instance>> candidates{};
  // If sequences are routed by their lengths, it takes those of few queries from the chosen one.
  const Instance* for_short_sequences = nullptr;

  // The chosen instance, and why each better one lost: a line each.
  std::string describe() const {
    if (status.ok() && chosen == nullptr) return "the call has no rows, so nothing is launched\n";
    std::string text = (chosen != nullptr ? chosen->name : status.message()) + "\n";
    if (for_short_sequences != nullptr) {
      text += std::string("  for sequences of few queries, ") + for_short_sequences->name + "\n";
    }
    for (const auto& [instance, refusal] : candidates) {
      if (refusal == nullptr) break;
      text += std::string("  not ") + instance->name + ": " + refusal + "\n";
    }
    return text;
  }
};

}  // namespace kiln
