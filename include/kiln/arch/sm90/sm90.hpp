// Hopper. It does all that Sm80 does, and adds what a warp-specialised pipeline needs: products by
// groups of four warps, a copy engine, and barriers in shared memory.
#pragma once

#include <cstdint>

#include "kiln/arch/sm80/sm80.hpp"
#include "kiln/arch/sm90/instructions.hpp"
#include "kiln/arch/sm90/wgmma.hpp"
#include "kiln/arch/tensor_map.hpp"

#if __CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "Hopper's kernels need sm_90a: use -gencode=arch=compute_90a,code=sm_90a"
#endif

namespace kiln::arch {

struct Sm90 : Sm80 {
#if defined(KILN_BACKEND_EMULATOR) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  static constexpr bool kCompiling = true;
#else
  static constexpr bool kCompiling = false;
#endif
  static constexpr int kMaxSharedBytes = 227 * 1024;
  static constexpr int kGroupThreads = 128;
  static constexpr int kGroupRows = 64;
  static constexpr int kGroupMmaN = 8;

  using Coordinates = ptx::Coordinates;
  using MatrixDescriptor = ptx::MatrixDescriptor;

  KILN_DEVICE static bool elect_lane() { return ptx::elect_sync(); }

  // A kernel may start before the earlier ones of its stream have ended, once they all admit it.
  KILN_DEVICE static void await_earlier_launches() { ptx::griddepcontrol_wait(); }
  KILN_DEVICE static void admit_next_launch() { ptx::griddepcontrol_launch_dependents(); }

  KILN_DEVICE static void prefetch(const void* address) { ptx::prefetch_l2(address); }

  // copy_async() for data that is the first to leave L2. The address must be lane_address()'s plus
  // a constant: ptxas 13.0 makes an illegal instruction if it finds a uniform register in there.
  KILN_DEVICE static void copy_once_async(std::uint32_t address, const void* source, bool valid) {
    ptx::cp_async_16_evict_first(address, source, valid ? 16 : 0);
  }
  KILN_DEVICE static std::uint32_t lane_address(std::uint32_t address) {
    return shuffle_xor(address, 0);
  }

  // Registers move between the groups of a block.
  template <int kRegisters>
  KILN_DEVICE static void claim_registers() {
    ptx::setmaxnreg_increase<kRegisters>();
  }
  template <int kRegisters>
  KILN_DEVICE static void yield_registers() {
    ptx::setmaxnreg_decrease<kRegisters>();
  }

  // A product's result is laid out as Lanes says, sixteen rows to a warp. A is a Fragment or a
  // MatrixDescriptor.
  template <class T, int kN, bool kTransposedB, class A>
  KILN_DEVICE static void group_mma(float* d, const A& a, MatrixDescriptor b, bool accumulate) {
    ptx::Wgmma<kN>::template issue<T::kType, kTransposedB>(d, a, b, accumulate);
  }
  KILN_DEVICE static void begin_products() { ptx::wgmma_fence(); }
  KILN_DEVICE static void commit_products() { ptx::wgmma_commit_group(); }
  template <int kPending>
  KILN_DEVICE static void wait_products() {
    ptx::wgmma_wait_group<kPending>();
  }
  template <class T>
  KILN_DEVICE static void pin(T& value) {
    ptx::pin(value);
  }

  // The value is worked out by now, and not where it is used.
  template <class T>
  KILN_DEVICE static void settle(T& value) {
    auto words = bit_cast<Words<sizeof(T) / 4>>(value);
    KILN_UNROLL
    for (std::uint32_t& word : words.data) ptx::pin(word);
    value = bit_cast<T>(words);
  }

  // A product sees a thread's own stores to shared memory only after this.
  KILN_DEVICE static void publish_stores() { ptx::fence_proxy_async(); }

  // Sums in global memory that several blocks add to, two or four floats at a time.
  template <int kCount>
  KILN_DEVICE static void add_to_sums(float* sums, const float* terms) {
    ptx::red_add<kCount>(sums, terms);
  }
  KILN_DEVICE static void load_four_sums(float* values, const float* sums) {
    ptx::ld_cg_v4(values, sums);
  }
  // Nobody will read the line again, so L2 need not write it back.
  static constexpr int kLineBytes = 128;
  KILN_DEVICE static void discard_line(void* line) { ptx::discard_l2(line); }

  // A thread that has taken or waited for a count sees all that those who raised it had seen or
  // written. Taking adds one, and gives the count before that.
  KILN_DEVICE static void raise_count(std::uint64_t* counter, std::uint64_t amount) {
    ptx::red_release_add(counter, amount);
  }
  KILN_DEVICE static std::uint64_t take_count(std::uint64_t* counter) {
    return ptx::atom_acquire_increment(counter);
  }
  KILN_DEVICE static void wait_for_count(std::uint64_t* counter, std::uint64_t least) {
    ptx::ld_acquire_until(counter, least);
  }

  template <class T>
  KILN_DEVICE static Vector widen_to_fp16(const Words<2>& elements) {
    return bit_cast<Vector>(
        Array<Words<2>, 2>{ptx::cvt_f16x4<T>(elements[0]), ptx::cvt_f16x4<T>(elements[1])});
  }

  // As in tile/paired_mma.hpp.
  template <class T, bool kByParity>
    requires(!T::kFnuz)
  KILN_DEVICE static Words<2> widen_pairs(std::uint32_t word) {
    return ptx::cvt_f16x4<T>(kByParity ? ptx::prmt<0x3120>(word) : word);
  }

  // Of a word's half 0 or 1: that half in both, and its two bytes as a pair of 16-bit integers.
  KILN_DEVICE static std::uint32_t twice(std::uint32_t word, int half) {
    return ptx::mov_twice(word, half);
  }
  KILN_DEVICE static std::uint32_t bytes_to_halves(std::uint32_t word, int half) {
    return ptx::prmt_to_halves(word, half);
  }

  // Each lane names a vector in shared memory. Word i of lane 4r + q is word q of lane 8i + r's.
  KILN_DEVICE static Vector load_across_quads(std::uint32_t address) {
    return ptx::ldmatrix_x4<false>(address);
  }

  // Numbered barriers among some of a block's threads. Number 0 is sync_block().
  KILN_DEVICE static void sync_some(int number, int threads) { ptx::bar_sync(number, threads); }
  KILN_DEVICE static void signal_some(int number, int threads) { ptx::bar_arrive(number, threads); }

  // The blocks of a cluster are consecutive, and reach each other's shared memory by their ranks.
  // It publishes no store, but for those of publish_barriers().
  KILN_DEVICE static void sync_cluster() { ptx::cluster_sync_relaxed(); }
  // The peer's barrier counts the bytes.
  KILN_DEVICE static void send_to_peer(std::uint32_t address, std::uint32_t barrier, int rank,
                                       const Vector& v) {
    ptx::st_async_v4(address, barrier, rank, v);
  }

  // A barrier in shared memory ends a phase when its arrivals and its expected bytes are in.
  static constexpr int kBarrierBytes = 8;
  KILN_DEVICE static void init_barrier(std::uint32_t barrier, int arrivals) {
    ptx::mbarrier_init(barrier, kEveryLaneArrives ? kWaveSize * arrivals : arrivals);
  }
  KILN_DEVICE static void publish_barriers() { ptx::fence_mbarrier_init(); }
  KILN_DEVICE static void arrive(std::uint32_t barrier) {
    arrive_for_other_lanes(barrier);
    ptx::mbarrier_arrive(barrier, true);
  }
  KILN_DEVICE static void arrive_as_wave(std::uint32_t barrier) {
    ptx::mbarrier_arrive(barrier, kEveryLaneArrives || lane() == 0);
  }
  // So many blocks of the cluster, from `first_rank` on. Each lane knows the way to one of them.
  class PeerBlocks {
   public:
    KILN_DEVICE PeerBlocks(int first_rank, int count)
        : first_rank_(first_rank),
          count_(count),
          distance_(ptx::mapa(shared_base(), first_rank + min_of(lane(), count - 1)) -
                    shared_base()) {
      ptx::pin(distance_);
    }

    // One arrival of the wave in each of them.
    KILN_DEVICE void arrive(std::uint32_t barrier, bool active) const {
      if constexpr (kEveryLaneArrives) {
        for (int i = 0; i < count_; ++i) {
          ptx::mbarrier_arrive_remote(ptx::mapa(barrier, first_rank_ + i), active);
        }
      } else {
        ptx::mbarrier_arrive_remote(barrier + distance_, active & (lane() < count_));
      }
    }

   private:
    int first_rank_;
    int count_;
    std::uint32_t distance_;
  };
  // The thread arrives when all that it has given to copy_async() and copy_word_async() is there.
  KILN_DEVICE static void arrive_after_copies(std::uint32_t barrier) {
    arrive_for_other_lanes(barrier);
    ptx::cp_async_mbarrier_arrive(barrier);
  }
  KILN_DEVICE static void copy_word_async(std::uint32_t address, const void* source) {
    ptx::cp_async_4(address, source);
  }
  KILN_DEVICE static void arrive_and_expect(std::uint32_t barrier, int bytes) {
    arrive_for_other_lanes(barrier);
    ptx::mbarrier_arrive_expect_tx(barrier, bytes);
  }
  KILN_DEVICE static void arrive_and_expect_as_wave(std::uint32_t barrier, int bytes) {
    if (lane() == 0) {
      ptx::mbarrier_arrive_expect_tx(barrier, bytes);
    } else if constexpr (kEveryLaneArrives) {
      ptx::mbarrier_arrive(barrier, true);
    }
  }
  KILN_DEVICE static bool test_phase(std::uint32_t barrier, int parity) {
    return ptx::mbarrier_test_parity(barrier, parity);
  }
  KILN_DEVICE static void wait_phase(std::uint32_t barrier, int parity) {
    ptx::mbarrier_wait_parity(barrier, parity);
  }

  KILN_DEVICE static void load_box(std::uint32_t address, const TensorMap& map,
                                   const Coordinates& at, std::uint32_t barrier) {
    ptx::tma_load(address, map, at, barrier);
  }
  // The same for data that is read once.
  KILN_DEVICE static void stream_box(std::uint32_t address, const TensorMap& map,
                                     const Coordinates& at, std::uint32_t barrier) {
    ptx::tma_load_evict_first(address, map, at, barrier);
  }
  KILN_DEVICE static void load_box_for_peers(std::uint32_t address, const TensorMap& map,
                                             const Coordinates& at, std::uint32_t barrier,
                                             int first_rank, int peers, bool streams = false) {
    ptx::tma_load_multicast(address, map, at, barrier,
                            static_cast<std::uint16_t>(((1 << peers) - 1) << first_rank),
                            streams ? ptx::kEvictFirst : ptx::kEvictNormal);
  }
  KILN_DEVICE static void prefetch_map(const TensorMap& map) { ptx::prefetch_tensormap(map); }
  KILN_DEVICE static void prefetch_box(const TensorMap& map, const Coordinates& at) {
    ptx::tma_prefetch(map, at);
  }

  // The reverse of load_a().
  template <class Tile>
  KILN_DEVICE static void store_a(const Tile& tile, int m, int k, const Fragment& a) {
    ptx::stmatrix_x4(tile.address(lane() % 16, lane() / 16 * 8, m, k), a);
  }

  // The same into a tile stored [k][m].
  template <class Tile>
  KILN_DEVICE static void store_a_transposed(const Tile& tile, int m, int k, const Fragment& a) {
    const int row = lane() % 8 + lane() / 16 * 8;
    ptx::stmatrix_x4_trans(tile.address(row, lane() / 8 % 2 * 8, k, m), a);
  }

  // The thread that has stored and committed boxes may wait until their shared memory is free.
  KILN_DEVICE static void store_box(const TensorMap& map, const Coordinates& at,
                                    std::uint32_t address) {
    ptx::tma_store(map, at, address);
  }
  KILN_DEVICE static void commit_boxes() { ptx::bulk_commit_group(); }
  KILN_DEVICE static void wait_stored_boxes() { ptx::bulk_wait_read(); }

 private:
  // One lane's arrival speaks for its wave, but compute-sanitizer's racecheck orders only that
  // lane's accesses by it. So in a build for that tool, an arrival is one for each lane.
#if defined(KILN_SANITIZE_RACECHECK)
  static constexpr bool kEveryLaneArrives = true;
#else
  static constexpr bool kEveryLaneArrives = false;
#endif

  KILN_DEVICE static void arrive_for_other_lanes([[maybe_unused]] std::uint32_t barrier) {
    if constexpr (kEveryLaneArrives) {
      KILN_NO_UNROLL
      for (int i = 1; i < kWaveSize; ++i) ptx::mbarrier_arrive(barrier, true);
    }
  }
};

}  // namespace kiln::arch
