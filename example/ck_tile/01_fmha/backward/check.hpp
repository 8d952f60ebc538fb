// Judges a backward call's outputs against float64, by upstream's tolerances.
#pragma once

#include <string>

#include "backward/options.hpp"
#include "backward/tensors.hpp"
#include "kiln/reference/attention.hpp"

namespace kiln::example {

// A line for each fault, so nothing if the outputs are right and their padding is untouched.
std::string find_faults(const BackwardOptions& options, BackwardTensors& tensors,
                        reference::Processor processor);

}  // namespace kiln::example
