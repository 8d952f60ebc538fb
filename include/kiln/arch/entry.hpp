// The one GPU entry point, which runs any Kernel: a type with Arch, Params, kName, kThreads,
// kBlocksPerCu, kSharedBytes and run(params).
//
// A file may be compiled for chips outside its kernel's family. There the entry point is a trap,
// which the dispatcher never reaches.
#pragma once

#include "kiln/config.hpp"

#if defined(KILN_BACKEND_HIP)
#include "kiln/arch/amd/chip.hpp"
#endif

namespace kiln::arch {

// The block's size is always stated: without it, a large block could not be launched at all.
template <class Kernel>
inline constexpr int kBoundBlocks = CK_TILE_USE_LAUNCH_BOUNDS != 0 ? Kernel::kBlocksPerCu : 1;

#if defined(KILN_BACKEND_EMULATOR)

template <class Kernel>
void entry(const void* params) {
  Kernel::run(*static_cast<const typename Kernel::Params*>(params));
}

#elif defined(KILN_BACKEND_HIP)

// The waves that must fit each of a compute unit's four execution units. gfx908 keeps half of its
// registers for results alone, so what suits the rest of its family would spill there.
template <class Kernel>
inline constexpr int kWavesPerUnit =
    ((amdgcn::chip() == Target::kGfx908 ? 1 : kBoundBlocks<Kernel>)*Kernel::kThreads /
         Kernel::Arch::kWaveSize +
     3) /
    4;

template <class Kernel>
__attribute__((global, amdgpu_flat_work_group_size(Kernel::kThreads, Kernel::kThreads),
               amdgpu_waves_per_eu(kWavesPerUnit<Kernel>))) void
entry(const typename Kernel::Params /*params*/) {
  if constexpr (Kernel::Arch::kCompiling) {
    // The only variable in LDS, and so at address 0. Its size is then in the code object.
    if constexpr (Kernel::kSharedBytes > 0) {
      __attribute__((shared)) char memory[Kernel::kSharedBytes];
      asm volatile("" ::"s"((__attribute__((address_space(3))) char*)memory));
    }
    // Read in place, a parameter is loaded when it is needed. From the argument, all would be
    // loaded at the start and hold their registers.
    Kernel::run(*(const typename Kernel::Params*)__builtin_amdgcn_kernarg_segment_ptr());
  } else {
    __builtin_trap();
  }
}

#else

// The copy engine reads its tensor maps straight from the parameters.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kBoundBlocks<Kernel>)
    entry(const __grid_constant__ typename Kernel::Params params) {
  if constexpr (Kernel::Arch::kCompiling) {
    Kernel::run(params);
  } else {
    __trap();
  }
}

#endif

}  // namespace kiln::arch
