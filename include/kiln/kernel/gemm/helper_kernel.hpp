// What the kernels that go before and after a product have alike. Memory or the launch itself sets
// their pace, so each starts early where it can.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/helper_params.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class Instance>
struct HelperKernel {
  using Arch = typename Instance::Arch;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 256;
  static constexpr int kWaves = kThreads / Arch::kWaveSize;
  static constexpr int kBlocksPerCu = 4;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;

  // Among the threads of all of a call's launches.
  KILN_DEVICE static std::int64_t thread_number(std::int64_t first_block) {
    return (first_block + Arch::block_index()) * kThreads + Arch::thread_index();
  }
};

// Shared memory as an array of 32-bit numbers.
template <class Arch, class T>
struct SharedNumbers {
  int first;

  KILN_DEVICE T get(int index) const {
    return bit_cast<T>(Arch::template load_shared<1>(address(index)));
  }
  KILN_DEVICE void set(int index, T value) const {
    Arch::store_shared_scalar(address(index), bit_cast<std::uint32_t>(value));
  }

 private:
  KILN_DEVICE std::uint32_t address(int index) const {
    return Arch::shared_base() + (first + index) * sizeof(T);
  }
};

}  // namespace kiln
