// The FLATMM calls on MX operands, shuffled by upstream's formulas and not with Kiln's packing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "flatmm_client.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/numeric/elements.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

using example::MxScales;
using FlatmmMx = OnTarget;
KILN_RUN_ON_EVERY_TARGET(FlatmmMx);

int scale_offset(bool in_fours, int row, int block, int blocks) {
  if (in_fours) return (row / 32 * (blocks / 4) + block / 4) * 128 + row % 32 * 4 + block % 4;
  return (row / 32 * (blocks / 8) + block / 8) * 256 + block % 4 * 64 + row % 16 * 4 +
         block / 4 % 2 * 2 + row / 16 % 2;
}

// Every type holds FP4's values, and with these scales every sum is exact in fp32.
struct MxOperand {
  static constexpr int kColumns = 320;  // Its last tile of scales is partial in both orders.
  static constexpr int kBlocks = kColumns / 32;

  DataType type;
  int rows;
  std::vector<float> elements{};
  std::vector<int> exponents{};

  MxOperand(const std::string& name, int row_count)
      : type(name == "fp4"    ? DataType::kE2m1
             : name == "fp6"  ? DataType::kE2m3
             : name == "fp8"  ? DataType::kE4m3
             : name == "fp16" ? DataType::kFp16
                              : DataType::kBf16),
        rows(row_count) {
    constexpr float kMagnitudes[]{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    example::Random random(rows);
    for (int i = 0; i < rows * kColumns; ++i) {
      elements.push_back(random() % 2 == 0 ? kMagnitudes[random() % 8]
                                           : -kMagnitudes[random() % 8]);
      if (i % 32 == 0) exponents.push_back(bits_of(type) > 8 ? 0 : -static_cast<int>(random() % 4));
    }
  }

  float dot(int row, const MxOperand& other, int other_row) const {
    float sum = 0;
    for (int i = row * kColumns, j = other_row * kColumns; i < (row + 1) * kColumns; ++i, ++j) {
      sum +=
          std::ldexp(elements[i] * other.elements[j], exponents[i / 32] + other.exponents[j / 32]);
    }
    return sum;
  }

  // With `gates`, each expert has twice so many rows, whose stripes take turns.
  static int place_of(int row, int gates) {
    if (gates == 0) return row;
    const int j = row % gates;
    return row / (2 * gates) * 2 * gates + 32 * (j / 16) + 16 * (row / gates % 2) + j % 16;
  }

  const void* upload(example::DevicePool& pool, bool shuffled, int gates = 0) const {
    const int bits = bits_of(type);
    const Shuffle shuffle{.vector_bytes = bits == 8 ? 16 : 32};
    std::vector<std::uint8_t> bytes(elements.size() * bits / 8);
    for (int i = 0; i < std::ssize(elements); ++i) {
      const int row = place_of(i / kColumns, gates);
      const int first = bits * (shuffled ? shuffle.offset(row, i % kColumns, kColumns, 1) : i);
      std::uint16_t code = 0;
      reference::encode(type, elements[i], &code);
      for (int bit = 0; bit < bits; ++bit) {
        bytes[(first + bit) / 8] |= (code >> bit & 1) << (first + bit) % 8;
      }
    }
    return pool.upload(bytes);
  }

  MxScales upload_scales(example::DevicePool& pool, bool in_fours, int gates = 0) const {
    const int padded = in_fours ? 12 : 16;
    std::vector<ck_tile::e8m0_t> codes((rows + 31) / 32 * 32 * padded, {0xff});
    for (int i = 0; i < std::ssize(exponents); ++i) {
      codes[scale_offset(in_fours, place_of(i / kBlocks, gates), i % kBlocks, padded)].data =
          127 + exponents[i];
    }
    return pool.upload(codes);
  }
};

// The client lends its C, and its check of it.
struct MxProduct {
  MxOperand a;
  MxOperand b;
  Client x;

  explicit MxProduct(const std::string& name)
      : a(name.substr(0, name.find('x')), 35),
        b(name.substr(name.find('x') + 1), 48),
        x({name.starts_with("bf16") ? "bf16" : "fp16", a.rows, a.rows, 1, b.rows}) {}

  template <class ScaleM>
  ck_tile::ScaleFlatmmHostArgs<ScaleM, MxScales> args() {
    constexpr int kDepth = MxOperand::kColumns;
    const bool in_fours = x.family == Family::kGfx1250 && bits_of(a.type) <= 8;
    return {a.upload(x.pool, false),
            b.upload(x.pool, true),
            {},
            x.c,
            1,
            a.rows,
            b.rows,
            kDepth,
            kDepth,
            kDepth,
            {},
            x.stride_c,
            reinterpret_cast<const ScaleM::ScaleType*>(a.upload_scales(x.pool, in_fours).ptr),
            b.upload_scales(x.pool, in_fours)};
  }

  std::string fault() const {
    return x.fault([&](int row, int column) { return a.dot(row, b, column); });
  }
};

TEST(FlatmmMxClient, ShufflesAsUpstreamDoes) {
  EXPECT_EQ(Shuffle{.vector_bytes = 32}.offset(17, 37, 256, 1), 4645);
  EXPECT_EQ(scale_offset(false, 49, 13, 16), 839);
  EXPECT_EQ(scale_offset(true, 49, 13, 16), 965);
  EXPECT_EQ(MxOperand::place_of(273, 256), 49);
}

// The second of two timed runs reads copies of the operands.
TEST_P(FlatmmMx, ResultsOfEachPair) {
  const ck_tile::stream_config twice{
      .time_kernel_ = true, .cold_niters_ = 0, .nrepeat_ = 2, .rotating_count_ = 2};
  for (const char* name : {"fp4xfp4", "fp6xfp6", "fp8xfp8", "fp8xfp4", "fp4xfp8"}) {
    MxProduct product{name};
    EXPECT_GT(flatmm({name}, product.args<MxScales>(), twice), 0) << last_error().message();
    EXPECT_EQ(product.fault(), "") << name;
  }
  for (const char* name : {"fp16xfp4", "bf16xfp4"}) {
    MxProduct product{name};
    EXPECT_EQ(flatmm({name, 1}, product.args<NoScales>(), {}), 0) << last_error().message();
    EXPECT_EQ(product.fault(), "") << name;
  }
}

TEST_P(FlatmmMx, WarpTileNamesThePipelineOnGfx1250) {
  for (const int warp_tile : {0, 1}) {
    MxProduct product{"fp8xfp8"};
    testing::internal::CaptureStdout();
    EXPECT_EQ(flatmm({"fp8xfp8", warp_tile}, product.args<MxScales>(), {.log_level_ = 1}), 0);
    const std::string log = testing::internal::GetCapturedStdout();
    EXPECT_EQ(product.fault(), "") << log;
    const auto ran = std::ranges::find_if(gemm_instances(), [&](const GemmInstance& instance) {
      return instance.config.family == product.x.family && log == std::string(", ") + instance.name;
    });
    ASSERT_NE(ran, gemm_instances().end()) << log;
    const bool is_gfx1250 = product.x.family == Family::kGfx1250;
    EXPECT_TRUE(ran->config.pipeline == Pipeline::kV3 || !is_gfx1250) << log;
    EXPECT_EQ(ran->config.tensor_copies, is_gfx1250 && warp_tile == 1) << log;
  }
}

TEST_P(FlatmmMx, ResultsOfEachKindOfExperts) {
  using enum ck_tile::MoeFlatmmKind;
  using R = ClientRoutes;
  constexpr int kN = 64;
  std::vector<float> bias(3 * kN);
  for (int i = 0; i < std::ssize(bias); ++i) bias[i] = i % 7;
  for (const auto kind : {kFFN_gemm1_gate_up, kFFN_gemm2, kFFN_gemm1_split_k}) {
    ClientShape shape = R::shape("bf16", kind == kFFN_gemm2);
    shape.n = kN;
    Client x(shape);
    const MxOperand a("bf16", x.a_rows);
    const MxOperand b("fp4", 3 * kN);
    const int gates = kind == kFFN_gemm1_gate_up ? kN / 2 : 0;
    auto args = R::args<NoScales, MxScales>(x, bias, {}, b.upload_scales(x.pool, false, gates));
    args.a_ptr = a.upload(x.pool, false);
    args.b_ptr = b.upload(x.pool, true, gates);
    args.K = args.stride_A = MxOperand::kColumns;
    const auto sum = [&](int row, int route, int j) {
      return a.dot(row, b, R::kExpert[route] * kN + j);
    };
    const auto y = [&](int row, int route, int j) {
      return sum(row, route, j) + bias[R::kExpert[route] * kN + j];
    };

    if (kind == kFFN_gemm1_split_k) {
      std::vector<float> c(x.c_rows * x.stride_c);
      args.c_ptr = x.pool.upload(c);
      args.exp_bias.ptr = nullptr;
      EXPECT_EQ(moe_flatmm({"bf16xfp4", 0, kind, 16}, args, {}), 0) << last_error().message();
      reference::throw_if_error(runtime::copy(c.data(), args.c_ptr, c.size() * sizeof(float)));
      for (int i = 0; i < x.c_rows * kN; ++i) {
        ASSERT_EQ(c[i / kN * x.stride_c + i % kN], sum(i / kN / 2, i / kN, i % kN)) << i;
      }
      continue;
    }
    // Without a workspace, gemm2 rounds C after each slot.
    const auto expected = [&](int row, int j) {
      if (kind == kFFN_gemm1_gate_up) return y(row / 2, row, j) * y(row / 2, row, j + gates);
      const float first = Bf16::from_float(R::kWeight[2 * row] * y(2 * row, 2 * row, j)).to_float();
      return first + R::kWeight[2 * row + 1] * y(2 * row + 1, 2 * row + 1, j);
    };
    EXPECT_EQ(moe_flatmm({"bf16xfp4", 0, kind, 16, {ActivationKind::kNone}}, args, {}), 0)
        << last_error().message();
    EXPECT_EQ(x.fault(expected, kN - gates), "") << static_cast<int>(kind);
  }
}

}  // namespace
}  // namespace kiln::test
