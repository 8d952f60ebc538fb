// The instructions that sm_90a adds, one to a function. wgmma.hpp has the products.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/numeric/basics.hpp"
#include "kiln/numeric/float16.hpp"

// An instruction's two bodies: the emulator's call, then the operands of asm volatile.
#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/emulator/instructions.hpp"
#define KILN_PTX(emulated, ...) emulator::emulated
#define KILN_PTX_IF(active, emulated, ...) ((active) ? emulator::emulated : void())
#else
#define KILN_PTX(emulated, ...) asm volatile(__VA_ARGS__)
#define KILN_PTX_IF(active, emulated, ...) asm volatile(__VA_ARGS__)
#endif

namespace kiln::arch::ptx {

using Coordinates = Array<std::int32_t, TensorMapSpec::kRank>;

// Where the emulator's mapa() puts a block's rank.
inline constexpr int kRankShift = 24;

// What createpolicy.fractional.L2 gives.
inline constexpr std::uint64_t kEvictNormal = 0x1000000000000000;
inline constexpr std::uint64_t kEvictFirst = 0x12f0000000000000;

template <int kRegisters>
KILN_DEVICE void setmaxnreg_increase() {
  KILN_PTX(setmaxnreg(kRegisters, true), "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
KILN_DEVICE void setmaxnreg_decrease() {
  KILN_PTX(setmaxnreg(kRegisters, false), "setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// True in one lane. The compiler knows that, and gives what the lane then does uniform registers.
KILN_DEVICE bool elect_sync() {
#if defined(KILN_BACKEND_EMULATOR)
  return emulator::thread_index() % 32 == 0;
#else
  int elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, -1; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
#endif
}

// The emulator finishes each launch before the next one starts, so these two do nothing there.
KILN_DEVICE void griddepcontrol_wait() {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

KILN_DEVICE void griddepcontrol_launch_dependents() {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Any address will do.
KILN_DEVICE void prefetch_l2([[maybe_unused]] const void* address) {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

KILN_DEVICE void bar_sync(int barrier, int threads) {
  KILN_PTX(bar_sync(barrier, threads), "bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

KILN_DEVICE void bar_arrive(int barrier, int threads) {
  KILN_PTX(bar_arrive(barrier, threads), "bar.arrive %0, %1;" ::"r"(barrier),
           "r"(threads) : "memory");
}

// Among the cluster's threads that have not ended. A release would wait for every global store.
KILN_DEVICE void cluster_sync_relaxed() {
  KILN_PTX(cluster_sync(), "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" :: : "memory");
}

KILN_DEVICE void st_async_v4(std::uint32_t address, std::uint32_t barrier, int rank,
                             const Vector& v) {
  KILN_PTX(st_async_v4(address, barrier, rank, v.data),
           "{ .reg .b32 data, done; mapa.shared::cluster.u32 data, %0, %2;"
           "  mapa.shared::cluster.u32 done, %1, %2;"
           "  st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
           " [data], {%3, %4, %5, %6}, [done]; }" ::"r"(address),
           "r"(barrier), "r"(rank), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
}

KILN_DEVICE void mbarrier_init(std::uint32_t barrier, int count) {
  KILN_PTX(mbarrier_init(barrier, count), "mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier),
           "r"(count) : "memory");
}

KILN_DEVICE void fence_mbarrier_init() {
  KILN_PTX(fence_mbarrier_init(), "fence.mbarrier_init.release.cluster;" :: : "memory");
}

// Predicated, because after a branch by lane the compiler takes a warp for divergent.
KILN_DEVICE void mbarrier_arrive(std::uint32_t barrier, bool active) {
  KILN_PTX_IF(active, mbarrier_arrive(barrier),
              "{ .reg .pred active; setp.ne.b32 active, %1, 0;"
              "  @active mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
              "r"(int{active}) : "memory");
}

// The same place in another block of the cluster. Offsets may be added to it.
KILN_DEVICE std::uint32_t mapa(std::uint32_t address, int rank) {
#if defined(KILN_BACKEND_EMULATOR)
  return address | rank << kRankShift;
#else
  std::uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
#endif
}

// At an address from mapa().
KILN_DEVICE void mbarrier_arrive_remote(std::uint32_t barrier, bool active) {
  KILN_PTX_IF(active, mbarrier_arrive_remote(barrier % (1 << kRankShift), barrier >> kRankShift),
              "{ .reg .pred active; setp.ne.b32 active, %1, 0;"
              "  @active mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
              "r"(int{active}) : "memory");
}

KILN_DEVICE void cp_async_4(std::uint32_t address, const void* source) {
  KILN_PTX(cp_async_4(address, source), "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address),
           "l"(source) : "memory");
}

KILN_DEVICE void cp_async_16_evict_first(std::uint32_t address, const void* source,
                                         int source_bytes) {
  KILN_PTX(
      cp_async_16(address, source, source_bytes),
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(address),
      "l"(source), "r"(source_bytes), "l"(kEvictFirst) : "memory");
}

// One of the barrier's arrivals, once the thread's cp.async copies have landed.
KILN_DEVICE void cp_async_mbarrier_arrive(std::uint32_t barrier) {
  KILN_PTX(cp_async_mbarrier_arrive(barrier),
           "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

KILN_DEVICE void mbarrier_arrive_expect_tx(std::uint32_t barrier, int bytes) {
  KILN_PTX(mbarrier_arrive_expect_tx(barrier, bytes),
           "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
           "r"(bytes) : "memory");
}

KILN_DEVICE bool mbarrier_test_parity(std::uint32_t barrier, int parity) {
#if defined(KILN_BACKEND_EMULATOR)
  return emulator::mbarrier_test_parity(barrier, parity);
#else
  int ended;
  asm volatile(
      "{ .reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;"
      "  selp.b32 %0, 1, 0, done; }"
      : "=r"(ended)
      : "r"(barrier), "r"(parity)
      : "memory");
  return ended != 0;
#endif
}

KILN_DEVICE void mbarrier_wait_parity(std::uint32_t barrier, int parity) {
  KILN_PTX(mbarrier_wait_parity(barrier, parity),
           "{ .reg .pred done;"
           "  again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
           "  @!done bra again; }" ::"r"(barrier),
           "r"(parity) : "memory");
}

KILN_DEVICE void tma_load(std::uint32_t address, const TensorMap& map, const Coordinates& at,
                          std::uint32_t barrier) {
  KILN_PTX(tma_load(address, map, at.data, barrier, 0),
           "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
           " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(address),
           "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier) : "memory");
}

// To the same address and barrier in each block of the mask.
KILN_DEVICE void tma_load_multicast(std::uint32_t address, const TensorMap& map,
                                    const Coordinates& at, std::uint32_t barrier,
                                    std::uint16_t ranks, [[maybe_unused]] std::uint64_t policy) {
  KILN_PTX(tma_load(address, map, at.data, barrier, ranks),
           "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
           ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(
               address),
           "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier), "h"(ranks),
           "l"(policy) : "memory");
}

// What it reads is the first to leave L2.
KILN_DEVICE void tma_load_evict_first(std::uint32_t address, const TensorMap& map,
                                      const Coordinates& at, std::uint32_t barrier) {
  KILN_PTX(tma_load(address, map, at.data, barrier, 0),
           "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
           ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(address),
           "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier),
           "l"(kEvictFirst) : "memory");
}

KILN_DEVICE void prefetch_tensormap([[maybe_unused]] const TensorMap& map) {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
#endif
}

KILN_DEVICE void tma_store(const TensorMap& map, const Coordinates& at, std::uint32_t address) {
  KILN_PTX(tma_store(map, at.data, address),
           "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
           " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
           "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(address) : "memory");
}

KILN_DEVICE void bulk_commit_group() {
  KILN_PTX(bulk_commit_group(), "cp.async.bulk.commit_group;" :: : "memory");
}

KILN_DEVICE void bulk_wait_read() {
  KILN_PTX(bulk_wait_read(), "cp.async.bulk.wait_group.read 0;" :: : "memory");
}

// Four 8×8 matrices. Lanes 8i to 8i + 7 give the addresses of matrix i's rows.
KILN_DEVICE void stmatrix_x4(std::uint32_t address, const Vector& a) {
  KILN_PTX(stmatrix_x4(address, a.data, false),
           "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
           "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory");
}

// Likewise, of its columns.
KILN_DEVICE void stmatrix_x4_trans(std::uint32_t address, const Vector& a) {
  KILN_PTX(stmatrix_x4(address, a.data, true),
           "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
           "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory");
}

KILN_DEVICE void tma_prefetch(const TensorMap& map, const Coordinates& at) {
  KILN_PTX(tma_prefetch(map, at.data),
           "cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
           "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]) : "memory");
}

KILN_DEVICE void fence_proxy_async() {
  KILN_PTX(fence_proxy_async(), "fence.proxy.async.shared::cta;" :: : "memory");
}

// Hexadecimal digit i of the selector says which of the word's bytes becomes byte i.
template <std::uint32_t kSelector>
KILN_DEVICE std::uint32_t prmt(std::uint32_t word) {
#if defined(KILN_BACKEND_EMULATOR)
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (word >> (kSelector >> 4 * i & 3) * 8 & 0xffU) << 8 * i;
  return result;
#else
  return __byte_perm(word, 0, kSelector);
#endif
}

// Two bytes of a word, each in a half of its own.
KILN_DEVICE std::uint32_t prmt_to_halves(std::uint32_t word, int half) {
#if defined(KILN_BACKEND_EMULATOR)
  const std::uint32_t bytes = word >> 16 * half;
  return (bytes & 0xffU) | (bytes & 0xff00U) << 8;
#else
  return __byte_perm(word, 0, 0x4140 + 0x0202 * half);
#endif
}

// Written like this, it becomes part of the packed instruction that uses it.
KILN_DEVICE std::uint32_t mov_twice(std::uint32_t word, int half) {
#if defined(KILN_BACKEND_EMULATOR)
  return (word >> 16 * half & 0xffffU) * 0x10001U;
#else
  Array<std::uint16_t, 2> halves;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[half]));
  return word;
#endif
}

template <int kCount>
KILN_DEVICE void red_add(float* sums, const float* terms) {
  if constexpr (kCount == 2) {
    KILN_PTX(red_add(sums, terms, 2),
             "red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};" ::"l"(sums), "f"(terms[0]),
             "f"(terms[1]) : "memory");
  } else {
    static_assert(kCount == 4);
    KILN_PTX(red_add(sums, terms, 4),
             "red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sums), "f"(terms[0]),
             "f"(terms[1]), "f"(terms[2]), "f"(terms[3]) : "memory");
  }
}

// From L2, whatever L1 holds.
KILN_DEVICE void ld_cg_v4(float* d, const float* source) {
  KILN_PTX(ld_cg_v4(d, source), "ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(d[0]),
           "=f"(d[1]), "=f"(d[2]), "=f"(d[3]) : "l"(source) : "memory");
}

// The line's bytes are undefined from here on.
KILN_DEVICE void discard_l2(void* line) {
  KILN_PTX(discard_l2(line), "discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

KILN_DEVICE void red_release_add(std::uint64_t* counter, std::uint64_t amount) {
  KILN_PTX(red_release_add(counter, amount),
           "red.release.gpu.global.add.u64 [%0], %1;" ::"l"(counter), "l"(amount) : "memory");
}

KILN_DEVICE std::uint64_t atom_acquire_increment(std::uint64_t* counter) {
#if defined(KILN_BACKEND_EMULATOR)
  return emulator::atom_acquire_increment(counter);
#else
  std::uint64_t found;
  asm volatile("atom.acquire.gpu.global.add.u64 %0, [%1], 1;"
               : "=l"(found)
               : "l"(counter)
               : "memory");
  return found;
#endif
}

KILN_DEVICE void ld_acquire_until(std::uint64_t* counter, std::uint64_t least) {
  KILN_PTX(ld_acquire_until(counter, least),
           "{ .reg .pred early; .reg .u64 count;"
           "  again: ld.acquire.gpu.global.u64 count, [%0];"
           "  setp.lt.u64 early, count, %1; @early bra again; }" ::"l"(counter),
           "l"(least) : "memory");
}

// Two 8-bit elements to two of fp16, exactly.
template <class T>
KILN_DEVICE std::uint32_t cvt_f16x2(std::uint16_t pair) {
#if defined(KILN_BACKEND_EMULATOR)
  return pack_pair<Fp16>(T{static_cast<std::uint8_t>(pair)}.to_float(),
                         T{static_cast<std::uint8_t>(pair >> 8)}.to_float());
#else
  std::uint32_t wide;
  if constexpr (T::kType == DataType::kE4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
  } else {
    static_assert(T::kType == DataType::kE5m2);
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(wide) : "h"(pair));
  }
  return wide;
#endif
}

// The same for both halves of a word. Split like this, it needs no shift.
template <class T>
KILN_DEVICE Words<2> cvt_f16x4(std::uint32_t word) {
  auto low = static_cast<std::uint16_t>(word);
  auto high = static_cast<std::uint16_t>(word >> 16);
#if !defined(KILN_BACKEND_EMULATOR)
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
#endif
  return {cvt_f16x2<T>(low), cvt_f16x2<T>(high)};
}

KILN_DEVICE void wgmma_fence() {
  KILN_PTX(wgmma_fence(), "wgmma.fence.sync.aligned;" :: : "memory");
}

KILN_DEVICE void wgmma_commit_group() {
  KILN_PTX(wgmma_commit_group(), "wgmma.commit_group.sync.aligned;" :: : "memory");
}

template <int kPending>
KILN_DEVICE void wgmma_wait_group() {
  KILN_PTX(wgmma_wait_group(kPending),
           "wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// No instruction. The compiler does not know that wgmma goes on after its asm statement; this
// keeps the uses of a register on their own side of a fence or a wait.
KILN_DEVICE void pin([[maybe_unused]] float& value) {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("" : "+f"(value)::"memory");
#endif
}

KILN_DEVICE void pin([[maybe_unused]] std::uint32_t& word) {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("" : "+r"(word)::"memory");
#endif
}

// The compiler keeps the pointer in registers, and does not work it out anew.
KILN_DEVICE void pin([[maybe_unused]] const char*& pointer) {
#if !defined(KILN_BACKEND_EMULATOR)
  asm volatile("" : "+l"(pointer));
#endif
}

}  // namespace kiln::arch::ptx

#undef KILN_PTX
#undef KILN_PTX_IF
