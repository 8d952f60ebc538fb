// The matrix instructions that multiply MX blocks, on gfx950 and gfx1250.
#include <cstring>
#include <span>

#include "arithmetic.hpp"
#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"
#include "kiln/numeric/mx.hpp"
#include "layouts.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kScaledMfma{"mfma_scale_16x16x128", only(Target::kGfx950)};
constexpr Instruction kScaledWmma{"wmma_scale_16x16x128", only(Target::kGfx1250)};

// A, or the transpose of B, which lies in the registers in the same way.
struct ScaledMatrix {
  static constexpr int kRows = 16;
  static constexpr int kDepth = 128;
  static constexpr int kBlocks = kDepth / kMxBlock;

  alignas(64) float elements[kDepth * kRows];  // [k][row]
  double scales[kBlocks][kRows];               // The product of two may be beyond a float's range.

  template <int kLanes>
  void decode(DataType type, const std::uint32_t* registers, const std::uint32_t* scale_words) {
    using Bytes = ScaledLayout<kLanes, 8>;
    using Narrow = ScaledLayout<kLanes, 4>;
    (bits_of(type) == 8
         ? decode_fragments<Bytes::a, kRows, kDepth, kLanes>
         : decode_fragments<Narrow::a, kRows, kDepth, kLanes>)(type, registers, elements);
    for (int lane = 0; lane < Bytes::kScaleLanes; ++lane) {
      for (int byte = 0; byte < kBlocks * kRows / Bytes::kScaleLanes; ++byte) {
        const auto [row, block] = Bytes::scale(lane, byte);
        const auto code = static_cast<std::uint8_t>(scale_words[lane] >> 8 * byte);
        scales[block][row] = E8m0{code}.to_float();
      }
    }
  }
};

template <int kLanes>
[[gnu::noinline]] void multiply_blocks(DataType a_type, DataType b_type, const Operands& operands) {
  constexpr int kRows = ScaledMatrix::kRows;
  ScaledMatrix a;
  ScaledMatrix b;
  a.decode<kLanes>(a_type, operands.a.data(), operands.a_scales.data());
  b.decode<kLanes>(b_type, operands.b.data(), operands.b_scales.data());
  double total[kRows * kRows] = {};  // [n][m]
  for (int block = 0; block < ScaledMatrix::kBlocks; ++block) {
    alignas(64) float sums[kRows * kRows];
    compute({.m = kRows,
             .n = kRows,
             .k = kMxBlock,
             .a = &a.elements[block * kMxBlock * kRows],
             .b = &b.elements[block * kMxBlock * kRows],
             .b_stride_k = kRows,
             .b_stride_n = 1,
             .d = sums,
             .accumulate = false});
    for (int i = 0; i < kRows * kRows; ++i) {
      total[i] += sums[i] * a.scales[block][i % kRows] * b.scales[block][i / kRows];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    auto* d = static_cast<float*>(operands.d[lane]);
    for_each_element<ScaledLayout<kLanes, 8>::d, kRows * kRows / kLanes>(
        lane, {1, kRows}, [&](int i, int at) { d[i] = static_cast<float>(d[i] + total[at]); });
  }
}

template <int kLanes>
void multiply_scaled(const Instruction& instruction, float* d, const ScaledOperand& a,
                     const ScaledOperand& b) {
  Lane& lane = issue(instruction);
  Operands& operands = lane.wave->operands;
  const auto bring = [&](const ScaledOperand& operand, std::span<std::uint32_t> registers,
                         std::span<std::uint32_t> scales) {
    if (operand.type != DataType::kE4m3 && bits_of(operand.type) >= 8) {
      fault(instruction.name, " is not emulated for ", name_of(operand.type));
    }
    const int words =
        ScaledMatrix::kRows * ScaledMatrix::kDepth / kLanes * bits_of(operand.type) / 32;
    std::memcpy(&registers[lane.index * words], operand.registers, words * sizeof(std::uint32_t));
    scales[lane.index] = operand.scales;
  };
  bring(a, operands.a, operands.a_scales);
  bring(b, operands.b, operands.b_scales);
  operands.d[lane.index] = d;
  if (!gather(lane, instruction, bits_of(a.type) << 4 | bits_of(b.type))) return;
  multiply_blocks<kLanes>(a.type, b.type, operands);
  ++lane.cluster().statistics().matrix_instructions;
  finish(lane);
}

}  // namespace

void mfma_scale_16x16x128(float* d, const ScaledOperand& a, const ScaledOperand& b) {
  multiply_scaled<64>(kScaledMfma, d, a, b);
}

void wmma_scale_16x16x128(float* d, const ScaledOperand& a, const ScaledOperand& b) {
  multiply_scaled<32>(kScaledWmma, d, a, b);
}

}  // namespace kiln::emulator
