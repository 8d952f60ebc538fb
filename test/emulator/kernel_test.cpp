// The emulator on the real attention kernels: it passes them, and fails each of their mutants.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "kiln/arch/cdna/gfx9.hpp"
#include "kiln/arch/cdna/gfx950.hpp"
#include "kiln/arch/rdna/gfx1250.hpp"
#include "kiln/arch/sm90/sm90.hpp"
#include "kiln/host/launch_forward_ping_pong.hpp"
#include "kiln/host/launch_forward_portable.hpp"
#include "kiln/host/launch_forward_specialized.hpp"
#include "mutant.hpp"
#include "support/attention_call.hpp"
#include "support/switches.hpp"
#include "support/targets.hpp"

namespace kiln::emulator {
namespace {

using testing::HasSubstr;

template <class RealArch, Family kFamily, Pipeline kPipeline>
struct MutantInstance {
  using Arch = Mutant<RealArch>;
  static constexpr bool kIsV3 = kPipeline == Pipeline::kV3;
  static constexpr bool kIsPingPong = kIsV3 && kFamily == Family::kGfx950;
  static constexpr const char* kName = "mutant";
  static constexpr ForwardConfig kConfig{.family = kFamily,
                                         .dtype = DataType::kFp16,
                                         .pipeline = kPipeline,
                                         .head_dim_qk = 64,
                                         .head_dim_v = 64,
                                         .general = false,
                                         .group_mode = Feature::kOff,
                                         .mask = Feature::kDynamic,
                                         .lse = Feature::kOff,
                                         .block_m = kIsPingPong ? 256 : 128,
                                         .block_n = 64,
                                         .waves = kIsV3 ? 8 : 4,
                                         .stages = 1 + kIsV3 + kIsPingPong,
                                         .blocks_per_cu = 1,
                                         .q_in_registers = !kIsV3 || kIsPingPong,
                                         .speed = 100};

  static ForwardInstance instance() {
    if constexpr (kIsPingPong) {
      return {kName, kConfig, launch_forward_ping_pong<MutantInstance>};
    } else if constexpr (kIsV3) {
      return {kName, kConfig, launch_forward_specialized<MutantInstance>};
    } else {
      return {kName, kConfig, launch_forward_portable<MutantInstance>};
    }
  }
};

struct Subject {
  Target target;
  ForwardInstance instance;

  bool is_v3() const { return instance.config.pipeline == Pipeline::kV3; }
  bool is_ping_pong() const { return is_v3() && target == Target::kGfx950; }
};

std::vector<Subject> built_subjects() {
  using enum Pipeline;
  std::vector<Subject> subjects{
      {Target::kGfx942, MutantInstance<arch::Gfx9, Family::kGfx9, kV2>::instance()},
      {Target::kGfx950, MutantInstance<arch::Gfx950, Family::kGfx950, kV2>::instance()},
      {Target::kGfx950, MutantInstance<arch::Gfx950, Family::kGfx950, kV3>::instance()},
      {Target::kGfx1250, MutantInstance<arch::Gfx1250, Family::kGfx1250, kV2>::instance()},
      {Target::kSm80, MutantInstance<arch::Sm80, Family::kSm80, kV2>::instance()},
      {Target::kSm90a, MutantInstance<arch::Sm90, Family::kSm90, kV3>::instance()}};
  const std::vector<Target> built = test::targets();
  std::erase_if(subjects, [&](const Subject& s) { return !std::ranges::count(built, s.target); });
  return subjects;
}

// One tile of queries, and enough keys to use every stage twice.
test::AttentionCase one_tile() {
  return {.queries = {.lengths = {128}}, .keys = {.lengths = {250}}, .mask = Mask::causal()};
}

class EmulatorMutant : public testing::TestWithParam<Subject> {
 protected:
  test::Verdict run(Mistake mistake, int occurrence = Mutation::kNoOccurrence) {
    mutation = {mistake, occurrence};
    return call_.run(&GetParam().instance);
  }

  // Drops every step-th of the kernel's occurrences in turn.
  void expect_each_to_be_needed(Mistake instruction, const testing::Matcher<std::string>& failure,
                                int step = 1) {
    ASSERT_EQ(run(instruction).failure, "");
    const int occurrences = mutation.occurrences();
    ASSERT_GT(occurrences, 0);
    for (int i = 0; i < occurrences; i += step) {
      EXPECT_THAT(run(instruction, i).failure, failure) << "occurrence " << i;
    }
  }

  ScopedOptions options_{{.target = GetParam().target}};
  test::AttentionCall call_{one_tile()};
};

TEST_P(EmulatorMutant, TheKernelItselfPasses) {
  EXPECT_EQ(run(Mistake::kNone).failure, "");
  EXPECT_GT(last_statistics().matrix_instructions, 0);
}

TEST_P(EmulatorMutant, ADroppedBarrierFaults) {
  // On sm_90a the only block barrier follows the initialisation of the mbarriers. In the ping-pong
  // every second one guards no data, and only keeps the two halves out of step.
  expect_each_to_be_needed(Mistake::kBarrier,
                           testing::AnyOf(HasSubstr("race"), HasSubstr("has no mbarrier")),
                           GetParam().is_ping_pong() ? 2 : 1);
}

TEST_P(EmulatorMutant, ASwappedLaneMapGivesAWrongResult) {
  for (const Mistake mistake : {Mistake::kRowMap, Mistake::kColumnMap, Mistake::kOperandMap}) {
    // Neither v3 reads Q through load_a().
    if (mistake == Mistake::kOperandMap && GetParam().is_v3()) continue;
    EXPECT_GT(run(mistake).o_ratio, 1) << "mistake " << static_cast<int>(mistake);
  }
}

std::string name_of_subject(const testing::TestParamInfo<Subject>& info) {
  return std::string(name_of(info.param.target)) + (info.param.is_v3() ? "_v3" : "_v2");
}

INSTANTIATE_TEST_SUITE_P(, EmulatorMutant, testing::ValuesIn(built_subjects()), name_of_subject);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(EmulatorMutant);  // In a build for other chips.

// In v2 on CDNA the compiler places every wait, so there is none to drop.
class EmulatorWaitMutant : public EmulatorMutant {};

TEST_P(EmulatorWaitMutant, ADroppedWaitFaults) {
  if (GetParam().is_ping_pong()) {
    expect_each_to_be_needed(Mistake::kLaxCopyWait, HasSubstr("in flight"));
  }
  if (GetParam().target != Target::kSm90a) {
    expect_each_to_be_needed(Mistake::kCopyWait, HasSubstr("in flight"));
    return;
  }
  const auto faults = HasSubstr("mutant on emulated sm_90a");
  expect_each_to_be_needed(Mistake::kConsumerWait, faults);
  expect_each_to_be_needed(Mistake::kProductWait, faults);
  expect_each_to_be_needed(Mistake::kProductFence, HasSubstr("no wgmma_fence"));
  EXPECT_THAT(run(Mistake::kProducerWaits).failure, faults);
}

std::vector<Subject> waiting_subjects() {
  std::vector<Subject> subjects = built_subjects();
  std::erase_if(subjects, [](const Subject& subject) {
    return !subject.is_v3() &&
           (subject.target == Target::kGfx942 || subject.target == Target::kGfx950);
  });
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(, EmulatorWaitMutant, testing::ValuesIn(waiting_subjects()),
                         name_of_subject);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(EmulatorWaitMutant);  // In a build for gfx9 alone.

test::AttentionCase case_for(const ForwardConfig& config, int blocks = 1) {
  test::AttentionCase c{.head_dim_qk = config.head_dim_qk,
                        .head_dim_v = config.head_dim_v,
                        .queries = {.lengths = {16}},
                        .keys = {.lengths = {blocks * config.block_n + 1}}};
  c.latent = config.head_dim_qk > kMaxHeadDim;
  return test::suited(c, config);
}

// Features and data types leave a tile's accesses as they are, so one instance stands for each.
auto tile_of(const ForwardConfig& c) {
  return std::tuple(c.pipeline, c.general, c.head_dim_qk, c.head_dim_v, c.block_m, c.block_n,
                    c.waves, c.q_in_registers, c.decode, c.decode && c.kv_dtype != c.dtype);
}

TEST(EmulatorKernel, NoTileHasABankConflict) {
  for (const Target target : test::targets()) {
    const ScopedOptions options({.target = target});
    std::set<decltype(tile_of({}))> tiles;
    for (const ForwardInstance& instance : attention_forward_instances()) {
      const ForwardConfig& c = instance.config;
      if (c.family != family_of(target) || !tiles.insert(tile_of(c)).second) continue;
      SCOPED_TRACE(instance.name);
      EXPECT_EQ(test::AttentionCall(case_for(c)).run(&instance).failure, "");
      EXPECT_GT(last_statistics().shared_accesses, 0);
      const std::int64_t conflicts = last_statistics().bank_conflicts;
      if (!c.decode) {
        EXPECT_EQ(conflicts, 0);
        continue;
      }
      // Its teams' merge may have some, but its main loop none.
      EXPECT_EQ(test::AttentionCall(case_for(c, 3)).run(&instance).failure, "");
      EXPECT_EQ(last_statistics().bank_conflicts, conflicts);
    }
    EXPECT_FALSE(tiles.empty());
  }
}

}  // namespace
}  // namespace kiln::emulator
