// The slim kernel reads lengths, pages and slots while earlier kernels still run. Here one of those
// is wrong until the earlier kernels have ended.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kiln/host/attention_params.hpp"
#include "kiln/host/slim_plan.hpp"
#include "support/attention_call.hpp"
#include "support/index_arrays.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

#if defined(KILN_BACKEND_EMULATOR)
#include "kiln/arch/sm90/sm90.hpp"
#include "kiln/host/launch_forward_decode.hpp"
#endif

namespace kiln::test {
namespace {

constexpr int kLateHeadDim = 128;

struct LateWrite {
  std::int32_t* address;
  std::int32_t value;
  bool has_one_reader;  // The launch's first thread.
};

Device large_device() {
  Device device = current_device();
  if (kEmulated) device.compute_units = 132;
  return device;
}

#if defined(KILN_BACKEND_EMULATOR)

// Emulated launches never overlap, so the write lands when one of its readers waits for them.
struct LateInstance {
  static inline LateWrite write;

  struct Arch : arch::Sm90 {
    static void await_earlier_launches() {
      if (write.has_one_reader && (block_index() != 0 || thread_index() != 0)) return;
      std::atomic_ref(*write.address) = write.value;
    }
  };

  static constexpr const char* kName = "late";
  static constexpr ForwardConfig kConfig{.family = Family::kSm90,
                                         .dtype = DataType::kBf16,
                                         .pipeline = Pipeline::kV2,
                                         .head_dim_qk = kLateHeadDim,
                                         .head_dim_v = kLateHeadDim,
                                         .general = false,
                                         .group_mode = Feature::kDynamic,
                                         .mask = Feature::kDynamic,
                                         .lse = Feature::kDynamic,
                                         .block_m = 64,
                                         .block_n = 64,
                                         .waves = 4,
                                         .stages = 3,
                                         .blocks_per_cu = 2,
                                         .q_in_registers = true,
                                         .speed = 100,
                                         .decode = true};
};

void launch_behind(const LateWrite& write, const AttentionCall& call) {
  LateInstance::write = write;
  const ForwardParams params = host::make_params(call.args());
  const Device device = large_device();
  reference::throw_if_error(launch_decode_plan<SlimDecode<LateInstance>>(
      params, host::plan_slim_decode(params, device), device, nullptr));
}

#else

// An append copies the value, as a key of two halves. It admits the next launch at once, and itself
// waits for one tile of many keys.
void launch_behind(const LateWrite& write, const AttentionCall& call) {
  const AttentionCall slow({.dtype = DataType::kBf16,
                            .head_dim_qk = kLateHeadDim,
                            .head_dim_v = kLateHeadDim,
                            .queries = {.lengths = {64}},
                            .keys = {.lengths = {20000}}});
  IndexArrays arrays;
  const std::int32_t* on_host = nullptr;
  const std::int32_t* zero_and_value = nullptr;
  arrays.add({0, write.value}, on_host, zero_and_value);
  reference::throw_if_error(attention_forward(slow.args()));
  reference::throw_if_error(append_kv({.dtype = DataType::kFp16,
                                       .batch = 1,
                                       .num_heads_q = 1,
                                       .num_heads_kv = 1,
                                       .head_dim_qk = 2,
                                       .head_dim_v = 2,
                                       .new_length = 1,
                                       .lengths = zero_and_value,
                                       .capacity = 1,
                                       .k_new = {.data = zero_and_value + 1, .row_stride = 2},
                                       .k = {.data = write.address, .row_stride = 2},
                                       .v = {.data = write.address, .row_stride = 2}}));
  reference::throw_if_error(attention_forward(call.args()));
  reference::throw_if_error(runtime::synchronize(nullptr));
}

#endif

class LateIndices : public testing::Test {
 protected:
  using ArrayOf = const std::int32_t* (*)(const AttentionArgs&);

  void SetUp() override {
    if (std::ranges::count(targets(), Target::kSm90a) == 0) GTEST_SKIP() << "needs sm_90a";
  }

  static AttentionCase step(const std::vector<int>& lengths) {
    return {.dtype = DataType::kBf16,
            .batch = static_cast<int>(lengths.size()),
            .head_ratio = 4,
            .head_dim_qk = kLateHeadDim,
            .head_dim_v = kLateHeadDim,
            .keys = {.lengths = lengths, .form = LengthForm::kLengths},
            .lse = true,
            .cache = {.page_size = 16},
            .workspace = true};
  }

  // Whatever the array's first entry holds beforehand.
  static void expect_right(const AttentionCase& c, ArrayOf array_of, Cuts cuts, bool clustered) {
    SCOPED_TRACE(print_record(c));
    const ScopedOptions options({.target = Target::kSm90a});
    AttentionCall call(c);
    const ForwardParams params = host::make_params(call.args());
    ASSERT_TRUE(host::is_slim(params));
    const DecodeParams plan = host::plan_slim_decode(params, large_device()).params;
    ASSERT_EQ(plan.cuts, cuts);
    ASSERT_EQ(plan.peer_bits != 0, clustered);
    const LateWrite write{const_cast<std::int32_t*>(array_of(call.args())),
                          *array_of(call.host_args()), array_of == pages};
    for (const std::int32_t stale : {write.value ^ 1, INT32_MIN, INT32_MAX}) {
      reference::throw_if_error(runtime::copy(write.address, &stale, sizeof(stale)));
      launch_behind(write, call);
      EXPECT_EQ(call.check().failure, "") << stale;
    }
  }

  static const std::int32_t* lengths(const AttentionArgs& args) { return args.keys.lengths; }
  static const std::int32_t* pages(const AttentionArgs& args) { return args.cache.block_table; }
  static const std::int32_t* slots(const AttentionArgs& args) { return args.cache.slots; }
};

TEST_F(LateIndices, ReachWholeSequences) {
  AttentionCase c = step({61});
  for (const ArrayOf array : {lengths, pages}) expect_right(c, array, Cuts::kEven, false);
  c.cache = {.slots = true, .spare = 2};
  expect_right(c, slots, Cuts::kEven, false);
}

TEST_F(LateIndices, ReachClusters) {
  for (const ArrayOf array : {lengths, pages}) expect_right(step({201}), array, Cuts::kEven, true);
}

TEST_F(LateIndices, ReachBalancedShares) {
  AttentionCase c = step({301, 0, 90});
  c.keys.padding = 17000;
  for (const ArrayOf array : {lengths, pages}) expect_right(c, array, Cuts::kBalanced, false);
}

}  // namespace
}  // namespace kiln::test
