// Instructions and scheduling hints that every AMD chip has, one to a function.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kiln/arch/amd/wave.hpp"
#include "kiln/config.hpp"
#include "kiln/numeric/basics.hpp"

namespace kiln::arch::amdgcn {

// Each byte of the selector, from 0 to 7, picks a byte of high:low.
KILN_DEVICE std::uint32_t v_perm_b32(std::uint32_t high, std::uint32_t low,
                                     std::uint32_t selector) {
#if defined(KILN_BACKEND_EMULATOR)
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t d = 0;
  for (int bit = 0; bit < 32; bit += 8) d |= (bytes >> (selector >> bit & 7) * 8 & 0xff) << bit;
  return d;
#else
  return __builtin_amdgcn_perm(high, low, selector);
#endif
}

// Subnormals are kept. Only gfx1250 has it for bf16.
template <class T>
KILN_DEVICE std::uint32_t v_pk_mul(std::uint32_t a, std::uint32_t b) {
#if defined(KILN_BACKEND_EMULATOR)
  return multiply_pair<T>(a, b);
#else
  using Pair = Native<std::conditional_t<T::kType == DataType::kFp16, _Float16, __bf16>, 2>;
  return bit_cast<std::uint32_t>(bit_cast<Pair>(a) * bit_cast<Pair>(b));
#endif
}

#if !defined(KILN_BACKEND_EMULATOR)
// clang has no builtin for it.
__attribute__((device)) std::uint32_t llvm_writelane(
    std::uint32_t value, int lane, std::uint32_t old) asm("llvm.amdgcn.writelane.i32");
#endif

// Runs a matrix instruction, product(c), on the sums at d.
template <class Sums, class Product>
KILN_DEVICE void accumulate(float* d, Product product) {
  Sums c;
  __builtin_memcpy(&c, d, sizeof(c));
  c = product(c);
  __builtin_memcpy(d, &c, sizeof(c));
}

// Adjacent vectors as one operand.
template <int kCount>
KILN_DEVICE Words<4 * kCount> joined(const Vector* vectors) {
  Words<4 * kCount> words;
  KILN_UNROLL
  for (int i = 0; i < 4 * kCount; ++i) words[i] = vectors[i / 4][i % 4];
  return words;
}

inline constexpr int kNothing = 0;
inline constexpr int kArithmetic = 0x406;  // Vector, scalar and transcendental, but not matrix.

// Only instructions of the given kinds may be scheduled across it.
template <int kKinds>
KILN_DEVICE void sched_barrier() {
#if !defined(KILN_BACKEND_EMULATOR)
  __builtin_amdgcn_sched_barrier(kKinds);
#endif
}

}  // namespace kiln::arch::amdgcn
