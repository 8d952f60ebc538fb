// Judges a forward call's outputs against float64, by upstream's tolerances.
#pragma once

#include <string>

#include "forward/options.hpp"
#include "forward/tensors.hpp"
#include "kiln/reference/attention.hpp"

namespace kiln::example {

// A line for each fault, so nothing if the outputs are right and their padding is untouched.
std::string find_faults(const ForwardOptions& options, ForwardTensors& tensors,
                        reference::Processor processor);

std::string random_byte_faults(const AttentionArgs& host_args, AttentionTensor& bytes);

}  // namespace kiln::example
