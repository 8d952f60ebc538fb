// A wrong GEMM call is refused by its field's name and launches nothing; an empty one is no error.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gemm/blank_gemm.hpp"
#include "kiln/host/gemm_dispatch.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

class GemmValidation : public testing::Test {
 protected:
  using Change = std::function<void(GemmArgs&)>;

  // The status of the changed call, which must agree with its explanation and write nothing.
  Status status_of_idle(const Change& change) const {
    GemmArgs args = args_;
    change(args);
    const Status status = gemm(args);
    EXPECT_EQ(explain_gemm(args).status.message(), status.message());
    EXPECT_TRUE(call_.untouched());
    return status;
  }

  void expect_refused(const std::string& field, const Change& change,
                      StatusCode code = StatusCode::kInvalidArgument) const {
    const Status status = status_of_idle(change);
    EXPECT_EQ(status.code(), code) << field;
    EXPECT_THAT(status.message(), testing::StartsWith(field + ": "));
  }

  void expect_over_limit(const std::string& field, const Change& change) const {
    expect_refused(field, change, StatusCode::kUnsupported);
  }

  void expect_accepted(const Change& change) const {
    GemmArgs args = args_;
    change(args);
    EXPECT_EQ(explain_gemm(args).status.message(), "");
  }

  template <class T>
  static void shift(T*& pointer, std::intptr_t bytes) {
    pointer = reinterpret_cast<T*>(reinterpret_cast<std::intptr_t>(pointer) + bytes);
  }

  // As a C caller could give it.
  template <class Enum>
  static void set_to_no_value(Enum& field) {
    const int value = 77;
    std::memcpy(&field, &value, sizeof(field));
  }

  ScopedOptions options_{{.target = targets().front()}};
  BlankGemm call_;
  GemmArgs args_ = call_.args();
};

TEST_F(GemmValidation, TheUnchangedCallWrites) {
  EXPECT_EQ(gemm(args_).message(), "");
  EXPECT_FALSE(call_.untouched());
}

TEST_F(GemmValidation, Sizes) {
  expect_refused("m", [](auto& args) { args.m = -1; });
  expect_refused("weight.n", [](auto& args) { args.weight.n = -1; });
  expect_refused("weight.k", [](auto& args) { args.weight.k = -1; });
  expect_refused("weight.groups", [](auto& args) { args.weight.groups = 0; });
  expect_refused("split_k", [](auto& args) { args.split_k = -1; });
  expect_over_limit("split_k", [](auto& args) { args.split_k = kMaxSplitK + 1; });
  expect_over_limit("m", [](auto& args) { args.m = INT32_MAX; });
  expect_over_limit("m", [](auto& args) { args.m = args.weight.n = 1 << 30; });
  expect_over_limit("weight.n", [](auto& args) { args.weight.n = INT32_MAX; });
  args_ = call_.grouped_args(Grouping::kMasked, {1, 1});
  expect_over_limit("m", [](auto& args) { args.m = 1 << 30; });
}

TEST_F(GemmValidation, AnEmptyCallNeedsNoMemoryAndLaunchesNothing) {
  const auto without_rows = [](GemmArgs& args) {
    args.m = 0;
    args.a.data = args.c.data = nullptr;
    args.a_scales.data = nullptr;
  };
  const auto without_columns = [](GemmArgs& args) {
    args.weight.n = 0;
    args.weight.data = args.c.data = args.weight.scales = nullptr;
  };
  EXPECT_EQ(status_of_idle(without_rows).message(), "");
  EXPECT_EQ(status_of_idle(without_columns).message(), "");
  EXPECT_EQ(gemm_list({}).message(), "");
}

TEST_F(GemmValidation, Types) {
  expect_refused("a.dtype", [](auto& args) { args.a.dtype = {}; });
  expect_refused("a.dtype", [](auto& args) { args.a.dtype = DataType::kFp32; });
  expect_refused("a.dtype", [](auto& args) { args.a.dtype = DataType::kE5m2; });
  expect_refused("weight.format.dtype", [](auto& args) { args.weight.format.dtype = {}; });
  expect_refused("weight.format.dtype", [](auto& args) { args.weight.format = {DataType::kFp32}; });
  expect_refused("c.dtype", [](auto& args) { args.c.dtype = DataType::kE4m3; });
  expect_refused("c.dtype", [](auto& args) { set_to_no_value(args.c.dtype); });
  expect_refused("bias.dtype", [](auto& args) { args.bias.dtype = {}; });
  args_ = call_.args(DataType::kFp16);
  expect_refused("a.dtype", [](auto& args) { args.a.dtype = DataType::kBf16; });
  expect_refused("a.dtype", [](auto& args) { args.a.dtype = DataType::kE4m3; });
}

TEST_F(GemmValidation, AMixOfOcpAndFnuzNamesBoth) {
  EXPECT_EQ(status_of_idle([](auto& args) { args.a.dtype = DataType::kE4m3Fnuz; }).message(),
            "a.dtype: is e4m3fnuz (FNUZ), but a weight of e4m3 (OCP) takes its own type, fp16 or "
            "bf16");
}

TEST_F(GemmValidation, Options) {
  expect_refused("weight.layout", [](auto& args) { set_to_no_value(args.weight.layout); });
  expect_refused("weight.layout_version", [](auto& args) { ++args.weight.layout_version; });
  expect_refused("schedule", [](auto& args) { set_to_no_value(args.schedule); });
  expect_refused("pipeline", [](auto& args) { set_to_no_value(args.pipeline); });
  expect_refused("groups.grouping", [](auto& args) { set_to_no_value(args.groups.grouping); });
  expect_refused("a_scales.scaling", [](auto& args) { set_to_no_value(args.a_scales.scaling); });
}

TEST_F(GemmValidation, ScalesGoWithTheirScalingAndWith8BitTypes) {
  expect_refused("a_scales.data", [](auto& args) { args.a_scales.data = nullptr; });
  expect_refused("a_scales.data", [](auto& args) { args.a_scales.scaling = Scaling::kNone; });
  expect_refused("weight.scales", [](auto& args) { args.weight.scales = nullptr; });
  expect_refused("weight.scales", [](auto& args) { args.weight.format.scaling = Scaling::kNone; });
  for (const Scaling scaling : {Scaling::kPerRow, Scaling::kPerBlock}) {
    args_.a_scales.scaling = args_.weight.format.scaling = scaling;
    expect_refused("a_scales.scaling", [](auto& args) { args.a.dtype = DataType::kBf16; });
    expect_refused("weight.format.scaling",
                   [](auto& args) { args.a.dtype = args.weight.format.dtype = DataType::kBf16; });
  }
}

TEST_F(GemmValidation, GroupsGoWithTheirGrouping) {
  args_ = call_.grouped_args(Grouping::kEnds, {1, 4});
  expect_refused("groups.indices", [](auto& args) { args.groups.indices = nullptr; });
  expect_refused("groups.indices", [](auto& args) { shift(args.groups.indices, 2); });
  expect_refused("groups.grouping", [](auto& args) { args.groups = {}; });
  expect_refused("groups.indices", [](auto& args) {
    args.groups.grouping = Grouping::kNone;
    args.weight.groups = 1;
  });
}

TEST_F(GemmValidation, Pointers) {
  args_.a = {DataType::kFp16, args_.a.data, BlankGemm::kK};
  args_.a_scales = {};
  expect_refused("a.data", [](auto& args) { args.a.data = nullptr; });
  expect_refused("a.data", [](auto& args) { shift(args.a.data, 1); });
  expect_accepted([](auto& args) { shift(args.a.data, 2); });
  args_ = call_.args();
  expect_refused("c.data", [](auto& args) { args.c.data = nullptr; });
  expect_refused("c.data", [](auto& args) { shift(args.c.data, 1); });
  expect_refused("weight.data", [](auto& args) { args.weight.data = nullptr; });
  expect_refused("weight.data", [](auto& args) { shift(args.weight.data, 8); });
  expect_refused("weight.scales", [](auto& args) { shift(args.weight.scales, 2); });
  expect_refused("a_scales.data", [](auto& args) { shift(args.a_scales.data, 2); });
  expect_refused("bias.data", [](auto& args) { shift(args.bias.data, 2); });
}

TEST_F(GemmValidation, Strides) {
  expect_refused("c.row_stride", [](auto& args) { args.c.row_stride = BlankGemm::kN - 1; });
  expect_refused("c.row_stride", [](auto& args) { args.c.row_stride = 0; });
  expect_accepted([](auto& args) { args.a.row_stride = args.a_scales.row_stride = 0; });
  expect_accepted([](auto& args) { args.c.row_stride = -BlankGemm::kN; });
  for (const std::int64_t huge : {INT64_MAX, INT64_MIN}) {
    expect_refused("a.row_stride", [&](auto& args) { args.a.row_stride = huge; });
    expect_refused("c.row_stride", [&](auto& args) { args.c.row_stride = huge; });
    expect_refused("bias.row_stride", [&](auto& args) { args.bias.row_stride = huge; });
    expect_refused("a_scales.row_stride", [&](auto& args) { args.a_scales.row_stride = huge; });
    expect_refused("a_scales.block_stride", [&](auto& args) { args.a_scales.block_stride = huge; });
  }
}

TEST_F(GemmValidation, Workspace) {
  expect_refused("workspace.data", [](auto& args) { args.workspace.data = nullptr; });
  expect_refused("workspace.data", [](auto& args) { shift(args.workspace.data, 4); });
  expect_accepted([](auto& args) { args.workspace.bytes = 1; });
  args_.pipeline = Pipeline::kV2;
  args_.split_k = 2;
  const std::size_t needed = gemm_workspace_bytes(args_);
  EXPECT_EQ(needed, sizeof(float) * 2 * BlankGemm::kM * BlankGemm::kN);
  expect_refused("workspace.bytes", [&](auto& args) { args.workspace.bytes = needed - 1; });
  expect_accepted([&](auto& args) { args.workspace.bytes = needed; });
  expect_refused("workspace.bytes", [](auto& args) { args.workspace = {}; });
  args_.m = -1;
  EXPECT_EQ(gemm_workspace_bytes(args_), 0U);
}

TEST_F(GemmValidation, NeitherCNorTheWorkspaceMayLieOnAnInput) {
  args_ = call_.grouped_args(Grouping::kEnds, {1, 4});
  const std::vector<std::pair<std::string, const void*>> inputs{
      {"a.data", args_.a.data},           {"a_scales.data", args_.a_scales.data},
      {"weight.data", args_.weight.data}, {"weight.scales", args_.weight.scales},
      {"bias.data", args_.bias.data},     {"groups.indices", args_.groups.indices}};
  for (const auto& [name, input] : inputs) {
    void* data = const_cast<void*>(input);
    EXPECT_EQ(status_of_idle([&](auto& args) { args.c.data = data; }).message(),
              "c.data: overlaps " + name + ", which it would overwrite");
    EXPECT_EQ(status_of_idle([&](auto& args) { args.workspace = {data, 4}; }).message(),
              "workspace.data: overlaps " + name + ", which it would overwrite");
  }
  expect_refused("workspace.data", [](auto& args) { args.workspace.data = args.c.data; });
}

TEST_F(GemmValidation, AAndCMayBeColumnsOfOneBuffer) {
  args_ = call_.args(DataType::kBf16);
  args_.a.row_stride = args_.c.row_stride = BlankGemm::kK + BlankGemm::kN;
  args_.c.data = const_cast<void*>(args_.a.data);
  shift(args_.c.data, std::intptr_t{2} * BlankGemm::kK);
  expect_accepted([](auto& /*args*/) {});
  expect_refused("c.data", [](auto& args) { shift(args.c.data, -2); });
  expect_refused("c.data", [](auto& args) { shift(args.c.data, 2); });
}

TEST(Regions, NoSharedByteIsMissed) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](int least, int most) {
    return least + static_cast<int>(random() % (most - least + 1));
  };
  const std::vector<char> memory(256);
  const auto bytes_in = [](const host::Region& region) {
    std::set<const char*> bytes;
    for (int i = 0; i < region.runs * region.run_bytes; ++i) {
      bytes.insert(static_cast<const char*>(region.data) +
                   i / region.run_bytes * region.stride_bytes + i % region.run_bytes);
    }
    return bytes;
  };
  int interleaved = 0;
  for (int round = 0; round < 5000; ++round) {
    const int stride = draw(-12, 12);
    const host::Region first{"", &memory[draw(100, 130)], draw(0, 6), draw(0, 4), stride};
    const host::Region second{"", &memory[draw(100, 130)], draw(0, 6), draw(0, 4),
                              round % 2 == 0 ? stride : draw(-12, 12)};
    if (host::overlap(first, second)) continue;
    const auto own = bytes_in(first);
    for (const char* byte : bytes_in(second)) ASSERT_FALSE(own.contains(byte)) << round;
    interleaved += static_cast<int>(!first.empty() && !second.empty() &&
                                    first.begin() < second.end() && second.begin() < first.end());
  }
  EXPECT_GT(interleaved, 50);
}

TEST_F(GemmValidation, AListWithAWrongCallLaunchesNone) {
  std::vector calls{args_, args_, args_};
  calls[2].a.data = nullptr;
  EXPECT_EQ(gemm_list(calls).message(), "calls[2].a.data: is null");
  calls[1].split_k = kMaxSplitK + 1;
  EXPECT_EQ(gemm_list(calls).message(), "calls[1]: split_k: 65 is over the limit of 64");
  calls[1] = args_;
  EXPECT_TRUE(call_.untouched());
  calls[2].m = 0;
  EXPECT_EQ(gemm_list(calls).message(), "");
  EXPECT_FALSE(call_.untouched());
}

#if defined(KILN_BACKEND_EMULATOR)  // It has two devices.

TEST_F(GemmValidation, ACallFollowsItsMemoryAndRefusesThatOfTwoDevices) {
  const BlankGemm other = [] {
    runtime::DeviceGuard guard;
    reference::throw_if_error(guard.enter(1));
    return BlankGemm();
  }();
  EXPECT_EQ(status_of_idle([&](auto& args) { args.c = other.args().c; }).message(),
            "c.data: is on device 1, but other arguments are on device 0");
  EXPECT_EQ(gemm_list(std::vector{args_, other.args()}).message(),
            "calls[1].a.data: is on device 1, but an earlier call is on device 0");
  EXPECT_TRUE(call_.untouched() && other.untouched());

  EXPECT_EQ(gemm(other.args()).message(), "");
  EXPECT_EQ(emulator::last_statistics().device, 1);
  EXPECT_EQ(current_device().index, 0);
}

#else

TEST_F(GemmValidation, HostMemoryIsRefused) {
  const std::vector<float> bias(BlankGemm::kN);
  expect_refused("bias.data", [&](auto& args) { args.bias.data = bias.data(); });
}

#endif

TEST_F(GemmValidation, TheIndexCheckNamesTheFirstWrongEntry) {
  const auto complaint = [&](Grouping grouping, const std::vector<std::int32_t>& indices) {
    const GemmArgs args = call_.grouped_args(grouping, indices);
    return host::check_group_indices(host::call_of(args).params).message();
  };
  EXPECT_EQ(complaint(Grouping::kEnds, {0, 4}), "");
  EXPECT_EQ(complaint(Grouping::kEnds, {3, 2}), "groups.indices[1]: is 2, but must be from 3 to 4");
  EXPECT_EQ(complaint(Grouping::kEnds, {5, 5}), "groups.indices[0]: is 5, but must be from 0 to 4");
  EXPECT_EQ(complaint(Grouping::kMasked, {4, 0}), "");
  EXPECT_EQ(complaint(Grouping::kMasked, {4, -1}),
            "groups.indices[1]: is -1, but must be from 0 to 4");

  std::vector<std::int32_t> rows(kGroupAlignment, 1);
  rows.insert(rows.end(), {0, 0, -1});
  EXPECT_EQ(complaint(Grouping::kRowIndices, rows), "");
  rows[65] = 1;
  EXPECT_EQ(complaint(Grouping::kRowIndices, rows),
            "groups.indices[65]: is 1, but its run of 64 rows starts with 0");
  EXPECT_EQ(complaint(Grouping::kRowIndices, {2}),
            "groups.indices[0]: is 2, but the weight has 2 groups");
}

// The environment is read once, so this runs in a process of its own.
[[noreturn]] void report_checked_gemm() {
  setenv("KILN_CHECK", "1", 1);
  setenv("KILN_LOG", "1", 1);
  setenv("KILN_PIPELINE", "v2", 1);
  const ScopedOptions options({.target = targets().back()});
  BlankGemm call;
  const GemmArgs wrong = call.grouped_args(Grouping::kEnds, {1, 5});
  std::cerr << gemm(wrong).message() << "; " << gemm_list(std::vector{call.args(), wrong}).message()
            << "; ";
  const bool stopped = call.untouched();
  std::exit(stopped && gemm(call.grouped_args(Grouping::kEnds, {1, 4})).ok() ? 0 : 1);
}

TEST(GemmEnvironment, ChecksIndicesLogsTheInstanceAndForcesThePipeline) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      report_checked_gemm(), testing::ExitedWithCode(0),
      "^groups.indices.1.: is 5.*; calls.1..groups.indices.1.: is 5.*; kiln: flatmm_.*_v2_");
}

}  // namespace
}  // namespace kiln::test
