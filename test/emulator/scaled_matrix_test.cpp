// AMD's scaled matrix instructions, with their operands placed by the tables of layouts.
#include <algorithm>
#include <utility>

#include "kiln/numeric/mx.hpp"
#include "operands.hpp"
#include "run.hpp"

namespace kiln::emulator {
namespace {

using ScaledMultiply = void (*)(float*, const ScaledOperand&, const ScaledOperand&);

struct ScaledInstruction {
  Target target;
  const char* name;
  ScaledMultiply multiply;
};

constexpr ScaledInstruction kScaledInstructions[] = {
    {Target::kGfx950, "mfma_scale", mfma_scale_16x16x128},
    {Target::kGfx1250, "wmma_scale", wmma_scale_16x16x128}};

// 16 rows of 128 elements: A, or the transpose of B. Codes and scales are random, over a range in
// which a double adds their products exactly.
class BlockMatrix {
 public:
  BlockMatrix(DataType type, std::string operand, unsigned seed)
      : type_(type), operand_(std::move(operand)) {
    std::minstd_rand random(seed);
    for (auto& row : codes_) {
      // Of FP8, the magnitudes from 2 to 7.5.
      for (auto& code : row)
        code = type == DataType::kE4m3 ? (random() & 0x8f) | 0x40 : random() % (1 << bits_of(type));
    }
    for (auto& row : scales_) std::ranges::generate(row, [&] { return 120 + random() % 12; });
  }

  std::uint8_t& scale(int row, int block) { return scales_[row][block]; }

  double value(int row, int k) const {
    const float element = visit_element<E4m3, E2m3, E2m1>(
        type_, [&](auto tag) { return decltype(tag){codes_[row][k]}.to_float(); });
    return double{element} * E8m0{scales_[row][k / kMxBlock]}.to_float();
  }

  // Of every lane. Bytes that are no scale of the instruction's hold NaN.
  struct Registers {
    std::array<std::uint32_t, 16> elements{};
    std::array<std::uint8_t, 4> scales{0xff, 0xff, 0xff, 0xff};
  };
  std::vector<Registers> registers(const ScaledInstruction& instruction) const {
    const int bits = bits_of(type_);
    const int lanes = wave_size(instruction.target);
    const std::string name = instruction.name;
    const LayoutTable elements(name + (bits == 8 ? "_b8" : "_b6_b4"), operand_);
    const LayoutTable scales(name, "S" + operand_);
    std::vector<Registers> all(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      for (int bit = 0; bit < 16 * 128 / lanes * bits; ++bit) {
        const auto [row, k] = by_rows(elements(lane, bit / bits));
        all[lane].elements[bit / 32] |= (codes_[row][k] >> bit % bits & 1U) << bit % 32;
      }
    }
    const int scale_lanes = lanes == 64 ? 64 : 16;
    for (int i = 0; i < 16 * 4; ++i) {
      const auto [row, block] = by_rows(scales(i % scale_lanes, i / scale_lanes));
      all[i % scale_lanes].scales[i / scale_lanes] = scales_[row][block];
    }
    return all;
  }

  ScaledOperand operand(const Registers& own) const {
    return {type_, own.elements.data(), bit_cast<std::uint32_t>(own.scales)};
  }

 private:
  std::pair<int, int> by_rows(std::pair<int, int> at) const {
    return operand_ == "A" ? at : std::pair(at.second, at.first);
  }

  DataType type_;
  std::string operand_;
  std::uint8_t codes_[16][128];
  std::uint8_t scales_[16][4];
};

// Returns how many of the sums are NaN.
int expect_scaled_product(const ScaledInstruction& instruction, const BlockMatrix& a,
                          const BlockMatrix& b) {
  const LayoutTable c_layout(std::string(instruction.name) + "_b8", "C");
  const Matrix c(16, 16, 3);
  const auto a_registers = a.registers(instruction);
  const auto b_registers = b.registers(instruction);
  int right = 0;
  int nans = 0;
  const auto kernel = [&] {
    const int lane = thread_index();
    const int count = 16 * 16 / wave_size(instruction.target);
    float d[8];
    for (int i = 0; i < count; ++i) d[i] = c[c_layout(lane, i)];
    instruction.multiply(d, a.operand(a_registers[lane]), b.operand(b_registers[lane]));
    for (int i = 0; i < count; ++i) {
      const auto [m, n] = c_layout(lane, i);
      double sum = 0;
      for (int k = 0; k < 128; ++k) sum += a.value(m, k) * b.value(n, k);
      right += std::isnan(sum) ? std::isnan(d[i]) : d[i] == static_cast<float>(sum + c[{m, n}]);
      nans += std::isnan(d[i]);
    }
  };
  EXPECT_THAT(run({.target = instruction.target}, kernel), Succeeds());
  EXPECT_EQ(right, 16 * 16) << instruction.name;
  EXPECT_EQ(last_statistics().matrix_instructions, 1);
  return nans;
}

TEST(EmulatorScaledMatrix, MultipliesEveryPairOfWidths) {
  for (const ScaledInstruction& instruction : kScaledInstructions) {
    for (const DataType a : kMxDataTypes) {
      for (const DataType b : kMxDataTypes) {
        SCOPED_TRACE(std::string(name_of(a)) + " by " + std::string(name_of(b)));
        EXPECT_EQ(expect_scaled_product(instruction, {a, "A", 1}, {b, "B", 2}), 0);
      }
    }
  }
}

TEST(EmulatorScaledMatrix, TheLeastAndGreatestScalesCancelAndANanSpoilsItsRow) {
  BlockMatrix a(DataType::kE2m1, "A", 1);
  BlockMatrix b(DataType::kE4m3, "B", 2);
  for (int row = 0; row < 16; ++row) {
    a.scale(row, 1) = 0;
    b.scale(row, 1) = 254;
  }
  a.scale(5, 3) = E8m0::kNan;
  for (const ScaledInstruction& instruction : kScaledInstructions) {
    EXPECT_EQ(expect_scaled_product(instruction, a, b), 16);
  }
}

TEST(EmulatorScaledMatrix, FaultsOnAnotherChipOrType) {
  const auto on = [](Target target, DataType type, ScaledMultiply multiply) {
    return run({.target = target}, [&] {
      float d[8] = {};
      const std::uint32_t zeros[16] = {};
      multiply(d, {type, zeros, 0}, {type, zeros, 0});
    });
  };
  EXPECT_THAT(on(Target::kGfx942, DataType::kE2m1, mfma_scale_16x16x128),
              FaultsWith("gfx942 has no mfma_scale_16x16x128"));
  EXPECT_THAT(on(Target::kGfx1201, DataType::kE2m1, wmma_scale_16x16x128),
              FaultsWith("gfx1201 has no wmma_scale_16x16x128"));
  EXPECT_THAT(on(Target::kGfx950, DataType::kBf16, mfma_scale_16x16x128),
              FaultsWith("not emulated for bf16"));
}

}  // namespace
}  // namespace kiln::emulator
