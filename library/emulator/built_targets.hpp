// GPU_TARGETS. It stands apart so that ccache can serve the rest of the library to every build.
#pragma once

#include <string_view>

namespace kiln::emulator {

extern const std::string_view kBuiltTargets;  // Separated by commas.

}  // namespace kiln::emulator
