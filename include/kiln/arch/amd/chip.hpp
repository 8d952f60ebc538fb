// Which AMD chip the code runs on, for the few instructions that differ within a family.
#pragma once

#include "kiln/config.hpp"
#include "kiln/types.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/instructions.hpp"
#endif

namespace kiln::arch::amdgcn {

#if defined(KILN_BACKEND_EMULATOR)

// One emulated kernel plays every chip of its family.
inline Target chip() { return emulator::running_target(); }

#else

KILN_HOST_DEVICE constexpr Target chip() {
#if defined(__gfx908__)
  return Target::kGfx908;
#elif defined(__gfx90a__)
  return Target::kGfx90a;
#elif defined(__gfx950__)
  return Target::kGfx950;
#elif defined(__gfx1200__)
  return Target::kGfx1200;
#elif defined(__gfx1201__)
  return Target::kGfx1201;
#elif defined(__gfx1250__)
  return Target::kGfx1250;
#else
  return Target::kGfx942;  // Or a pass that compiles no kernel.
#endif
}

#endif

}  // namespace kiln::arch::amdgcn
