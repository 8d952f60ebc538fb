// wgmma: its operands' layouts, and what may not happen between its issue and its wait.
#include <algorithm>

#include "operands.hpp"
#include "run.hpp"

namespace kiln::emulator {
namespace {

constexpr Shape kWarpgroup{.waves = 4};
constexpr std::uint32_t kOffsetB = 8192;
constexpr int kDepth = 64;  // Four instructions, which fill a swizzled row.

std::uint64_t descriptor(std::uint32_t offset, std::uint64_t leading_bytes = 0) {
  constexpr std::uint64_t kStrideBytes = 1024;
  return (shared_base() + offset) >> 4 | leading_bytes >> 4 << 16 | kStrideBytes >> 4 << 32 |
         1ULL << 62;
}

// Of 64 rows' first vectors, and then their second ones.
std::uint64_t unswizzled_descriptor(std::uint32_t offset) {
  return (shared_base() + offset) >> 4 | 1024ULL >> 4 << 16 | 128ULL >> 4 << 32;
}

// The same of a transposed operand with 64 rows, whose two distances change places.
std::uint64_t unswizzled_transposed_descriptor(std::uint32_t offset) {
  return (shared_base() + offset) >> 4 | 128ULL >> 4 << 16 | 1024ULL >> 4 << 32;
}

// Stores an element of a tile that is kept in panels of 64 columns, as TMA leaves it.
void store_in_tile(std::uint32_t offset, int row, int column, std::uint16_t bits) {
  const int chunk = (column % 64 / 8) ^ (row % 8);
  store(offset + column / 64 * kDepth * 128 + row * 128 + chunk * 16 + column % 8 * 2, bits);
}

struct Gemm {
  DataType type;
  int n;
  bool a_in_registers;
  bool transposed_b;
  bool accumulate;
  bool a_swizzled = true;
  bool b_swizzled = true;  // If not, it must be transposed.
  Matrix a{64, kDepth, 1};
  Matrix b{kDepth, n, 2};
  Matrix c{64, n, 3};
  LayoutTable a_layout{"wgmma", "A"};
  LayoutTable c_layout{"wgmma", "C"};

  void store_operands() const {
    for (int k = 0; k < kDepth; ++k) {
      for (int m = 0; m < 64; ++m) {
        if (a_swizzled) {
          store_in_tile(0, m, k, a.bits(type, {m, k}));
        } else {
          store(k / 8 * 1024 + m * 16 + k % 8 * 2, a.bits(type, {m, k}));
        }
      }
      for (int j = 0; j < n; ++j) {
        const std::uint16_t bits = b.bits(type, {k, j});
        if (b_swizzled) {
          store_in_tile(kOffsetB, transposed_b ? k : j, transposed_b ? j : k, bits);
        } else {
          store(kOffsetB + j / 8 * 1024 + k * 16 + j % 8 * 2, bits);
        }
      }
    }
  }

  std::uint64_t b_descriptor(int step) const {
    if (!b_swizzled) return unswizzled_transposed_descriptor(kOffsetB + 256 * step);
    return descriptor(kOffsetB + (transposed_b ? 2048 : 32) * step, kDepth * 128);
  }

  // Returns how many of the lane's results are right.
  int run_lane(int lane) const {
    if (lane == 0) store_operands();
    sync_block();
    float d[128];
    for (int i = 0; i < n / 2; ++i) d[i] = c[c_layout(lane, i)];
    std::array<std::uint32_t, 4> fragments[4];
    for (int i = 0; i < 4; ++i) fragments[i] = a.fragment(type, a_layout, lane, 8, 16 * i);
    wgmma_fence();
    for (int i = 0; i < 4; ++i) {
      wgmma({.type = type,
             .n = n,
             .d = d,
             .a_registers = a_in_registers ? fragments[i].data() : nullptr,
             .a_descriptor = a_swizzled ? descriptor(32 * i) : unswizzled_descriptor(2048 * i),
             .b_descriptor = b_descriptor(i),
             .transposed_b = transposed_b,
             .accumulate = accumulate || i > 0});
    }
    wgmma_commit_group();
    wgmma_wait_group(0);
    int right = 0;
    for (int i = 0; i < n / 2; ++i) {
      const auto at = c_layout(lane, i);
      right += d[i] == product_at(a, b, at) + (accumulate ? c[at] : 0);
    }
    return right;
  }
};

TEST(EmulatorWgmma, Multiplies) {
  for (const int n : {8, 80, 256}) {
    for (int form = 0; form < 16; ++form) {
      const Gemm gemm{.type = (form & 1) != 0 ? DataType::kFp16 : DataType::kBf16,
                      .n = n,
                      .a_in_registers = (form & 2) != 0,
                      .transposed_b = (form & 4) != 0,
                      .accumulate = (form & 8) != 0};
      int right = 0;
      EXPECT_THAT(run(kWarpgroup, [&] { right += gemm.run_lane(thread_index()); }), Succeeds());
      EXPECT_EQ(right, 64 * n) << "n " << n << ", form " << form;
      EXPECT_EQ(last_statistics().matrix_instructions, 4);
    }
  }
}

TEST(EmulatorWgmma, ReadsAnUnswizzledOperand) {
  const Gemm gemm{.type = DataType::kBf16,
                  .n = 16,
                  .a_in_registers = false,
                  .transposed_b = false,
                  .accumulate = false,
                  .a_swizzled = false};
  int right = 0;
  EXPECT_THAT(run(kWarpgroup, [&] { right += gemm.run_lane(thread_index()); }), Succeeds());
  EXPECT_EQ(right, 64 * 16);
}

TEST(EmulatorWgmma, ReadsAnUnswizzledTransposedOperand) {
  const Gemm gemm{.type = DataType::kBf16,
                  .n = 24,
                  .a_in_registers = false,
                  .transposed_b = true,
                  .accumulate = false,
                  .b_swizzled = false};
  int right = 0;
  EXPECT_THAT(run(kWarpgroup, [&] { right += gemm.run_lane(thread_index()); }), Succeeds());
  EXPECT_EQ(right, 64 * 24);
}

// A lane's side of a small wgmma of ones: each adds 16 to the accumulator.
struct Ones {
  static constexpr std::uint32_t kPair = 0x3c003c00;

  std::array<float, 8> d{};
  std::array<std::uint32_t, 4> a{kPair, kPair, kPair, kPair};
  Wgmma instruction{DataType::kFp16, 8, d.data(), a.data(), 0, descriptor(0), false, true};

  Ones() {
    store(16 * thread_index(), a);
    sync_block();
  }

  void issue_group() const {
    wgmma_fence();
    wgmma(instruction);
    wgmma_commit_group();
  }
};

TEST(EmulatorWgmma, AnAccumulatorIsPoisonUntilItsLastGroupIsWaitedFor) {
  expect_in_every_order({.waves = 8}, Succeeds(), [] {
    const Ones first;
    const Ones second;
    first.issue_group();
    second.issue_group();
    second.issue_group();
    EXPECT_TRUE(std::isnan(first.d[0]));
    wgmma_wait_group(1);
    EXPECT_EQ(first.d[3], 16);
    EXPECT_TRUE(std::isnan(second.d[3]));
    wgmma_wait_group(0);
    EXPECT_EQ(second.d[3], 32);
  });
}

TEST(EmulatorWgmma, UsesTheLdmatrixOfEachOfItsWaves) {
  expect_in_every_order(kWarpgroup, Succeeds(), [] {
    const std::uint32_t barrier = shared_base() + kOffsetB;
    if (thread_index() == 0) mbarrier_init(barrier, 4);
    Ones ones;
    ldmatrix_x4(ones.a.data(), shared_base() + 16 * thread_index(), false);
    ones.issue_group();
    wgmma_wait_group(0);
    if (thread_index() % 32 == 0) mbarrier_arrive(barrier);
  });
}

void expect_fault_between_issue_and_wait(const char* text, void (*meddle)(Ones&)) {
  expect_in_every_order(kWarpgroup, FaultsWith(text), [&] {
    Ones ones;
    ones.issue_group();
    sync_block();
    meddle(ones);
    wgmma_wait_group(0);
  });
}

TEST(EmulatorWgmma, OwnsItsOperandsUntilTheWait) {
  expect_fault_between_issue_and_wait("wrote the accumulator", [](Ones& x) { x.d[1] = 0; });
  expect_fault_between_issue_and_wait("wrote the accumulator", [](Ones& x) { x.d[1] *= 2; });
  expect_fault_between_issue_and_wait("changed the A registers", [](Ones& x) { x.a[2] = 0; });
  expect_fault_between_issue_and_wait("after a read by a wgmma of warpgroup 0",
                                      [](Ones&) { store(0, 0); });
  expect_fault_between_issue_and_wait("overlaps one of another shape", [](Ones& x) {
    x.instruction.n = 16;
    x.issue_group();
  });
}

TEST(EmulatorWgmma, NeedsAFenceAndTheWholeWarpgroup) {
  expect_fault_between_issue_and_wait("no wgmma_fence", [](Ones& x) { wgmma(x.instruction); });
  expect_fault_between_issue_and_wait("divergent warpgroup", [](Ones& x) {
    if (thread_index() < 32) x.issue_group();
  });
  expect_fault_between_issue_and_wait("divergent warpgroup", [](Ones& x) {
    x.instruction.b_descriptor += thread_index() / 64 * 2;
    x.issue_group();
  });
  EXPECT_THAT(run({.waves = 3}, [] { wgmma_fence(); }), FaultsWith("a whole warpgroup"));
}

TEST(EmulatorWgmma, FaultsOnWhatIsNotEmulatedOrNeverWaitedFor) {
  const auto issuing = [](void (*change)(Wgmma&)) {
    return run(kWarpgroup, [&] {
      Ones ones;
      change(ones.instruction);
      ones.issue_group();
    });
  };
  EXPECT_THAT(issuing([](Wgmma&) {}), FaultsWith("ends with a wgmma in flight"));
  EXPECT_THAT(issuing([](Wgmma& x) { x.n = 12; }), FaultsWith("multiple of 8"));
  EXPECT_THAT(issuing([](Wgmma& x) { x.b_descriptor ^= 3ULL << 62; }), FaultsWith("not emulated"));
  EXPECT_THAT(issuing([](Wgmma& x) { x.b_descriptor |= 1ULL << 49; }), FaultsWith("not emulated"));
  EXPECT_THAT(issuing([](Wgmma& x) { x.b_descriptor = descriptor(48 << 10); }),
              FaultsWith("is outside"));
}

}  // namespace
}  // namespace kiln::emulator
