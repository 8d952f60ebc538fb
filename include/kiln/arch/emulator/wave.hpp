// The operations that every target has, on the emulator. amd/wave.hpp and sm80/wave.hpp hold the
// same for the real chips.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "kiln/arch/emulator/instructions.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/float16.hpp"

namespace kiln::arch {

// Every chip's product of the halves of two words.
template <class T>
std::uint32_t multiply_pair(std::uint32_t a, std::uint32_t b) {
  const auto x = bit_cast<Array<T, 2>>(a);
  const auto y = bit_cast<Array<T, 2>>(b);
  return pack_pair<T>(x[0].to_float() * y[0].to_float(), x[1].to_float() * y[1].to_float());
}

template <int kLanes>
struct EmulatedWave {
  static constexpr int kWaveSize = kLanes;

  static int thread_index() { return emulator::thread_index(); }
  static unsigned unhoisted_thread_index() { return thread_index(); }
  static int lane() { return thread_index() % kWaveSize; }
  static int block_index() { return emulator::block_index(); }
  static int block_count() { return emulator::block_count(); }
  static std::uint32_t shared_base() { return emulator::shared_base(); }
  static void sync_block() { emulator::sync_block(); }
  static void sync_wave() { emulator::sync_wave(); }

  static std::uint32_t shuffle_xor(std::uint32_t value, int mask) {
    return emulator::shuffle(value, lane() ^ mask);
  }
  static std::uint64_t ballot(bool predicate) { return emulator::ballot(predicate); }
  static bool any(bool predicate) { return ballot(predicate) != 0; }
  static int count_lanes(std::uint64_t lanes) { return __builtin_popcountll(lanes); }
  static int uniform(int value) { return static_cast<int>(emulator::shuffle(value, 0)); }

  template <int kWords>
  static Words<kWords> load_shared(std::uint32_t address) {
    Words<kWords> words;
    emulator::load_shared(words.data, address, sizeof(words));
    return words;
  }
  static void store_shared(std::uint32_t address, const Vector& vector) {
    emulator::store_shared(address, vector.data, sizeof(vector));
  }
  template <class Bits>
  static void store_shared_scalar(std::uint32_t address, Bits bits) {
    emulator::store_shared(address, &bits, sizeof(bits));
  }
  static void store_shared_pair(std::uint32_t address, const Words<2>& words) {
    emulator::store_shared(address, words.data, sizeof(words));
  }
  static Vector load_global(const void* pointer) {
    if (reinterpret_cast<std::uintptr_t>(pointer) % sizeof(Vector) != 0) std::abort();
    Vector vector;
    std::memcpy(vector.data, pointer, sizeof(vector));
    return vector;
  }
  static void store_global(void* pointer, const Vector& vector) {
    // The chip would fault, or write elsewhere.
    if (reinterpret_cast<std::uintptr_t>(pointer) % sizeof(vector) != 0) std::abort();
    std::memcpy(pointer, vector.data, sizeof(vector));
  }
  static std::uint32_t atomic_increment(std::uint32_t* counter) {
    return emulator::atomic_add(counter, 1);
  }
  static void atomic_add(float* sum, float value) { emulator::atomic_add_f32(sum, value); }

  // A double holds the product exactly, and this is much quicker than a software fmaf.
  static float fma(float a, float b, float c) { return static_cast<float>(double{a} * b + c); }
  static float multiply(float a, float b) { return fma(a, b, 0.F); }
  static float max(float a, float b) { return a < b || std::isnan(a) ? b : a; }
  static float max_above(float least, float a, float b) { return max(max(least, a), b); }
  static float min_below(float most, float a, float b) { return -max_above(-most, -a, -b); }
  static float exp2(float x) {
    const float result = std::exp2(x);
    return CK_TILE_FMHA_FWD_FAST_EXP2 != 0 && result < kSmallestNormalFloat ? 0.F : result;
  }
  static float log2(float x) { return std::log2(x); }
  static float reciprocal(float x) { return 1.F / x; }

  static float to_float(Bf16 value) { return value.to_float(); }
  static float to_float(Fp16 value) { return value.to_float(); }

  template <class T>
  static std::uint32_t pack(float low, float high) {
    return pack_pair<T>(low, high);
  }
};

}  // namespace kiln::arch
