// The CMake options that build every instance which the tile tables have for a call.
#pragma once

#include <string>

#include "questions.hpp"

namespace kiln::program {

std::string options_for(const ForwardQuestion& question, bool decodes);
std::string options_for(const BackwardQuestion& question);
std::string options_for(const GemmQuestion& question);
std::string options_for(const ExpertsQuestion& question);

}  // namespace kiln::program
