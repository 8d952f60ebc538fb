// The self-test of the kernels that pack, unpack and quantise. Their every byte is known.
#pragma once

#include <vector>

#include "trials.hpp"

namespace kiln::program {

// One for each kind of format. None if the helper is another.
std::vector<Trial> format_trials(const Helper& helper, const char* name);

}  // namespace kiln::program
