// SplitMix64. The standard distributions differ between libraries, and a seed must mean the same
// case everywhere.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace kiln::test {

class Random {
 public:
  // Each stream of a seed is an unrelated sequence.
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0) : state_(mix(mix(seed) + stream)) {}

  std::uint64_t bits() { return mix(state_ += 0x9e3779b97f4a7c15U); }

  // From low to high, both included.
  int between(int low, int high) {
    return low + static_cast<int>(bits() % (static_cast<std::uint64_t>(high - low) + 1));
  }

  bool one_in(int n) { return between(1, n) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  // In [0, 1).
  float uniform() { return static_cast<float>(bits() >> 40) * 0x1p-24F; }

  // Nearly normal, with mean 0 and variance 1: a sum of four uniform draws.
  float normal() {
    const std::uint64_t word = bits();
    int sum = -2 * 0xffff;
    for (int shift = 0; shift < 64; shift += 16) sum += static_cast<int>((word >> shift) & 0xffffU);
    return static_cast<float>(sum) * (1.7320508F / 0x10000);
  }

 private:
  static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
  }

  std::uint64_t state_;
};

}  // namespace kiln::test
