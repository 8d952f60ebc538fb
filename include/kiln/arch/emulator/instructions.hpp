// The second body of every builtin and asm instruction in arch/. Each function is one hardware
// instruction, called by every lane that would execute it, with the operands that the hardware
// would receive. Registers are 32-bit words; a shared-memory address is a byte offset.
#pragma once

#include <array>
#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/types.hpp"

namespace kiln::emulator {

// Every target.

Target running_target();  // What a chip's compiler knows from its macros.
int thread_index();
int block_index();
int block_count();
std::uint32_t shared_base();  // Where the launch's shared memory starts; a multiple of 1024.
void sync_block();
void sync_wave();
std::uint32_t shuffle(std::uint32_t value, int source_lane);
std::uint64_t ballot(bool predicate);
void load_shared(void* registers, std::uint32_t address, int bytes);
void store_shared(std::uint32_t address, const void* registers, int bytes);
std::uint32_t atomic_add(std::uint32_t* counter, std::uint32_t amount);
void atomic_add_f32(float* sum, float value);

// Every AMD target. `resource` is the four words of a buffer resource, in the chip's own layout.

std::array<std::uint32_t, 4> make_buffer_rsrc(const void* base, std::uint32_t bytes,
                                              std::uint32_t flags);
void buffer_load_b128(std::uint32_t* d, const std::uint32_t* resource, std::uint32_t voffset);
void buffer_load_b64(std::uint32_t* d, const std::uint32_t* resource, std::uint32_t voffset);
void buffer_store_b128(const std::uint32_t* data, const std::uint32_t* resource,
                       std::uint32_t voffset);
void buffer_atomic_add_f32(float value, const std::uint32_t* resource, std::uint32_t voffset);

// An operand of a scaled matrix instruction: its elements, and a register of E8M0 bytes.
struct ScaledOperand {
  DataType type;  // One of kMxDataTypes.
  const std::uint32_t* registers;
  std::uint32_t scales;
};

// CDNA. `d` is both C and D.

void mfma_32x32x4(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void mfma_32x32x8(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void mfma_32x32x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void mfma_16x16x8(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void mfma_16x16x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
// An 8-bit type must be one that the chip reads: FNUZ on gfx942, and OCP's on the later ones.
void mfma_16x16x32(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void mfma_16x16x128(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
// A scale is the lowest byte of its register.
void mfma_scale_16x16x128(float* d, const ScaledOperand& a, const ScaledOperand& b);
void ds_read_b64_tr_b16(std::uint32_t* d, std::uint32_t address);
// gfx950. Lane l's 16 bytes go to m0 + 16 l, at the s_waitcnt that covers them.
void buffer_load_b128_to_lds(std::uint32_t m0, const std::uint32_t* resource,
                             std::uint32_t voffset);
void global_load_b128_to_lds(std::uint32_t m0, const void* source);
void s_waitcnt(int counts);  // In gfx9's encoding.

// gfx12.

void wmma_16x16x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void wmma_16x16x32(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void wmma_16x16x128(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
// The scales are those of lanes 0 to 15.
void wmma_scale_16x16x128(float* d, const ScaledOperand& a, const ScaledOperand& b);
void ds_load_tr16_b128(std::uint32_t* d, std::uint32_t address);
void global_load_async_to_lds_b128(std::uint32_t address, const void* source);
void s_wait_asynccnt(int pending);
// The descriptor's first two groups, of four and of eight words.
void tensor_load_to_lds(const std::uint32_t* group0, const std::uint32_t* group1);
void s_wait_tensorcnt(int pending);

// sm_80 and later.

void mma_m16n8k16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b);
void ldmatrix_x4(std::uint32_t* d, std::uint32_t address, bool transposed);
// Copies source_bytes (0 or 16) and fills the rest of the 16 with zeros.
void cp_async_16(std::uint32_t address, const void* source, int source_bytes);
void cp_async_4(std::uint32_t address, const void* source);
void cp_async_commit_group();
void cp_async_wait_group(int pending);

// sm_90a.

void setmaxnreg(int registers, bool increase);
void bar_sync(int barrier, int threads);
void bar_arrive(int barrier, int threads);
int cluster_rank();
void cluster_sync();  // barrier.cluster.arrive, then barrier.cluster.wait.

void mbarrier_init(std::uint32_t barrier, int count);
void mbarrier_arrive(std::uint32_t barrier);
void mbarrier_arrive_remote(std::uint32_t barrier, int rank);  // mapa, then the arrival.
void mbarrier_arrive_expect_tx(std::uint32_t barrier, int bytes);
void cp_async_mbarrier_arrive(std::uint32_t barrier);  // With .noinc.
// mapa of both addresses, then st.async.
void st_async_v4(std::uint32_t address, std::uint32_t barrier, int rank,
                 const std::uint32_t* registers);
bool mbarrier_test_parity(std::uint32_t barrier, int parity);
void mbarrier_wait_parity(std::uint32_t barrier, int parity);  // try_wait.parity until it holds.
void fence_mbarrier_init();
void fence_proxy_async();

// Global memory that blocks share.
void red_add(float* sums, const float* terms, int count);
void ld_cg_v4(float* d, const float* source);
void discard_l2(void* line);  // Leaves 128 bytes of poison.
void red_release_add(std::uint64_t* counter, std::uint64_t amount);
std::uint64_t atom_acquire_increment(std::uint64_t* counter);
void ld_acquire_until(std::uint64_t* counter, std::uint64_t least);  // In a loop.

// cuTensorMapEncodeTiled: false if the driver would refuse the description.
bool encode_tensor_map(arch::TensorMap& map, const arch::TensorMapSpec& spec);
// cp.async.bulk.tensor.4d. A multicast_mask of 0 is the form without .multicast::cluster.
void tma_load(std::uint32_t address, const arch::TensorMap& map, const std::int32_t* coordinates,
              std::uint32_t barrier, std::uint16_t multicast_mask);
void tma_prefetch(const arch::TensorMap& map, const std::int32_t* coordinates);
// It reads shared memory only at the wait that covers it.
void tma_store(const arch::TensorMap& map, const std::int32_t* coordinates, std::uint32_t address);
void bulk_commit_group();
void bulk_wait_read();  // For every committed group.
void stmatrix_x4(std::uint32_t address, const std::uint32_t* registers, bool transposed);

// wgmma.mma_async m64nNk16 (k32 of an 8-bit type) into the n/2 floats at `d`. B is K-major unless
// transposed_b.
struct Wgmma {
  DataType type;
  int n;
  float* d;
  const std::uint32_t* a_registers;  // Four, or null if A comes from a_descriptor (K-major).
  std::uint64_t a_descriptor;
  std::uint64_t b_descriptor;
  bool transposed_b;
  bool accumulate;
};
void wgmma(const Wgmma& instruction);
void wgmma_fence();
void wgmma_commit_group();
void wgmma_wait_group(int pending);

}  // namespace kiln::emulator
