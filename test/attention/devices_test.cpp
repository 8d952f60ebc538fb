// A call runs on the device that holds its memory. The emulator has two, and the harness's tensors
// belong to neither, so one array of lengths decides.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "attention/fixtures.hpp"
#include "ck_tile/host/launch.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "support/append_call.hpp"
#include "support/merge_call.hpp"

namespace kiln::test {
namespace {

class TwoDevices : public testing::Test {
 protected:
  using Lengths = reference::DeviceBuffer<std::int32_t>;

  static Lengths copy_to(int device, const std::int32_t* lengths) {
    runtime::DeviceGuard guard;
    reference::throw_if_error(guard.enter(device));
    return Lengths(std::vector{*lengths});
  }

  // `launch` reads `lengths`.
  static void expect_follows(const std::int32_t*& lengths, const auto& launch) {
    const Lengths copies[] = {copy_to(0, lengths), copy_to(1, lengths)};
    for (const int owner : {1, 0}) {
      runtime::DeviceGuard guard;
      ASSERT_TRUE(guard.enter(1 - owner).ok());
      lengths = copies[owner].data();
      EXPECT_EQ(launch().message(), "");
      EXPECT_EQ(emulator::last_statistics().device, owner);
      EXPECT_EQ(current_device().index, 1 - owner);
    }
  }

  const Side side_{.lengths = {5}, .form = LengthForm::kLengths};
};

TEST_F(TwoDevices, AttentionFollowsItsMemory) {
  AttentionCall call({.keys = side_});
  AttentionArgs args = call.args();
  expect_follows(args.keys.lengths, [&] { return attention_forward(args); });
  EXPECT_EQ(call.check().failure, "");
}

TEST_F(TwoDevices, AppendingAndMergingDoToo) {
  const AppendCall append({});
  AppendArgs append_args = append.args();
  expect_follows(append_args.lengths, [&] { return append_kv(append_args); });

  const MergeCall merge({.queries = side_});
  MergeArgs merge_args = merge.args();
  expect_follows(merge_args.queries.lengths, [&] { return merge_attention_states(merge_args); });
}

TEST_F(TwoDevices, UpstreamsTimerFollowsTheOutput) {
  const Lengths output = copy_to(1, side_.lengths.data());
  int device = 0;
  float milliseconds = 0;
  const auto launch = [&](Stream /*stream*/) { return runtime::current_device(device); };
  ASSERT_TRUE(upstream::time_launch({nullptr, true}, output.data(), launch, milliseconds).ok());
  EXPECT_EQ(device, 1);
  EXPECT_EQ(current_device().index, 0);
}

TEST_F(TwoDevices, MemoryOfBothIsRefusedByName) {
  const AttentionCall call({.queries = side_, .keys = side_});
  AttentionArgs args = call.args();
  const Lengths queries = copy_to(0, args.queries.lengths);
  const Lengths keys = copy_to(1, args.keys.lengths);
  args.queries.lengths = queries.data();
  args.keys.lengths = keys.data();
  EXPECT_EQ(attention_forward(args).message(),
            "keys.lengths: is on device 1, but other arguments are on device 0");
}

}  // namespace
}  // namespace kiln::test
