// The operations that every target has, on NVIDIA.
#pragma once

#include "kiln/config.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/wave.hpp"

namespace kiln::arch {
using NvidiaWave = EmulatedWave<32>;
}
#else
#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/float16.hpp"

namespace kiln::arch {

struct NvidiaWave {
  static constexpr int kWaveSize = 32;
  static constexpr unsigned kAllLanes = 0xffffffffU;

  KILN_DEVICE static int thread_index() { return threadIdx.x; }
  // What is derived from it is worked out where it is used, and holds no registers before that.
  KILN_DEVICE static unsigned unhoisted_thread_index() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
  }
  KILN_DEVICE static int lane() { return threadIdx.x % kWaveSize; }
  KILN_DEVICE static int block_index() { return blockIdx.x; }
  KILN_DEVICE static int block_count() { return gridDim.x; }
  KILN_DEVICE static std::uint32_t shared_base() {
    extern __shared__ __align__(1024) unsigned char shared_memory[];
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared_memory));
  }
  KILN_DEVICE static void sync_block() { __syncthreads(); }
  KILN_DEVICE static void sync_wave() { __syncwarp(); }

  KILN_DEVICE static std::uint32_t shuffle_xor(std::uint32_t value, int mask) {
    return __shfl_xor_sync(kAllLanes, value, mask);
  }
  KILN_DEVICE static bool any(bool predicate) { return __any_sync(kAllLanes, predicate); }
  KILN_DEVICE static std::uint64_t ballot(bool predicate) {
    return __ballot_sync(kAllLanes, predicate);
  }
  KILN_DEVICE static int count_lanes(std::uint64_t lanes) {
    return __popc(static_cast<unsigned>(lanes));
  }
  // Tells the compiler that all lanes agree on a value, so that it may use a uniform register.
  KILN_DEVICE static int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

  template <int kWords>
  KILN_DEVICE static Words<kWords> load_shared(std::uint32_t address) {
    Words<kWords> v;
    if constexpr (kWords == 1) {
      asm volatile("ld.shared.b32 %0, [%1];" : "=r"(v[0]) : "r"(address) : "memory");
    } else if constexpr (kWords == 2) {
      asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                   : "=r"(v[0]), "=r"(v[1])
                   : "r"(address)
                   : "memory");
    } else {
      static_assert(kWords == 4);
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                   : "r"(address)
                   : "memory");
    }
    return v;
  }
  KILN_DEVICE static void store_shared(std::uint32_t address, const Vector& v) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v[0]), "r"(v[1]),
                 "r"(v[2]), "r"(v[3])
                 : "memory");
  }
  KILN_DEVICE static void store_shared_scalar(std::uint32_t address, std::uint32_t bits) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(bits) : "memory");
  }
  KILN_DEVICE static void store_shared_scalar(std::uint32_t address, std::uint16_t bits) {
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(address), "h"(bits) : "memory");
  }
  KILN_DEVICE static void store_shared_pair(std::uint32_t address, const Words<2>& v) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(v[0]), "r"(v[1])
                 : "memory");
  }
  KILN_DEVICE static void store_global(void* pointer, const Vector& v) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(pointer), "r"(v[0]), "r"(v[1]),
                 "r"(v[2]), "r"(v[3]));
  }
  KILN_DEVICE static std::uint32_t atomic_increment(std::uint32_t* counter) {
    return atomicAdd(counter, 1U);
  }
  KILN_DEVICE static void atomic_add(float* sum, float value) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value));
  }

  KILN_DEVICE static float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
  // Rounded: never fused with an addition.
  KILN_DEVICE static float multiply(float a, float b) { return __fmul_rn(a, b); }
  KILN_DEVICE static float max(float a, float b) { return fmaxf(a, b); }
  // `least` is not negative, so the bits order as integers, which Hopper compares three at a time.
  KILN_DEVICE static float max_above(float least, float a, float b) {
    return bit_cast<float>(__vimax3_s32(bit_cast<int>(least), bit_cast<int>(a), bit_cast<int>(b)));
  }
  // `most` has its sign bit set, so the largest bits are the smallest number.
  KILN_DEVICE static float min_below(float most, float a, float b) {
    return bit_cast<float>(
        __vimax3_u32(bit_cast<unsigned>(most), bit_cast<unsigned>(a), bit_cast<unsigned>(b)));
  }
  KILN_DEVICE static float exp2(float x) {
    if constexpr (CK_TILE_FMHA_FWD_FAST_EXP2 != 0) {
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    } else {
      asm("ex2.approx.f32 %0, %0;" : "+f"(x));
    }
    return x;
  }
  // To eleven bits.
  KILN_DEVICE static float rough_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
  // These two take normal numbers.
  KILN_DEVICE static float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  KILN_DEVICE static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  KILN_DEVICE static float to_float(Bf16 value) { return value.to_float(); }
  KILN_DEVICE static float to_float(Fp16 value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
  }

  template <class T>
  KILN_DEVICE static std::uint32_t pack(float low, float high) {
    std::uint32_t word;
    if constexpr (T::kType == DataType::kFp16) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    }
    return word;
  }

#if __CUDA_ARCH__ >= 890
  // To OCP's 8-bit formats, as Float8::from_float() rounds.
  template <class T>
    requires(T::kType == DataType::kE4m3 || T::kType == DataType::kE5m2)
  KILN_DEVICE static std::uint32_t narrow(const Array<float, 4>& x) {
    Array<std::uint16_t, 2> pairs;
    KILN_UNROLL
    for (int i = 0; i < 2; ++i) {
      if constexpr (T::kType == DataType::kE4m3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
            : "=h"(pairs[i])
            : "f"(x[2 * i + 1]), "f"(x[2 * i]));
      } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;"
            : "=h"(pairs[i])
            : "f"(x[2 * i + 1]), "f"(x[2 * i]));
      }
    }
    return bit_cast<std::uint32_t>(pairs);
  }
#endif
};

}  // namespace kiln::arch
#endif
