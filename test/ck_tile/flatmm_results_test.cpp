// The FLATMM calls on weights that upstream has shuffled, against sums that are exact.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "ck_tile/flatmm_rotation.hpp"
#include "flatmm_client.hpp"
#include "kiln/gemm_instances.hpp"
#include "support/on_target.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

using FlatmmResults = OnTarget;
KILN_RUN_ON_EVERY_TARGET(FlatmmResults);

#define EXPECT_ENQUEUED(call) EXPECT_EQ(call, 0) << last_error().message()

std::string dense_fault(const Client& x, bool scaled = true) {
  return x.fault([&](int row, int column) { return x.sum(row, 0, column, scaled); });
}

TEST(FlatmmClient, ShufflesAsUpstreamDoes) {
  EXPECT_EQ(Shuffle{}.offset(17, 37, 256, 2), 4621);
  EXPECT_EQ(Shuffle{}.offset(17, 37, 256, 1), 4629);
  EXPECT_EQ(Shuffle{.interleaved = true}.offset(77, 0, 256, 1), Shuffle{}.offset(83, 0, 256, 1));
}

TEST_P(FlatmmResults, OfEachType) {
  for (const char* type : {"fp16", "bf16", "fp8", "bf8", "fp8bf16", "bf8bf16"}) {
    const Client x({.data_type = type});
    EXPECT_ENQUEUED(flatmm({type}, x.dense_args<NoScales>(), {}));
    EXPECT_EQ(dense_fault(x, false), "") << type;
  }
}

TEST_P(FlatmmResults, OfEachWarpTile) {
  const Shuffle shuffles[]{{16}, {32}, {16, 16, true}, {32}};
  for (int warp_tile = 0; warp_tile < 4; ++warp_tile) {
    for (const char* type : {"bf16", "fp8"}) {
      const Client x({.data_type = type, .n = 256, .shuffle = shuffles[warp_tile]});
      EXPECT_ENQUEUED(flatmm({type, warp_tile}, x.dense_args<NoScales>(), {}));
      EXPECT_EQ(dense_fault(x, false), "") << type << ", warp_tile " << warp_tile;
    }
  }
}

// As docs/ck_tile_flatmm.md lists them.
TEST_P(FlatmmResults, OfForeignShufflesComeFromTheGeneralInstance) {
  const Family family = family_of(GetParam());
  const bool is_gfx12 = family == Family::kGfx12 || family == Family::kGfx1250;
  const auto is_general = [](const char* type, int warp_tile) {
    const Client x({.data_type = type, .n = 256});
    testing::internal::CaptureStdout();
    EXPECT_ENQUEUED(flatmm({type, warp_tile}, x.dense_args<NoScales>(), {.log_level_ = 1}));
    return testing::internal::GetCapturedStdout().find("_general_") != std::string::npos;
  };
  if (family == Family::kGfx12) {
    EXPECT_TRUE(is_general("bf8", 0));
  }
  for (const int warp_tile : {0, 1, 2, 3}) {
    EXPECT_EQ(is_general("bf16", warp_tile), warp_tile != 0 && !is_gfx12) << warp_tile;
  }
}

// Upstream adds the parts to a C that must be zero. This C starts as NaN.
TEST_P(FlatmmResults, OfSplitSums) {
  for (const bool persistent : {false, true}) {
    Client x({.k = 256});
    const flatmm_traits traits{.data_type = "fp8", .persistent = persistent};
    auto args = x.dense_args();
    args.k_batch = 2;
    const std::size_t bytes = flatmm_workspace_bytes(traits, args);
    EXPECT_ENQUEUED(flatmm(traits, args, {}, {x.pool.allocate(bytes), bytes}));
    EXPECT_EQ(dense_fault(x), "");
  }
}

TEST_P(FlatmmResults, OfLaterRowsWithScalesOfUnknownLength) {
  const Client x({.a_rows = 70});
  auto args = x.dense_args();
  args.M -= 64;
  args.a_ptr = static_cast<const std::uint8_t*>(x.a) + 64 * x.stride_a;
  args.scale_m = args.scale_m + 64;
  EXPECT_ENQUEUED(flatmm({"fp8"}, args, {}));
  EXPECT_EQ(
      x.fault([&](int row, int column) { return row < args.M ? x.sum(row + 64, 0, column) : NAN; }),
      "");
}

// Only the dense kernel interleaves rows with warp_tile 2.
TEST_P(FlatmmResults, OfMaskedGroups) {
  Client x({.a_rows = 3 * 6, .groups = 3});
  const std::vector counts{6, 0, 2};
  EXPECT_ENQUEUED(grouped_flatmm({"fp8", 2}, x.masked_args(counts), {}));
  EXPECT_EQ(x.fault([&](int row, int column) {
    return row % 6 < counts[row / 6] ? x.sum(row, row / 6, column) : NAN;
  }),
            "");
}

TEST_P(FlatmmResults, OfContiguousGroups) {
  Client x({.a_rows = 128 + 64, .groups = 3, .shuffle = {32}});
  std::vector<int> row_groups(x.a_rows, -1);
  std::fill_n(&row_groups[0], 3, 2);
  std::fill_n(&row_groups[128], 64, 1);
  EXPECT_ENQUEUED(grouped_flatmm({"fp8", 1, 3}, x.contiguous_args(row_groups), {}));
  EXPECT_EQ(x.fault([&](int row, int column) {
    const int group = row_groups[row / 64 * 64];
    return group < 0 ? NAN : x.sum(row, group, column);
  }),
            "");
}

TEST_P(FlatmmResults, OfAListOnTheDeviceOrCapturedFromTheHost) {
  for (const bool on_device : {true, false}) {
    Client x;
    const Client y({.a_rows = 17, .n = 48, .k = 32});
    std::vector m{x.a_rows, y.a_rows}, n{x.n, y.n}, k{x.k, y.k};
    std::vector stride_a{x.stride_a, y.stride_a}, stride_c{x.stride_c, y.stride_c};
    std::vector a{x.a, y.a}, b{x.b, y.b};
    std::vector c{x.c, y.c};
    std::vector<RowScales> scale_m{x.scale_m, y.scale_m}, scale_n{x.scale_n, y.scale_n};
    const auto at = [&](auto& values) { return on_device ? x.pool.upload(values) : values.data(); };
    const ck_tile::GroupedFlatmmHostArgs<RowScales, RowScales> args(
        2, at(m), at(n), at(k), at(a), at(stride_a), at(b), at(k), {}, {}, at(c), at(stride_c), 1,
        at(scale_m), at(scale_n));
    const auto call = [&](Stream stream) {
      return grouped_flatmm({"fp8"}, args, {static_cast<ck_tile::stream_t>(stream)}) == 0
                 ? Status{}
                 : last_error();
    };
    EXPECT_EQ((on_device ? call(nullptr) : Recording(call).run()).message(), "");
    EXPECT_EQ(dense_fault(x) + dense_fault(y), "");
  }
}

// A captured stream cannot be waited for, which shows whose stream it is. The emulator has none.
TEST_P(FlatmmResults, OfSizingAListOnTheDeviceFollowTheCallersStream) {
  Client x;
  const auto at = [&](auto value) { return x.pool.upload(std::vector{value}); };
  const ck_tile::GroupedFlatmmHostArgs<> args(1, at(x.a_rows), at(x.n), at(x.k), at(x.a),
                                              at(x.stride_a), at(x.b), at(x.k), {}, {}, at(x.c),
                                              at(x.stride_c), kMaxSplitK);
  const grouped_flatmm_traits traits{"fp8"};
  const std::size_t needed = sizeof(float) * kMaxSplitK * x.a_rows * x.n;
  EXPECT_EQ(flatmm_workspace_bytes(traits, args), needed);
  std::size_t bytes = 1;
  const Recording recording([&](Stream stream) {
    bytes = flatmm_workspace_bytes(traits, args, {static_cast<ck_tile::stream_t>(stream)});
    return Status{};
  });
  EXPECT_EQ(recording.run().message(), "");
  EXPECT_EQ(bytes, kEmulated ? needed : 0);
}

TEST_P(FlatmmResults, OfEachKindOfExperts) {
  using enum ck_tile::MoeFlatmmKind;
  using R = ClientRoutes;
  std::vector<float> bias(3 * 32);
  for (int i = 0; i < std::ssize(bias); ++i) bias[i] = i % 7;
  for (const auto kind : {kFFN_gemm1_gate_only, kFFN_gemm1_gate_up, kFFN_gemm2}) {
    for (const char* type : {"fp16", "fp8"}) {
      Client x(R::shape(type, kind == kFFN_gemm2));
      const auto y = [&](int row, int route, int column) {
        return x.sum(row, R::kExpert[route], column) + bias[R::kExpert[route] * x.n + column];
      };
      const auto expected = [&](int row, int column) {
        if (kind == kFFN_gemm2) {
          return R::kWeight[2 * row] * y(2 * row, 2 * row, column) +
                 R::kWeight[2 * row + 1] * y(2 * row + 1, 2 * row + 1, column);
        }
        return y(row / 2, row, column) *
               (kind == kFFN_gemm1_gate_up ? y(row / 2, row, column + 16) : 1);
      };
      EXPECT_ENQUEUED(
          moe_flatmm({type, 0, kind, 16, {ActivationKind::kNone}}, R::args(x, bias), {}));
      EXPECT_EQ(x.fault(expected, kind == kFFN_gemm1_gate_up ? 16 : 32), "")
          << type << ", kind " << static_cast<int>(kind);
    }
  }
}

TEST_P(FlatmmResults, OfUpstreamsTimedConfigOnTheNativeCallsKernel) {
  const Client x({.data_type = "bf16", .n = 128, .k = 128});
  const GemmChoice native =
      explain_gemm({.m = x.a_rows,
                    .a = {DataType::kBf16, x.a, x.stride_a},
                    .weight = {{DataType::kBf16}, x.n, x.k, 1, const_cast<void*>(x.b)},
                    .c = {DataType::kBf16, x.c, x.stride_c}});
  ASSERT_NE(native.chosen, nullptr) << native.status.message();
  testing::internal::CaptureStdout();
  const float mean =
      flatmm({"bf16"}, x.dense_args<NoScales>(), {nullptr, true, 1, 1, 2, true, true, 50});
  EXPECT_EQ(testing::internal::GetCapturedStdout(), std::string(", ") + native.chosen->name);
  EXPECT_GT(mean, 0) << last_error().message();
  EXPECT_EQ(dense_fault(x, false), "");
}

TEST(FlatmmRotation, TakesTurnsOnEqualCopies) {
  example::DevicePool pool;
  const std::vector<std::uint16_t> a{0, 1, 2, 3, 4, 5, 6};
  const std::uint16_t* last_row = pool.upload(a) + 5;
  const GemmArgs call{.m = 2,
                      .a = {DataType::kFp16, last_row, -4},
                      .weight = {{DataType::kFp16}, 1, 2, 1, pool.allocate(256)}};
  upstream::Rotation<GemmArgs> rotation;
  ASSERT_TRUE(rotation.prepare({call}, {.rotating_count_ = 2}, nullptr).ok());
  EXPECT_EQ(rotation.next()[0].a.data, last_row);
  const GemmArgs second = rotation.next()[0];
  EXPECT_EQ(rotation.next()[0].a.data, last_row);

  EXPECT_NE(second.a.data, last_row);
  EXPECT_NE(second.weight.data, call.weight.data);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.a.data) % 16, 10U);
  std::vector<std::uint16_t> copy(6);
  ASSERT_TRUE(
      runtime::copy(copy.data(), static_cast<const std::uint16_t*>(second.a.data) - 4, 12).ok());
  EXPECT_THAT(copy, testing::ElementsAre(1, 2, 3, 4, 5, 6));
}

}  // namespace
}  // namespace kiln::test
