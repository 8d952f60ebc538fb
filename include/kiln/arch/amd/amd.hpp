// What every AMD family shares, whatever its matrix instructions. docs/architecture.md lists what
// a target's type provides.
#pragma once

#include <cstdint>

#include "kiln/arch/amd/buffer.hpp"
#include "kiln/arch/amd/instructions.hpp"
#include "kiln/arch/amd/wave.hpp"

namespace kiln::arch {

template <class T>
inline constexpr bool kIsOcp = T::kType == DataType::kE4m3 || T::kType == DataType::kE5m2;

template <int kLanes>
struct Amd : AmdWave<kLanes> {
  static constexpr int kMaxBlocks = 1 << 22;  // A launch has fewer than 2³² threads.

  // Left alone, the compiler moves each load down to its use and then waits for it. So a product
  // reads its fragments this far ahead, and keep_order() lets only arithmetic pass.
  static constexpr int kReadsAhead = 3;
  KILN_DEVICE static void keep_order() { amdgcn::sched_barrier<amdgcn::kArithmetic>(); }
  // Lets nothing pass.
  KILN_DEVICE static void keep_strict_order() { amdgcn::sched_barrier<amdgcn::kNothing>(); }
  // Even that lets loads from global memory change places, before the scheduler sees them.
  KILN_DEVICE static void keep_load_order() {
    asm volatile("" ::: "memory");
    keep_order();
  }
  // The product that gives this sum is issued before what follows. Only these two chips need
  // telling.
  KILN_DEVICE static void issue_by_now([[maybe_unused]] float sum) {
#if defined(__gfx950__) || defined(__gfx1250__)
    asm volatile("" ::"v"(sum) : "memory");
#endif
  }

  // A right operand's fragment as the left operand that is its transpose.
  template <class Fragment>
  KILN_DEVICE static Fragment as_left(const Fragment& b) {
    return b;
  }

  // The 16-bit halves of two words, a's below b's.
  KILN_DEVICE static std::uint32_t low_halves(std::uint32_t a, std::uint32_t b) {
    return amdgcn::v_perm_b32(b, a, 0x05040100);
  }
  KILN_DEVICE static std::uint32_t high_halves(std::uint32_t a, std::uint32_t b) {
    return amdgcn::v_perm_b32(b, a, 0x07060302);
  }

  KILN_DEVICE static std::uint32_t pick_halves(std::uint32_t a, std::uint32_t b, bool high) {
    return amdgcn::v_perm_b32(b, a, high ? 0x07060302 : 0x05040100);
  }

  // Each byte of the selector, from 0 to 7, picks one of a's bytes or of b's.
  KILN_DEVICE static std::uint32_t pick_bytes(std::uint32_t a, std::uint32_t b,
                                              std::uint32_t selector) {
    return amdgcn::v_perm_b32(b, a, selector);
  }

  // The halves of two words, as T.
  template <class T>
    requires(T::kType == DataType::kFp16)
  KILN_DEVICE static std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
    return amdgcn::v_pk_mul<T>(a, b);
  }

  // Sets one lane's word to a value that all lanes agree on.
  KILN_DEVICE static void write_lane(std::uint32_t& word, int lane, std::uint32_t value) {
#if defined(KILN_BACKEND_EMULATOR)
    if (Amd::lane() == lane) word = value;
#else
    word = amdgcn::llvm_writelane(value, lane, word);
#endif
  }

  // What is derived from the result, which all lanes agree on, is worked out afresh at each use and
  // so takes no scalar registers in between.
  KILN_DEVICE static std::uint64_t unhoisted(std::uint64_t value) {
#if !defined(KILN_BACKEND_EMULATOR)
    value = bit_cast<std::uint64_t>(Array<int, 2>{Amd::uniform(static_cast<int>(value)),
                                                  Amd::uniform(static_cast<int>(value >> 32))});
    asm volatile("" : "+s"(value));
#endif
    return value;
  }

  // Likewise a kernel's parameters: those read through the result are loaded from here on.
  template <class Params>
  KILN_DEVICE static const Params& reloaded(const Params& params) {
#if defined(KILN_BACKEND_EMULATOR)
    return params;  // NOLINT(bugprone-return-const-ref-from-parameter): they outlive the kernel.
#else
    auto* constant = (const __attribute__((address_space(4))) Params*)&params;
    asm volatile("" : "+s"(constant));
    return *(const Params*)constant;
#endif
  }

  // As pack(), for a product's operand: a tie may round either way. Where no instruction rounds to
  // bf16, that takes three instructions in place of nine.
  template <class T>
  KILN_DEVICE static std::uint32_t pack_operand(float low, float high) {
    const bool rounds = amdgcn::chip() == Target::kGfx950 || amdgcn::chip() == Target::kGfx1250;
    if (T::kType != DataType::kBf16 || rounds) return Amd::template pack<T>(low, high);
    constexpr std::uint32_t kHalfUnit = 0x8000;
    return high_halves(bit_cast<std::uint32_t>(low) + kHalfUnit,
                       bit_cast<std::uint32_t>(high) + kHalfUnit);
  }

  // For a load with no range check. Loading zeros in place of what is not valid spares a branch.
  KILN_DEVICE static const void* source_or_zeros(const void* source, bool valid) {
    alignas(sizeof(Vector)) static constexpr Vector kZeros{};
    return valid ? source : &kZeros;
  }

  // Zeros if it is not valid.
  KILN_DEVICE static Vector load_if(const void* source, bool valid) {
    return Amd::load_global(source_or_zeros(source, valid));
  }

  KILN_DEVICE static std::uint32_t load_global_byte(const std::uint8_t* source) {
#if defined(KILN_BACKEND_EMULATOR)
    return *source;
#else
    return *global_pointer<std::uint8_t>(source);
#endif
  }

  // As load_shared(), in an instruction of its own. The compiler would join two 64-bit reads into
  // one that has only half of the banks.
  template <int kWords>
  KILN_DEVICE static Words<kWords> load_shared_alone(std::uint32_t address) {
#if !defined(KILN_BACKEND_EMULATOR)
    if constexpr (kWords == 2) {
      const Native<std::uint32_t, 2> words =
          *lds_pointer<volatile Native<std::uint32_t, 2>>(address);
      return {words[0], words[1]};
    }
#endif
    return Amd::template load_shared<kWords>(address);
  }

  // A vector that is read once, so that caches need not keep it; zeros if it is not valid.
  KILN_DEVICE static Vector stream(const void* source, bool valid) {
#if defined(KILN_BACKEND_EMULATOR)
    return Amd::load_global(source_or_zeros(source, valid));
#else
    return bit_cast<Vector>(__builtin_nontemporal_load(
        global_pointer<Native<std::uint32_t, 4>>(source_or_zeros(source, valid))));
#endif
  }

  // The vector at `offset` in the `bytes` from `base`. Past them a load gives zeros and a store is
  // dropped. All lanes give the same base and bytes, and no vector straddles the end.
  template <bool kBuffer = CK_TILE_USE_AMD_BUFFER_LOAD != 0>
  KILN_DEVICE static Vector load_guarded(const void* base, std::uint32_t bytes,
                                         std::uint32_t offset) {
    if constexpr (kBuffer) {
      return amdgcn::buffer_load_b128(base, bytes, offset);
    } else {
      return offset < bytes ? Amd::load_global(static_cast<const char*>(base) + offset) : Vector{};
    }
  }
  // Likewise a run of four words, or of six that are aligned to 8 bytes.
  template <int kWords, bool kBuffer = CK_TILE_USE_AMD_BUFFER_LOAD != 0>
  KILN_DEVICE static Words<kWords> load_guarded_run(const void* base, std::uint32_t bytes,
                                                    std::uint32_t offset) {
    if constexpr (kWords == 4) {
      return load_guarded<kBuffer>(base, bytes, offset);
    } else if constexpr (kBuffer) {
      const Vector low = amdgcn::buffer_load_b128(base, bytes, offset);
      const Words<2> high = amdgcn::buffer_load_b64(base, bytes, offset + sizeof(low));
      return {low[0], low[1], low[2], low[3], high[0], high[1]};
    } else {
      Words<kWords> run{};
      const void* const source = static_cast<const char*>(base) + offset;
      if (offset < bytes) __builtin_memcpy(&run, __builtin_assume_aligned(source, 8), sizeof(run));
      return run;
    }
  }
  template <bool kBuffer = CK_TILE_USE_AMD_BUFFER_STORE != 0>
  KILN_DEVICE static void store_guarded(void* base, std::uint32_t bytes, std::uint32_t offset,
                                        const Vector& vector) {
    if constexpr (kBuffer) {
      amdgcn::buffer_store_b128(base, bytes, offset, vector);
    } else if (offset < bytes) {
      Amd::store_global(static_cast<char*>(base) + offset, vector);
    }
  }

#if defined(CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT)
  static constexpr bool kBufferAtomics = CK_TILE_USE_AMD_BUFFER_ATOMIC_ADD_FLOAT != 0;
#else
  static constexpr bool kBufferAtomics = kLanes == 64;  // The default of each chip.
#endif
  // The same for a float that is added atomically. Without it, callers check the range themselves.
  KILN_DEVICE static void add_guarded(float* base, std::uint32_t bytes, std::uint32_t offset,
                                      float value)
    requires kBufferAtomics
  {
    amdgcn::buffer_atomic_add_f32(base, bytes, offset, value);
  }
};

}  // namespace kiln::arch
