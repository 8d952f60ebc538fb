// The operations that every target has, on AMD. Only builtins are used, so no device library is
// linked.
#pragma once

#include "kiln/config.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/wave.hpp"

namespace kiln::arch {
template <int kLanes>
using AmdWave = EmulatedWave<kLanes>;
}
#else
#include <cstdint>

#include "kiln/arch/amd/chip.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/float16.hpp"

namespace kiln::arch {

template <class T, int kSize>
using Native = T __attribute__((ext_vector_type(kSize)));

template <class T>
KILN_DEVICE auto* lds_pointer(std::uint32_t address) {
  return reinterpret_cast<__attribute__((address_space(3))) T*>(std::uintptr_t{address});
}

template <class T>
KILN_DEVICE auto* global_pointer(const void* pointer) {
  return reinterpret_cast<__attribute__((address_space(1))) T*>(
      reinterpret_cast<std::uintptr_t>(pointer));
}

template <int kLanes>
struct AmdWave {
  static constexpr int kWaveSize = kLanes;

  KILN_DEVICE static int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
  // What is derived from it is worked out where it is used, and holds no registers before that.
  KILN_DEVICE static unsigned unhoisted_thread_index() {
    unsigned index = thread_index();
    asm volatile("" : "+v"(index));
    return index;
  }
  KILN_DEVICE static int lane() { return __builtin_amdgcn_workitem_id_x() % kWaveSize; }
  KILN_DEVICE static int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
  // The entry point declares all of LDS as one variable, which so starts at zero.
  KILN_DEVICE static std::uint32_t shared_base() {
    // Given a known zero, the compiler turns additions to an address into ORs. Those do not fold
    // into an instruction's offset, and each then takes a register.
    std::uint32_t base = 0;
    asm("" : "+s"(base));
    return base;
  }
  // It orders LDS alone. A fence over global memory would empty gfx12's first cache.
  KILN_DEVICE static void sync_block() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
  }
  // A wave's lanes run in step, so this only keeps the compiler from reordering their accesses.
  KILN_DEVICE static void sync_wave() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
  }

  KILN_DEVICE static std::uint32_t shuffle_xor(std::uint32_t value, int mask) {
    return __builtin_amdgcn_ds_bpermute((lane() ^ mask) * 4, value);
  }
  KILN_DEVICE static std::uint64_t ballot(bool predicate) {
    if constexpr (kWaveSize == 32) {
      return __builtin_amdgcn_ballot_w32(predicate);
    } else {
      return __builtin_amdgcn_ballot_w64(predicate);
    }
  }
  KILN_DEVICE static bool any(bool predicate) { return ballot(predicate) != 0; }
  KILN_DEVICE static int count_lanes(std::uint64_t lanes) { return __builtin_popcountll(lanes); }
  // Moves a value that all lanes agree on to a scalar register.
  KILN_DEVICE static int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

  template <int kWords>
  KILN_DEVICE static Words<kWords> load_shared(std::uint32_t address) {
    const Native<std::uint32_t, kWords> words =
        *lds_pointer<Native<std::uint32_t, kWords>>(address);
    return bit_cast<Words<kWords>>(words);
  }
  KILN_DEVICE static void store_shared(std::uint32_t address, const Vector& vector) {
    *lds_pointer<Native<std::uint32_t, 4>>(address) = bit_cast<Native<std::uint32_t, 4>>(vector);
  }
  template <class Bits>
  KILN_DEVICE static void store_shared_scalar(std::uint32_t address, Bits bits) {
    *lds_pointer<Bits>(address) = bits;
  }
  KILN_DEVICE static void store_shared_pair(std::uint32_t address, const Words<2>& words) {
    *lds_pointer<Native<std::uint32_t, 2>>(address) = bit_cast<Native<std::uint32_t, 2>>(words);
  }
  // Through a generic pointer it could be a flat load, which every wait for LDS would wait for.
  KILN_DEVICE static Vector load_global(const void* pointer) {
    const Native<std::uint32_t, 4> words = *global_pointer<Native<std::uint32_t, 4>>(pointer);
    return bit_cast<Vector>(words);
  }
  KILN_DEVICE static void store_global(void* pointer, const Vector& vector) {
    *static_cast<Native<std::uint32_t, 4>*>(pointer) = bit_cast<Native<std::uint32_t, 4>>(vector);
  }
  // The builtin gives the hardware's addition, which needs ordinary device memory. gfx908 has no
  // such builtin, and there the compiler chooses.
  KILN_DEVICE static void atomic_add(float* sum, float value) {
    if constexpr (amdgcn::chip() == Target::kGfx908) {
      __hip_atomic_fetch_add(sum, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    } else {
      __builtin_amdgcn_global_atomic_fadd_f32(global_pointer<float>(sum), value);
    }
  }

  KILN_DEVICE static std::uint32_t atomic_increment(std::uint32_t* counter) {
    return __atomic_fetch_add(counter, 1U, __ATOMIC_RELAXED);
  }

  KILN_DEVICE static float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
  // Rounded: never fused with an addition.
  KILN_DEVICE static float multiply(float a, float b) { return __builtin_fmaf(a, b, 0.F); }
  KILN_DEVICE static float max(float a, float b) { return __builtin_fmaxf(a, b); }
  KILN_DEVICE static float max_above(float least, float a, float b) {
    return max(max(least, a), b);
  }
  KILN_DEVICE static float exp2(float x) {
    return CK_TILE_FMHA_FWD_FAST_EXP2 != 0 ? __builtin_amdgcn_exp2f(x) : __builtin_exp2f(x);
  }
  // These two take normal numbers.
  KILN_DEVICE static float log2(float x) { return __builtin_amdgcn_logf(x); }
  KILN_DEVICE static float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

  KILN_DEVICE static float to_float(Bf16 value) { return value.to_float(); }
  KILN_DEVICE static float to_float(Fp16 value) { return bit_cast<_Float16>(value); }

  // Four 8-bit values. The same instructions mean FNUZ on gfx942, and OCP on later chips.
  template <class T>
    requires(amdgcn::chip() != Target::kGfx908 && amdgcn::chip() != Target::kGfx90a &&
             T::kFnuz == (amdgcn::chip() == Target::kGfx942))
  KILN_DEVICE static Array<float, 4> widen(std::uint32_t word) {
    Native<float, 2> low;
    Native<float, 2> high;
    if constexpr (T::kFractionBits == 3) {
      low = __builtin_amdgcn_cvt_pk_f32_fp8(word, false);
      high = __builtin_amdgcn_cvt_pk_f32_fp8(word, true);
    } else {
      low = __builtin_amdgcn_cvt_pk_f32_bf8(word, false);
      high = __builtin_amdgcn_cvt_pk_f32_bf8(word, true);
    }
    return {low[0], low[1], high[0], high[1]};
  }

  template <class T>
  KILN_DEVICE static std::uint32_t pack(float low, float high) {
    // gfx950 and gfx1250 have one instruction for either; elsewhere the compiler spells bf16's out.
    using Element = std::conditional_t<T::kType == DataType::kFp16, _Float16, __bf16>;
    return bit_cast<std::uint32_t>(
        __builtin_convertvector((Native<float, 2>{low, high}), Native<Element, 2>));
  }
};

}  // namespace kiln::arch
#endif
