// The matrix instructions of one wave, and the loads that feed them.
#include <algorithm>
#include <cstring>

#include "arithmetic.hpp"
#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"
#include "layouts.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kMfma8{"mfma_32x32x8", kCdna};
constexpr Instruction kMfma16{"mfma_32x32x16", only(Target::kGfx950)};
constexpr Instruction kDsReadTr{"ds_read_b64_tr_b16", only(Target::kGfx950)};
constexpr Instruction kMma{"mma_m16n8k16", kNvidia};
constexpr Instruction kLdmatrix{"ldmatrix_x4", kNvidia};
constexpr Instruction kLdmatrixTrans{"ldmatrix_x4.trans", kNvidia};

template <class Layout>
[[gnu::noinline]] void multiply_for_wave(DataType type, const Operands& operands) {
  constexpr int kM = Layout::kM, kN = Layout::kN, kK = Layout::kK, kLanes = Layout::kLanes;
  alignas(64) float values[std::max(kM, kN) * kK];
  alignas(64) float a[kK * kM];
  decode(type, operands.a.data(), kM * kK, values);
  arrange_a<Layout>(values, a);

  alignas(64) float b[kN * kK];
  decode(type, operands.b.data(), kN * kK, values);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < kN * kK / kLanes; ++i) {
      const auto [k, n] = Layout::b(lane, i);
      b[n * kK + k] = values[lane * (kN * kK / kLanes) + i];
    }
  }

  alignas(64) float d[kN * kM] = {};
  multiply_add(
      {.m = kM, .n = kN, .k = kK, .a = a, .b = b, .b_stride_k = 1, .b_stride_n = kK, .d = d});
  for (int lane = 0; lane < kLanes; ++lane) {
    auto* registers = static_cast<float*>(operands.d[lane]);
    for (int i = 0; i < kM * kN / kLanes; ++i) {
      const auto [m, n] = Layout::d(lane, i);
      registers[i] += d[n * kM + m];
    }
  }
}

template <class Layout>
void multiply(const Instruction& instruction, DataType type, float* d, const std::uint32_t* a,
              const std::uint32_t* b) {
  constexpr int kRegistersA = Layout::kM * Layout::kK / Layout::kLanes / 2;
  constexpr int kRegistersB = Layout::kN * Layout::kK / Layout::kLanes / 2;
  Lane& lane = issue(instruction);
  Operands& operands = lane.wave->operands;
  std::memcpy(&operands.a[lane.index * kRegistersA], a, kRegistersA * sizeof(*a));
  std::memcpy(&operands.b[lane.index * kRegistersB], b, kRegistersB * sizeof(*b));
  operands.d[lane.index] = d;
  if (!gather(lane, instruction, static_cast<int>(type))) return;
  multiply_for_wave<Layout>(type, operands);
  ++lane.cluster().statistics().matrix_instructions;
  finish(lane);
}

// Each lane gives the address of kElements 16-bit elements, and receives as many.
template <int kLanes, int kElements, Position (*kSource)(int, int)>
[[gnu::noinline]] void exchange_for_wave(Wave& wave) {
  constexpr std::uint32_t kBytes = 2 * kElements;
  WaveAccess banks{Direction::kLoad, kBytes, wave.all, {}};
  std::uint16_t rows[kLanes][kElements];
  const Access access = wave.access();
  for (int lane = 0; lane < kLanes; ++lane) {
    banks.addresses[lane] = wave.operands.a[lane];
    running_lane = &wave.lanes[lane];  // A fault names the lane that gave the address.
    std::memcpy(rows[lane], wave.block->shared.read(banks.addresses[lane], kBytes, access), kBytes);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    auto* registers = static_cast<std::byte*>(wave.operands.d[lane]);
    for (int i = 0; i < kElements; ++i) {
      const auto [row, column] = kSource(lane, i);
      std::memcpy(registers + 2 * i, &rows[row][column], 2);
    }
  }
  Cluster& cluster = *wave.block->cluster;
  count_access(cluster.launch().target, banks, cluster.statistics());
}

template <int kLanes, int kElements, Position (*kSource)(int, int)>
void load_and_exchange(const Instruction& instruction, std::uint32_t* d, std::uint32_t address) {
  Lane& lane = issue(instruction);
  lane.wave->operands.a[lane.index] = address;
  lane.wave->operands.d[lane.index] = d;
  if (!gather(lane, instruction)) return;
  exchange_for_wave<kLanes, kElements, kSource>(*lane.wave);
  running_lane = &lane;
  finish(lane);
}

}  // namespace

void mfma_32x32x8(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MfmaLayout<8>>(kMfma8, type, d, a, b);
}

void mfma_32x32x16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MfmaLayout<16>>(kMfma16, type, d, a, b);
}

void mma_m16n8k16(DataType type, float* d, const std::uint32_t* a, const std::uint32_t* b) {
  multiply<MmaLayout>(kMma, type, d, a, b);
}

void ds_read_b64_tr_b16(std::uint32_t* d, std::uint32_t address) {
  load_and_exchange<64, 4, ds_read_tr_source>(kDsReadTr, d, address);
}

void ldmatrix_x4(std::uint32_t* d, std::uint32_t address, bool transposed) {
  if (transposed)
    return load_and_exchange<32, 8, ldmatrix_trans_source>(kLdmatrixTrans, d, address);
  load_and_exchange<32, 8, ldmatrix_source>(kLdmatrix, d, address);
}

}  // namespace kiln::emulator
