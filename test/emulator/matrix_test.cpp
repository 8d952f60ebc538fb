// The matrix instructions of one wave and their loads, against the tables of layouts.
#include <limits>

#include "emulator/layouts.hpp"
#include "operands.hpp"
#include "run.hpp"

namespace kiln::emulator {
namespace {

using Multiply = void (*)(DataType, float*, const std::uint32_t*, const std::uint32_t*);

void expect_layout(LayoutFunction layout, const LayoutTable& table, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) {
    for (int i = 0; i < table.rows() * table.columns() / lanes; ++i) {
      const auto [row, column] = layout(lane, i);
      ASSERT_EQ(std::pair(row, column), table(lane, i)) << "lane " << lane << ", element " << i;
    }
  }
}

template <class Layout>
void expect_layouts(const std::string& instruction) {
  SCOPED_TRACE(instruction);
  expect_layout(Layout::a, {instruction, "A"}, Layout::kLanes);
  expect_layout(Layout::d, {instruction, "C"}, Layout::kLanes);
  if constexpr (requires { Layout::b(0, 0); }) {
    expect_layout(Layout::b, {instruction, "B"}, Layout::kLanes);
  }
}

// A product cannot show an order of k that is wrong in A and B alike.
TEST(EmulatorMatrix, LayoutsMatchTheTables) {
  expect_layouts<MfmaLayout<4>>("mfma_32x32x4");
  expect_layouts<MfmaLayout<8>>("mfma_32x32x8");
  expect_layouts<MfmaLayout<16>>("mfma_32x32x16");
  expect_layouts<WmmaLayout<16>>("wmma_16x16x16");
  expect_layouts<WmmaLayout<32>>("wmma_16x16x32");
  expect_layouts<SmallMfmaLayout<8>>("mfma_16x16x8");
  expect_layouts<SmallMfmaLayout<16>>("mfma_16x16x16");
  expect_layouts<SmallMfmaLayout<32>>("mfma_16x16x32");
  expect_layouts<SmallMfmaLayout<128>>("mfma_16x16x128");
  expect_layouts<ByteWmmaLayout<16>>("wmma_16x16x16_b8");
  expect_layouts<ByteWmmaLayout<128>>("wmma_16x16x128");
  expect_layouts<ScaledLayout<64, 8>>("mfma_scale_b8");
  expect_layouts<ScaledLayout<64, 4>>("mfma_scale_b6_b4");
  expect_layouts<ScaledLayout<32, 8>>("wmma_scale_b8");
  expect_layouts<ScaledLayout<32, 4>>("wmma_scale_b6_b4");
  expect_layouts<MmaLayout>("mma_m16n8k16");
  expect_layouts<WgmmaLayout>("wgmma");
}

void expect_product(Target target, DataType type, const std::string& name, Multiply multiply) {
  const LayoutTable a_layout(name, "A");
  const LayoutTable b_layout(name, "B");
  const LayoutTable c_layout(name, "C");
  const int m = c_layout.rows();
  const int n = c_layout.columns();
  const int k = a_layout.columns();
  const int lanes = wave_size(target);
  const Matrix a(m, k, 1);
  const Matrix b(k, n, 2);
  const Matrix c(m, n, 3);
  int right = 0;
  const auto kernel = [&] {
    const int lane = thread_index() % lanes;
    float d[16];
    for (int i = 0; i < m * n / lanes; ++i) d[i] = c[c_layout(lane, i)];
    multiply(type, d, a.fragment<16>(type, a_layout, lane, m * k / lanes).data(),
             b.fragment<16>(type, b_layout, lane, k * n / lanes).data());
    for (int i = 0; i < m * n / lanes; ++i) {
      right += d[i] == c[c_layout(lane, i)] + product_at(a, b, c_layout(lane, i));
    }
  };
  EXPECT_THAT(run({.target = target, .waves = 2}, kernel), Succeeds());
  EXPECT_EQ(right, 2 * m * n) << name << " of " << name_of(type) << " on " << name_of(target);
  EXPECT_EQ(last_statistics().matrix_instructions, 2);
}

TEST(EmulatorMatrix, Multiplies) {
  expect_product(Target::kGfx908, DataType::kBf16, "mfma_32x32x4", mfma_32x32x4);
  expect_product(Target::kGfx908, DataType::kBf16, "mfma_16x16x8", mfma_16x16x8);
  expect_product(Target::kGfx908, DataType::kFp16, "mfma_32x32x8", mfma_32x32x8);
  for (const DataType type : {DataType::kFp16, DataType::kBf16}) {
    expect_product(Target::kGfx942, type, "mfma_32x32x8", mfma_32x32x8);
    expect_product(Target::kGfx950, type, "mfma_32x32x8", mfma_32x32x8);
    expect_product(Target::kGfx950, type, "mfma_32x32x16", mfma_32x32x16);
    expect_product(Target::kGfx90a, type, "mfma_32x32x8", mfma_32x32x8);
    expect_product(Target::kGfx942, type, "mfma_16x16x16", mfma_16x16x16);
    expect_product(Target::kGfx950, type, "mfma_16x16x32", mfma_16x16x32);
    expect_product(Target::kGfx1200, type, "wmma_16x16x16", wmma_16x16x16);
    expect_product(Target::kGfx1201, type, "wmma_16x16x16", wmma_16x16x16);
    expect_product(Target::kGfx1250, type, "wmma_16x16x32", wmma_16x16x32);
    expect_product(Target::kSm80, type, "mma_m16n8k16", mma_m16n8k16);
    expect_product(Target::kSm90a, type, "mma_m16n8k16", mma_m16n8k16);
  }
}

TEST(EmulatorMatrix, MultipliesEachChipsOwn8BitTypes) {
  for (const DataType type : {DataType::kE4m3Fnuz, DataType::kE5m2Fnuz}) {
    expect_product(Target::kGfx942, type, "mfma_16x16x32", mfma_16x16x32);
  }
  for (const DataType type : {DataType::kE4m3, DataType::kE5m2}) {
    expect_product(Target::kGfx950, type, "mfma_16x16x128", mfma_16x16x128);
    expect_product(Target::kGfx1201, type, "wmma_16x16x16_b8", wmma_16x16x16);
    expect_product(Target::kGfx1250, type, "wmma_16x16x128", wmma_16x16x128);
  }
}

TEST(EmulatorMatrix, AnotherChips8BitTypeFaults) {
  const auto on = [](Target target, DataType type, Multiply multiply) {
    return run({.target = target}, [&] {
      float d[8] = {};
      const std::uint32_t zeros[16] = {};
      multiply(type, d, zeros, zeros);
    });
  };
  EXPECT_THAT(on(Target::kGfx942, DataType::kE4m3, mfma_16x16x32), FaultsWith("gfx942 has no"));
  EXPECT_THAT(on(Target::kGfx90a, DataType::kE4m3Fnuz, mfma_16x16x32), FaultsWith("gfx90a has no"));
  EXPECT_THAT(on(Target::kGfx950, DataType::kE4m3Fnuz, mfma_16x16x128),
              FaultsWith("does not take e4m3fnuz"));
}

// A sum of 16 equal products of fp16 values.
float sum_of_products(std::uint16_t a_bits, std::uint16_t b_bits) {
  float sum = 0;
  const auto kernel = [&] {
    std::array<std::uint32_t, 4> a{};
    std::array<std::uint32_t, 2> b{};
    a.fill(a_bits * 0x10001U);
    b.fill(b_bits * 0x10001U);
    float d[4] = {};
    mma_m16n8k16(DataType::kFp16, d, a.data(), b.data());
    sum = d[0];
  };
  EXPECT_THAT(run({}, kernel), Succeeds());
  return sum;
}

TEST(EmulatorMatrix, KeepsSubnormalsInfinitiesAndNans) {
  EXPECT_EQ(sum_of_products(0x0001, 0x8001), -0x1p-44F);
  EXPECT_EQ(sum_of_products(0x7c00, 0x3c00), std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(sum_of_products(0x7e00, 0x0000)));
}

template <int kElements, class Load>
void expect_exchange(Target target, const std::string& name, Load load_fragment) {
  using Row = std::array<std::uint16_t, kElements>;
  const LayoutTable table(name, "T");
  int right = 0;
  const auto kernel = [&] {
    const int lane = thread_index();
    Row row{};
    for (int i = 0; i < kElements; ++i) row[i] = lane * kElements + i;
    const std::uint32_t offset = (lane * 5 % 64) * sizeof(Row);
    store(offset, row);
    std::array<std::uint32_t, kElements / 2> registers{};
    load_fragment(registers.data(), shared_base() + offset);
    for (int i = 0; i < kElements; ++i) {
      const auto [source, element] = table(lane, i);
      right += bit_cast<Row>(registers)[i] == source * kElements + element;
    }
  };
  EXPECT_THAT(run({.target = target}, kernel), Succeeds());
  EXPECT_EQ(right, wave_size(target) * kElements) << name;
}

TEST(EmulatorMatrix, LoadsExchangeElements) {
  expect_exchange<4>(Target::kGfx950, "ds_read_b64_tr_b16", ds_read_b64_tr_b16);
  expect_exchange<8>(Target::kGfx1250, "ds_load_tr16_b128", ds_load_tr16_b128);
  expect_exchange<8>(Target::kSm80, "ldmatrix_x4",
                     [](std::uint32_t* d, std::uint32_t at) { ldmatrix_x4(d, at, false); });
  expect_exchange<8>(Target::kSm80, "ldmatrix_x4_trans",
                     [](std::uint32_t* d, std::uint32_t at) { ldmatrix_x4(d, at, true); });
}

TEST(EmulatorMatrix, StmatrixIsTheReverseOfLdmatrix) {
  for (const bool transposed : {false, true}) {
    int right = 0;
    const auto kernel = [&] {
      const std::uint32_t lane = thread_index();
      const std::uint32_t address = shared_base() + lane * 5 % 64 * 16;
      std::array<std::uint32_t, 4> given{};
      for (std::uint32_t i = 0; i < 4; ++i) given[i] = (lane * 8 + 2 * i) * 0x10001 + 1;
      std::array<std::uint32_t, 4> found{};
      stmatrix_x4(address, given.data(), transposed);
      ldmatrix_x4(found.data(), address, transposed);
      right += found == given;
    };
    EXPECT_THAT(run({}, kernel), Succeeds());
    EXPECT_EQ(right, 32);
  }
}

TEST(EmulatorMatrix, ABadRowAddressNamesItsLane) {
  const auto kernel = [] {
    std::uint32_t d[4];
    ldmatrix_x4(d, shared_base() + (thread_index() == 7 ? 8 : 0), false);
  };
  EXPECT_THAT(run({}, kernel), FaultsWith("lane 7: misaligned access of 16 bytes"));
}

TEST(EmulatorMatrix, AnInstructionOfAnotherTargetFaults) {
  const auto on = [](Target target, Multiply multiply) {
    return run({.target = target}, [&] {
      float d[16] = {};
      const std::uint32_t zeros[8] = {};
      multiply(DataType::kBf16, d, zeros, zeros);
    });
  };
  EXPECT_THAT(on(Target::kGfx942, mfma_32x32x16), FaultsWith("gfx942 has no mfma_32x32x16"));
  EXPECT_THAT(on(Target::kGfx942, mfma_32x32x4), FaultsWith("gfx942 has no mfma_32x32x4"));
  EXPECT_THAT(on(Target::kGfx908, mfma_32x32x8), FaultsWith("gfx908 has no mfma_32x32x8 of bf16"));
  EXPECT_THAT(on(Target::kGfx1201, mfma_32x32x8), FaultsWith("gfx1201 has no mfma_32x32x8"));
  EXPECT_THAT(on(Target::kGfx1201, wmma_16x16x32), FaultsWith("gfx1201 has no wmma_16x16x32"));
  EXPECT_THAT(on(Target::kGfx1250, wmma_16x16x16), FaultsWith("gfx1250 has no wmma_16x16x16"));
  EXPECT_THAT(run({.target = Target::kGfx1201}, [] { ds_load_tr16_b128(nullptr, shared_base()); }),
              FaultsWith("gfx1201 has no ds_load_tr16_b128"));
  EXPECT_THAT(on(Target::kSm90a, mfma_32x32x8), FaultsWith("sm_90a has no mfma_32x32x8"));
  EXPECT_THAT(on(Target::kGfx950, mma_m16n8k16), FaultsWith("gfx950 has no mma_m16n8k16"));
  EXPECT_THAT(run({.target = Target::kSm80}, [] { wgmma_fence(); }),
              FaultsWith("sm_80 has no wgmma_fence"));
}

}  // namespace
}  // namespace kiln::emulator
