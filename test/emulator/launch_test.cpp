// The host's side: options, limits, the order of waves, and life after a fault.
#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "run.hpp"

namespace kiln::emulator {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* outer = std::getenv(name)) outer_ = outer;
    setenv(name, value, 1);
  }
  ~ScopedVariable() { outer_ ? setenv(name_, outer_->c_str(), 1) : unsetenv(name_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> outer_;
};

void expect_every_lane_to_run_once(Target target) {
  const int threads = 3 * wave_size(target);
  std::vector<std::uint32_t> visits(7 * threads);
  std::uint32_t total = 0;
  const auto kernel = [&] {
    sync_block();
    ++visits[block_index() * threads + thread_index()];
    atomic_add(&total, block_count());
  };
  EXPECT_THAT(run({.target = target, .waves = 3, .blocks = 7}, kernel), Succeeds());
  EXPECT_THAT(visits, Each(1U));
  EXPECT_EQ(total, 7 * visits.size());
}

TEST(EmulatorLaunch, WorksFromSeveralHostThreads) {
  std::vector<std::jthread> threads;
  for (const Target target : kTargets) {
    threads.emplace_back([target] {
      for (int i = 0; i < 10; ++i) expect_every_lane_to_run_once(target);
    });
  }
}

TEST(EmulatorLaunch, AFaultNamesItsPlaceAndTheNextLaunchWorks) {
  const ScopedOptions options({.seed = 3});
  const auto kernel = [] {
    sync_block();
    if (block_index() >= 2 && thread_index() == 70) load(1 << 20);
    sync_block();
  };
  EXPECT_THAT(run({.target = Target::kGfx942, .waves = 2, .blocks = 6}, kernel),
              FaultsWith("probe on emulated gfx942 (seed 3), block 2, lane 70: "));
  expect_every_lane_to_run_once(Target::kGfx942);
}

TEST(EmulatorLaunch, RefusesWhatTheTargetCannotHold) {
  for (const auto& [target, kilobytes] : {std::pair{Target::kGfx942, 64},
                                          {Target::kGfx950, 160},
                                          {Target::kGfx908, 64},
                                          {Target::kGfx90a, 64},
                                          {Target::kGfx1201, 64},
                                          {Target::kGfx1250, 320},
                                          {Target::kSm80, 99},
                                          {Target::kSm90a, 227}}) {
    const int waves = 1024 / wave_size(target);
    EXPECT_THAT(run({.target = target, .waves = waves, .shared_bytes = kilobytes << 10}, [] {}),
                Succeeds());
    const auto refuses = [](const Shape& shape, const char* reason) {
      EXPECT_THAT(run(shape, [] { ADD_FAILURE() << "it ran"; }), FaultsWith(reason));
    };
    refuses({.target = target, .shared_bytes = (kilobytes << 10) + 1}, "bytes of shared memory");
    refuses({.target = target, .waves = waves + 1}, "threads");
    refuses({.target = target, .blocks = 0}, "0 blocks");
    refuses({.target = target, .blocks = 3, .cluster = 2}, "of 2");
  }
}

// Which wave took each step, of four waves that never wait for each other.
std::vector<int> order_of_waves() {
  std::vector<int> order;
  const auto kernel = [&] {
    for (int step = 0; step < 64; ++step) {
      if (thread_index() % 32 == 0) order.push_back(thread_index() / 32);
      sync_wave();
    }
  };
  EXPECT_THAT(run({.waves = 4}, kernel), Succeeds());
  return order;
}

TEST(EmulatorLaunch, TheSeedOrdersTheWaves) {
  std::set<int> far_ahead;
  int interleaved = 0;
  for (int seed = 0; seed < 64; ++seed) {
    const ScopedOptions options({.seed = seed});
    const std::vector<int> order = order_of_waves();
    EXPECT_EQ(order, order_of_waves());
    if (std::count(order.begin(), order.begin() + 64, order[0]) == 64) {
      far_ahead.insert(order[0]);
    } else {
      ++interleaved;
    }
  }
  EXPECT_EQ(far_ahead.size(), 4U);
  EXPECT_GT(interleaved, 0);
}

TEST(EmulatorLaunch, TheSeedComesFromTheEnvironment) {
  const auto faulty = [] { load(1 << 20); };
  {
    const ScopedVariable seed("KILN_EMULATOR_SEED", "41");
    EXPECT_THAT(run({}, faulty), FaultsWith("(seed 41)"));
    const ScopedOptions outer({.seed = 42});
    const ScopedOptions inner({.target = Target::kSm80});
    EXPECT_THAT(run({}, faulty), FaultsWith("(seed 42)"));
  }
  const ScopedVariable seed("KILN_EMULATOR_SEED", "4x");
  EXPECT_THAT(run({}, faulty).message(), StartsWith("KILN_EMULATOR_SEED: \"4x\""));
}

TEST(EmulatorLaunch, TheTargetComesFromOptionsThenTheEnvironment) {
  const std::string built = KILN_BUILT_TARGETS;
  Target found{};
  {
    const ScopedVariable unset("KILN_TARGET", "");
    ASSERT_THAT(current_target(found), Succeeds());
    EXPECT_THAT(built, StartsWith(std::string(name_of(found))));
  }
  const Target first = found;
  for (const Target target : kTargets) {
    const std::string name(name_of(target));
    const ScopedVariable variable("KILN_TARGET", name.c_str());
    if (built.find(name) == std::string::npos) {
      EXPECT_THAT(current_target(found).message(), HasSubstr(name + " was not built"));
    } else {
      EXPECT_THAT(current_target(found), Succeeds());
      EXPECT_EQ(found, target);
    }
    const ScopedOptions options({.target = first});
    EXPECT_THAT(current_target(found), Succeeds());
    EXPECT_EQ(found, first);
  }
  const ScopedVariable unknown("KILN_TARGET", "gfx9");
  EXPECT_THAT(current_target(found).message(), StartsWith("KILN_TARGET: unknown target \"gfx9\""));
}

}  // namespace
}  // namespace kiln::emulator
