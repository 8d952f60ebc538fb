// NVIDIA from Ampere on: warp-wide MMA, fed by ldmatrix and asynchronous copies.
// docs/architecture.md lists what a target's type provides.
#pragma once

#include <cstdint>

#include "kiln/arch/lane_map.hpp"
#include "kiln/arch/sm80/instructions.hpp"
#include "kiln/arch/sm80/wave.hpp"

namespace kiln::arch {

struct Sm80 : NvidiaWave {
#if defined(KILN_BACKEND_EMULATOR) || __CUDA_ARCH__ >= 800
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 99 * 1024;  // sm_86 and sm_89 run this code too.
  static constexpr int kMaxBlocks = 0x7fffffff;
  static constexpr bool kAsyncCopies = true;
  static constexpr bool kTransposingLoads = true;

  // The product is 16×16×16: two instructions side by side, which one ldmatrix feeds.
  using Lanes = LaneMap<kWaveSize, 16, 2, 4, 1>;
  using Fragment = Vector;
  static constexpr int kMmaN = 16;
  static constexpr int kMmaK = 16;

  template <class T>
  KILN_DEVICE static void mma(float* d, const Fragment& a, const Fragment& b) {
    ptx::mma_m16n8k16<T::kType>(d, a, &b[0]);
    ptx::mma_m16n8k16<T::kType>(d + 4, a, &b[2]);
  }

  // See tile/slim_tile.hpp. One instruction, whose result has eight columns.
  using SlimLanes = LaneMap<kWaveSize, 8, 2, 4, 1>;
  template <class T>
  KILN_DEVICE static void slim_mma(float* d, const Fragment& a, const Words<2>& b) {
    ptx::mma_m16n8k16<T::kType>(d, a, b.data);
  }

  // See tile/stripe_tile.hpp. A lane has a vector of each of two rows.
  using StripeLanes = Lanes;
  template <class T>
  static constexpr int kStripeDepth = sizeof(T) == 2 ? 1 : 0;

  template <class T>
  KILN_DEVICE static void stripe_mma(float* d, const Vector* a, const Vector* b) {
    KILN_UNROLL
    for (int word = 0; word < 4; word += 2) {
      mma<T>(d, {a[0][word], a[1][word], a[0][word + 1], a[1][word + 1]},
             {b[0][word], b[0][word + 1], b[1][word], b[1][word + 1]});
    }
  }

  // ptxas orders the reads and hoists well by itself, and one instruction rounds any pair.
  static constexpr int kReadsAhead = 0;
  KILN_DEVICE static void keep_order() {}
  KILN_DEVICE static void keep_strict_order() {}
  KILN_DEVICE static void keep_load_order() {}
  KILN_DEVICE static void issue_by_now(float /*sum*/) {}
  KILN_DEVICE static std::uint64_t unhoisted(std::uint64_t value) { return value; }
  template <class Params>
  KILN_DEVICE static const Params& reloaded(const Params& params) {
    return params;  // NOLINT(bugprone-return-const-ref-from-parameter): they outlive the kernel.
  }
  template <class T>
  KILN_DEVICE static std::uint32_t pack_operand(float low, float high) {
    return pack<T>(low, high);
  }

  // The halves of two words, as T.
  template <class T>
  KILN_DEVICE static std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
    return ptx::mul_x2<T>(a, b);
  }

  // Eight rows that ldmatrix reads together fall in different banks. At a pitch of 128 bytes this
  // is also the swizzle of TMA and wgmma.
  template <int kPitchBytes>
  KILN_DEVICE static int swizzle(int row) {
    return kPitchBytes == 128 ? row % 8 : row / 2 % 4;
  }

  // From a tile stored [m][k].
  template <class Tile>
  KILN_DEVICE static Fragment load_a(const Tile& tile, int m, int k) {
    return ptx::ldmatrix_x4<false>(tile.address(lane() % 16, lane() / 16 * 8, m, k));
  }

  // From a tile stored [k][m].
  template <class Tile>
  KILN_DEVICE static Fragment load_a_transposed(const Tile& tile, int k, int m) {
    const int row = lane() % 8 + lane() / 16 * 8;
    return ptx::ldmatrix_x4<true>(tile.address(row, lane() / 8 % 2 * 8, k, m));
  }

  // From a tile stored [n][k].
  template <class Tile>
  KILN_DEVICE static Fragment load_b(const Tile& tile, int n, int k) {
    const int row = lane() % 8 + lane() / 16 * 8;
    return ptx::ldmatrix_x4<false>(tile.address(row, lane() / 8 % 2 * 8, n, k));
  }

  // From a tile stored [k][n].
  template <class Tile>
  KILN_DEVICE static Fragment load_b_transposed(const Tile& tile, int k, int n) {
    return ptx::ldmatrix_x4<true>(tile.address(lane() % 16, lane() / 16 * 8, k, n));
  }

  // A right operand's fragment as the left operand that is its transpose.
  KILN_DEVICE static Fragment as_left(const Fragment& b) { return {b[0], b[2], b[1], b[3]}; }
  // Where load_b() must find a result's column, to meet the same one from load_b_transposed().
  KILN_DEVICE static int operand_column(int column) { return column; }

  // A vector that the block reads once; zeros if it is not valid.
  KILN_DEVICE static Vector load_if(const void* source, bool valid) {
    return ptx::ld_global_v4_if(source, valid);
  }

  // One vector to shared memory; zeros if it is not valid.
  KILN_DEVICE static void copy_async(std::uint32_t address, const void* source, bool valid) {
    ptx::cp_async_16(address, source, valid ? 16 : 0);
  }
  KILN_DEVICE static void commit_copies() { ptx::cp_async_commit_group(); }
  KILN_DEVICE static void wait_copies() { ptx::cp_async_wait_group<0>(); }
  // Leaves the latest kPending commits' copies in flight.
  template <int kPending>
  KILN_DEVICE static void wait_earlier_copies() {
    ptx::cp_async_wait_group<kPending>();
  }
};

}  // namespace kiln::arch
