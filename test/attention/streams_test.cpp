// Calls that overlap in time, or share a workspace, leave each other alone.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <future>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {
namespace {

// On a GPU, long enough for two of them to be running at once.
AttentionCase causal_call(int seed) {
  const int length = (kEmulated ? 100 : 900) + 37 * seed;
  return {.batch = kEmulated ? 1 : 4,
          .num_heads_kv = 3,
          .queries = {.lengths = {length}},
          .keys = {.lengths = {length}, .form = LengthForm::kLengths},  // So a workspace helps.
          .mask = Mask::causal(),
          .seed = static_cast<std::uint64_t>(seed)};
}

Status repeat_on_own_stream(const AttentionArgs& args, const ForwardInstance* instance,
                            Target target) {
  const ScopedOptions options({.target = target});
  Stream stream = nullptr;
  KILN_RETURN_IF_ERROR(runtime::create_stream(stream));
  for (int round = 0; round < (kEmulated ? 1 : 100); ++round) {
    KILN_RETURN_IF_ERROR(attention_forward(args, *instance, stream));
  }
  KILN_RETURN_IF_ERROR(runtime::synchronize(stream));
  return runtime::destroy_stream(stream);
}

using Streams = PlatformTest;
KILN_RUN_ON(Streams, each_kind());

TEST_P(Streams, TwoAtOnce) {
  for (const bool workspace : {false, true}) {
    const ForwardInstance* instance = fit(causal_call(0)).instances.front();
    std::deque<AttentionCall> calls;
    for (const int seed : {0, 1}) {
      AttentionCase c = fit(causal_call(seed)).c;
      c.workspace = workspace;
      calls.emplace_back(c);
    }
    std::vector<std::future<Status>> launches;
    for (const AttentionCall& call : calls) {
      launches.push_back(std::async(std::launch::async, repeat_on_own_stream, call.args(), instance,
                                    GetParam().target));
    }
    for (std::future<Status>& launch : launches) EXPECT_EQ(launch.get().message(), "");
    for (AttentionCall& call : calls) EXPECT_EQ(call.check().failure, "");
  }
}

TEST_P(Streams, OneWorkspaceServesCallAfterCall) {
  const ForwardInstance* instance = fit(causal_call(0)).instances.front();
  std::deque<AttentionCall> calls;
  std::size_t bytes = 0;
  for (const int seed : {3, 0, 1, 0}) {
    const AttentionCall& call = calls.emplace_back(fit(causal_call(seed)).c);
    bytes = std::max(bytes, attention_forward_workspace_bytes(call.args()));
  }
  reference::DeviceBuffer<std::byte> workspace(bytes);
  workspace.fill_bytes(0x5a);
  for (const AttentionCall& call : calls) {
    AttentionArgs args = call.args();
    args.workspace = {workspace.data(), bytes};
    ASSERT_EQ(attention_forward(args, *instance).message(), "");
  }
  ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
  for (AttentionCall& call : calls) EXPECT_EQ(call.check().failure, "");
}

}  // namespace
}  // namespace kiln::test
