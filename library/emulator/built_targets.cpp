#include "built_targets.hpp"

namespace kiln::emulator {

constinit const std::string_view kBuiltTargets = KILN_BUILT_TARGETS;

}  // namespace kiln::emulator
