// Timing and logging through stream_config.
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <thread>

#include "ck_tile/host/launch.hpp"
#include "upstream_call.hpp"

namespace kiln::test {
namespace {

using Milliseconds = std::chrono::duration<float, std::milli>;
using StreamConfig = OnTarget;
KILN_RUN_ON_EVERY_TARGET(StreamConfig);

TEST_P(StreamConfig, TimingGivesAMeanAndTheRightResult) {
  UpstreamCall call(small_case());
  for (const bool gpu_timer : {true, false}) {
    for (const bool flush : {false, true}) {
      SCOPED_TRACE(testing::Message() << "GPU timer " << gpu_timer << ", flush " << flush);
      const ck_tile::stream_config config{.time_kernel_ = true,
                                          .cold_niters_ = 0,
                                          .nrepeat_ = 3,
                                          .is_gpu_timer_ = gpu_timer,
                                          .flush_cache_ = flush};
      const auto start = std::chrono::steady_clock::now();
      const float mean = fmha_fwd(call.traits, call.args, config);
      const Milliseconds elapsed = std::chrono::steady_clock::now() - start;
      EXPECT_GT(mean, 0) << last_error().message();
      EXPECT_LE(mean * 3, elapsed.count());
      EXPECT_EQ(call.native.check().failure, "");
    }
  }
}

TEST_P(StreamConfig, LoggingPrintsTheKernelOnceWithoutANewline) {
  UpstreamCall call(small_case());
  const auto output_of = [&](const ck_tile::stream_config& config) {
    testing::internal::CaptureStdout();
    const float result = fmha_fwd(call.traits, call.args, config);
    std::string output = testing::internal::GetCapturedStdout();
    EXPECT_GE(result, 0) << last_error().message();
    EXPECT_TRUE(runtime::synchronize(nullptr).ok());
    return output;
  };
  const std::string expected = std::string(", ") + call.native.chosen()->name;
  EXPECT_EQ(output_of({}), "");
  EXPECT_EQ(output_of({nullptr, false, 1}), expected);
  EXPECT_EQ(output_of({nullptr, true, 1, 1, 2}), expected);
}

TEST(TimeLaunch, RunsEveryWarmUpAndRepeat) {
  for (const bool flush : {false, true}) {
    int runs = 0;
    const auto launch = [&](Stream /*stream*/) {
      ++runs;
      std::this_thread::sleep_for(Milliseconds(2));
      return Status{};
    };
    float mean = 0;
    EXPECT_TRUE(
        upstream::time_launch({nullptr, true, 0, 4, 7, false, flush}, nullptr, launch, mean).ok());
    EXPECT_EQ(runs, 4 + 7);
    EXPECT_GE(mean, 1.99F);
  }
}

TEST(TimeLaunch, StopsAtTheFirstFailure) {
  int runs = 0;
  const auto launch = [&](Stream /*stream*/) {
    return ++runs == 5 ? Status{StatusCode::kDeviceError, "fault"} : Status{};
  };
  float mean = 0;
  EXPECT_EQ(upstream::time_launch({nullptr, true}, nullptr, launch, mean).message(), "fault");
  EXPECT_EQ(runs, 5);
}

}  // namespace
}  // namespace kiln::test
