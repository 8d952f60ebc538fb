// Hands a small struct from one thread to several waves, through shared memory.
#pragma once

#include <cstdint>

#include "kiln/numeric/basics.hpp"
#include "kiln/tile/stage_ring.hpp"

namespace kiln {

// A ring of one stage, so the writer waits until every reader has released the last value.
template <class Arch, class T>
class Mailbox {
  static constexpr int kVectors = ceil_div(sizeof(T), sizeof(Vector));
  using Ring = StageRing<Arch, 1>;
  using Words = Array<Vector, kVectors>;
  struct alignas(sizeof(Vector)) Padded {
    T value;
  };

 public:
  static constexpr int kBytes = sizeof(Words) + Ring::kBarrierBytes;

  KILN_DEVICE explicit Mailbox(std::uint32_t address)
      : address_(address), ring_(address + sizeof(Words)) {}

  KILN_DEVICE void init(int readers) const { ring_.init(readers); }

  KILN_DEVICE void reserve() const { ring_.reserve(); }

  KILN_DEVICE void send(const T& value) {
    const Words words = bit_cast<Words>(Padded{value});
    KILN_UNROLL
    for (int i = 0; i < kVectors; ++i) Arch::store_shared(address_ + i * sizeof(Vector), words[i]);
    ring_.publish();
  }

  // For one thread. The next value can come once it has called release().
  KILN_DEVICE T peek() const { return bit_cast<Padded>(read()).value; }
  KILN_DEVICE void release() { ring_.release_alone(); }
  // In place of release(), if a whole wave has peeked.
  KILN_DEVICE void release_as_wave() {
    Arch::sync_wave();
    ring_.release();
  }

  // Likewise for a whole wave, which gets the value in uniform registers.
  KILN_DEVICE T peek_as_wave() const {
    Words words = read();
    KILN_UNROLL
    for (unsigned i = 0; i < sizeof(T) / sizeof(int); ++i) {
      words[i / 4][i % 4] = Arch::uniform(static_cast<int>(words[i / 4][i % 4]));
    }
    return bit_cast<Padded>(words).value;
  }

  KILN_DEVICE T receive() {
    const T value = peek_as_wave();
    release_as_wave();
    return value;
  }

 private:
  KILN_DEVICE Words read() const {
    ring_.wait();
    Words words;
    KILN_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      words[i] = Arch::template load_shared<4>(address_ + i * sizeof(Vector));
    }
    return words;
  }

  std::uint32_t address_;
  Ring ring_;
};

}  // namespace kiln
