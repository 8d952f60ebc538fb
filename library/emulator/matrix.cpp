// The matrix instructions of one wave, and the loads that feed them.
#include <cstring>
#include <iterator>

#include "arithmetic.hpp"
#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"
#include "layouts.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kMfma4{"mfma_32x32x4", kEarlyCdna};
constexpr Instruction kMfma8{"mfma_32x32x8", kCdna};
constexpr Instruction kMfma8Bf16{"mfma_32x32x8 of bf16", kCdna & ~only(Target::kGfx908)};
constexpr Instruction kMfma16{"mfma_32x32x16", only(Target::kGfx950)};
constexpr Instruction kSmallMfma8{"mfma_16x16x8", kEarlyCdna};
constexpr Instruction kSmallMfma16{"mfma_16x16x16", kCdna};
constexpr Instruction kSmallMfma16Bf16{"mfma_16x16x16 of bf16", kCdna & ~only(Target::kGfx908)};
constexpr Instruction kSmallMfma32{"mfma_16x16x32", only(Target::kGfx950)};
constexpr Instruction kSmallMfma32Fnuz{"mfma_16x16x32 of FNUZ", only(Target::kGfx942)};
constexpr Instruction kSmallMfma128{"mfma_16x16x128", only(Target::kGfx950)};
constexpr Instruction kDsReadTr{"ds_read_b64_tr_b16", only(Target::kGfx950)};
constexpr Instruction kWmma16{"wmma_16x16x16", kRdna4};
constexpr Instruction kWmma32{"wmma_16x16x32", only(Target::kGfx1250)};
constexpr Instruction kWmma128{"wmma_16x16x128", only(Target::kGfx1250)};
constexpr Instruction kDsLoadTr{"ds_load_tr16_b128", only(Target::kGfx1250)};
constexpr Instruction kMma{"mma_m16n8k16", kNvidia};
constexpr Instruction kLdmatrix{"ldmatrix_x4", kNvidia};
constexpr Instruction kLdmatrixTrans{"ldmatrix_x4.trans", kNvidia};
constexpr Instruction kStmatrix{"stmatrix_x4", kHopper};

template <class Layout>
[[gnu::noinline]] void multiply_for_wave(DataType type, const Operands& operands) {
  constexpr int kM = Layout::kM, kN = Layout::kN, kK = Layout::kK, kLanes = Layout::kLanes;
  alignas(64) float a[kK * kM];
  alignas(64) float b[kN * kK];
  alignas(64) float d[kN * kM];
  decode_fragments<Layout::a, kM, kK, kLanes>(type, operands.a.data(), a);
  decode_fragments<Layout::b, kK, kN, kLanes>(type, operands.b.data(), b);
  compute({.m = kM,
           .n = kN,
           .k = kK,
           .a = a,
           .b = b,
           .b_stride_k = 1,
           .b_stride_n = kK,
           .d = d,
           .accumulate = false});
  for (int lane = 0; lane < kLanes; ++lane) {
    auto* registers = static_cast<float*>(operands.d[lane]);
    float sums[kM * kN / kLanes];  // Apart from d, which the compiler thinks `registers` may alias.
    for_each_element<Layout::d, std::size(sums)>(
        lane, {1, kM}, [&](int i, int at) { sums[i] = registers[i] + d[at]; });
    std::memcpy(registers, sums, sizeof(sums));
  }
}

template <class Layout, int kElementBytes = 2>
void multiply(const Instruction& instruction, DataType type, float* d, const std::uint32_t* a,
              const std::uint32_t* b) {
  constexpr int kRegistersA = Layout::kM * Layout::kK / Layout::kLanes * kElementBytes / 4;
  constexpr int kRegistersB = Layout::kN * Layout::kK / Layout::kLanes * kElementBytes / 4;
  Lane& lane = issue(instruction);
  if (bits_of(type) != 8 * kElementBytes || is_fnuz(type) != (&instruction == &kSmallMfma32Fnuz))
    fault(instruction.name, " does not take ", name_of(type));
  Operands& operands = lane.wave->operands;
  std::memcpy(&operands.a[lane.index * kRegistersA], a, kRegistersA * sizeof(*a));
  std::memcpy(&operands.b[lane.index * kRegistersB], b, kRegistersB * sizeof(*b));
  operands.d[lane.index] = d;
  if (!gather(lane, instruction, static_cast<int>(type))) return;
  multiply_for_wave<Layout>(type, operands);
  lane.wave->loading_operands = false;
  ++lane.cluster().statistics().matrix_instructions;
  finish(lane);
}

// Each lane gives the address of kElements 16-bit elements, and receives as many.
template <int kLanes, int kElements, LayoutFunction kSource>
[[gnu::noinline]] void exchange_for_wave(Wave& wave) {
  constexpr std::uint32_t kBytes = 2 * kElements;
  WaveAccess banks{Direction::kLoad, kBytes, wave.all, {}};
  std::uint16_t elements[kLanes * kElements];
  const Access access = wave.access();
  for (int lane = 0; lane < kLanes; ++lane) {
    banks.addresses[lane] = wave.operands.a[lane];
    running_lane = &wave.lanes[lane];  // A fault names the lane that gave the address.
    std::memcpy(&elements[lane * kElements],
                wave.block->shared.read(banks.addresses[lane], kBytes, access), kBytes);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    std::uint16_t received[kElements];
    for_each_element<kSource, kElements>(lane, {kElements, 1},
                                         [&](int i, int at) { received[i] = elements[at]; });
    std::memcpy(wave.operands.d[lane], received, kBytes);
  }
  Cluster& cluster = *wave.block->cluster;
  count_access(cluster.launch().target, banks, cluster.statistics());
}

template <int kLanes, int kElements, LayoutFunction kSource>
void load_and_exchange(const Instruction& instruction, std::uint32_t* d, std::uint32_t address) {
  Lane& lane = issue(instruction);
  lane.wave->operands.a[lane.index] = address;
  lane.wave->operands.d[lane.index] = d;
  if (!gather(lane, instruction)) return;
  exchange_for_wave<kLanes, kElements, kSource>(*lane.wave);
  lane.wave->loading_operands = true;
  running_lane = &lane;
  finish(lane);
}

// The reverse of an ldmatrix with this layout.
template <LayoutFunction kPlace>
[[gnu::noinline]] void store_for_wave(Wave& wave) {
  constexpr int kLanes = 32;
  constexpr int kElements = 8;
  constexpr std::uint32_t kBytes = kElements * sizeof(std::uint16_t);
  std::uint16_t elements[kLanes * kElements];
  for (int lane = 0; lane < kLanes; ++lane) {
    std::uint16_t given[kElements];
    std::memcpy(given, &wave.operands.b[4 * lane], kBytes);
    for_each_element<kPlace, kElements>(lane, {kElements, 1},
                                        [&](int i, int at) { elements[at] = given[i]; });
  }
  WaveAccess banks{Direction::kStore, kBytes, wave.all, {}};
  for (int lane = 0; lane < kLanes; ++lane) {
    banks.addresses[lane] = wave.operands.a[lane];
    running_lane = &wave.lanes[lane];
    std::memcpy(wave.block->shared.write(banks.addresses[lane], kBytes, wave.access()),
                &elements[lane * kElements], kBytes);
  }
  Cluster& cluster = *wave.block->cluster;
  count_access(cluster.launch().target, banks, cluster.statistics());
}

}  // namespace

void mfma_32x32x4(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  if (type != DataType::kBf16) fault("mfma_32x32x4 takes bf16, not ", name_of(type));
  multiply<MfmaLayout<4>>(kMfma4, type, d, a, b);
}

void mfma_32x32x8(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MfmaLayout<8>>(type == DataType::kBf16 ? kMfma8Bf16 : kMfma8, type, d, a, b);
}

void mfma_32x32x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MfmaLayout<16>>(kMfma16, type, d, a, b);
}

void mfma_16x16x8(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  if (type != DataType::kBf16) fault("mfma_16x16x8 takes bf16, not ", name_of(type));
  multiply<SmallMfmaLayout<8>>(kSmallMfma8, type, d, a, b);
}

void mfma_16x16x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<SmallMfmaLayout<16>>(type == DataType::kBf16 ? kSmallMfma16Bf16 : kSmallMfma16, type, d,
                                a, b);
}

void mfma_16x16x32(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  if (bytes_of(type) == 2) return multiply<SmallMfmaLayout<32>>(kSmallMfma32, type, d, a, b);
  multiply<SmallMfmaLayout<32>, 1>(is_fnuz(type) ? kSmallMfma32Fnuz : kSmallMfma32, type, d, a, b);
}

void mfma_16x16x128(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<SmallMfmaLayout<128>, 1>(kSmallMfma128, type, d, a, b);
}

void wmma_16x16x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  if (bytes_of(type) == 1) return multiply<ByteWmmaLayout<16>, 1>(kWmma16, type, d, a, b);
  multiply<WmmaLayout<16>>(kWmma16, type, d, a, b);
}

void wmma_16x16x32(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<WmmaLayout<32>>(kWmma32, type, d, a, b);
}

void wmma_16x16x128(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<ByteWmmaLayout<128>, 1>(kWmma128, type, d, a, b);
}

void mma_m16n8k16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MmaLayout>(kMma, type, d, a, b);
}

void ds_read_b64_tr_b16(std::uint32_t* d, std::uint32_t address) {
  load_and_exchange<64, 4, ds_read_tr_source>(kDsReadTr, d, address);
}

void ds_load_tr16_b128(std::uint32_t* d, std::uint32_t address) {
  load_and_exchange<32, 8, ds_load_tr_source>(kDsLoadTr, d, address);
}

void ldmatrix_x4(std::uint32_t* d, std::uint32_t address, bool transposed) {
  if (transposed) {
    load_and_exchange<32, 8, ldmatrix_trans_source>(kLdmatrixTrans, d, address);
  } else {
    load_and_exchange<32, 8, ldmatrix_source>(kLdmatrix, d, address);
  }
}

void stmatrix_x4(std::uint32_t address, const std::uint32_t* registers, bool transposed) {
  Lane& lane = issue(kStmatrix);
  lane.wave->operands.a[lane.index] = address;
  std::memcpy(&lane.wave->operands.b[4 * lane.index], registers, 4 * sizeof(*registers));
  if (!gather(lane, kStmatrix, static_cast<int>(transposed))) return;
  (transposed ? store_for_wave<ldmatrix_trans_source>
              : store_for_wave<ldmatrix_source>)(*lane.wave);
  running_lane = &lane;
  finish(lane);
}

}  // namespace kiln::emulator
