// The calls with which the self-test checks an instance.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "catalogue.hpp"
#include "kiln/reference/verdict.hpp"

namespace kiln::program {

struct Trial {
  std::string name;
  std::string replay;  // A command that makes the same call.
  std::function<reference::Verdict()> run;
};

// None if the device does not run the instance, or if it only ever runs as part of another.
std::vector<Trial> trials_of(const Entry& entry, const Device& device);

// Mixtures of experts through the dispatcher, for the kernels around their products.
std::vector<Trial> layer_trials(Target target);

}  // namespace kiln::program
