// Hopper's v3 cuts a last round of tiles along the keys: when that pays, into pieces that miss no
// block, and with the results of whole tiles.
#include "kiln/kernel/attention/last_round.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/host/attention_params.hpp"
#include "kiln/host/last_round_plan.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {
namespace {

using enum DataType;

// Of a tile with two blocks of sink tokens, and a window from block 5 on.
std::vector<int> visited_blocks(const LastRound& round, unsigned tile, int blocks,
                                std::multiset<unsigned>& slots) {
  std::vector<int> visited;
  for (unsigned worker = 0; worker < round.workers; ++worker) {
    if (tile < round.first_tile(worker) || tile > round.last_tile(worker)) continue;
    Work work{};
    work.sink_blocks = 2;
    work.window_block = 5;
    work.last_block = 4 + blocks;
    if (!round.keep_piece(tile, worker, work)) continue;
    EXPECT_GE(work.last_block, work.window_block);
    if (LastRound::is_piece(work)) slots.insert(LastRound::slot(work));
    for (int block = work.last_block; block >= 0; block = work.block_after(block)) {
      visited.push_back(block);
    }
  }
  std::ranges::sort(visited);
  return visited;
}

TEST(LastRounds, VisitEachBlockOnceAndGiveEachPieceItsOwnSlot) {
  for (const int blocks : {1, 3, 4, 7, 23, 300}) {
    std::vector<int> all{0, 1};
    for (int block = 0; block < blocks; ++block) all.push_back(5 + block);
    for (const unsigned workers : {2U, 3U, 12U, 131U, 132U}) {
      for (unsigned tiles = 1; tiles < workers; ++tiles) {
        const LastRound round{.tiles = tiles, .workers = workers};
        std::multiset<unsigned> slots;
        for (unsigned tile = 0; tile < tiles; ++tile) {
          ASSERT_EQ(visited_blocks(round, tile, blocks, slots), all) << tiles << "/" << workers;
        }
        EXPECT_EQ(std::set(slots.begin(), slots.end()).size(), slots.size());
        EXPECT_THAT(slots, testing::Each(testing::Lt(tiles + workers)));
      }
    }
  }
}

TEST(LastRounds, ShareTheLongestSequenceEvenly) {
  constexpr int kBlocks = kMaxLength / 64;
  const LastRound round{.tiles = 100, .workers = host::PieceWorkspace::kMaxWorkers};
  for (unsigned worker = 0; worker < round.workers; ++worker) {
    int blocks = 0;
    for (unsigned tile = round.first_tile(worker); tile <= round.last_tile(worker); ++tile) {
      Work work{};
      work.last_block = kBlocks - 1;
      ASSERT_TRUE(round.keep_piece(tile, worker, work));
      blocks += work.last_block - work.window_block + 1;
    }
    EXPECT_NEAR(blocks, 1.0 * kBlocks * round.tiles / round.workers, 3);
  }
}

AttentionArgs long_call(int heads, int queries, int keys) {
  return {.dtype = kBf16,
          .batch = 1,
          .num_heads_q = heads,
          .num_heads_kv = heads,
          .head_dim_qk = 128,
          .head_dim_v = 128,
          .queries = {.max_length = queries},
          .keys = {.max_length = keys},
          .workspace = {nullptr, std::size_t{1} << 30}};
}

LastRound round_on_h100(const AttentionArgs& args) {
  ForwardConfig config{};
  config.family = Family::kSm90;
  config.pipeline = Pipeline::kV3;
  config.head_dim_qk = config.head_dim_v = config.block_m = config.block_n = 128;
  config.speed = 790;
  const ForwardParams params = host::make_params(args);
  const Device h100{.compute_units = 132};
  return host::plan_last_round(params, config, host::tile_count(params, config), h100).round;
}

TEST(LastRoundPlans, FillTheDevice) {
  EXPECT_THAT(round_on_h100(long_call(8, 256, 32768)), testing::FieldsAre(0, 16, 128));
  EXPECT_THAT(round_on_h100(long_call(24, 4608, 4608)), testing::FieldsAre(792, 72, 132));
}

TEST(LastRoundPlans, LeaveTilesWholeWhereNoCutPays) {
  EXPECT_EQ(round_on_h100(long_call(8, 256, 512)).tiles, 0U);
  EXPECT_EQ(round_on_h100(long_call(33, 1024, 8192)).tiles, 0U);
  EXPECT_EQ(round_on_h100(long_call(8, 2048, 2048)).tiles, 0U);
  AttentionArgs diagonal = long_call(8, 256, 32768);
  diagonal.mask = {.left = 0, .right = 0};
  EXPECT_EQ(round_on_h100(diagonal).tiles, 0U);
  AttentionArgs causal = long_call(24, 4608, 4608);
  causal.mask = Mask::causal();
  EXPECT_EQ(round_on_h100(causal).tiles, 0U);
}

TEST(LastRoundPlans, LeaveTilesWholeWhereTheCallForbidsACut) {
  const auto cut_tiles = [](auto change) {
    AttentionArgs args = long_call(8, 256, 32768);
    change(args);
    return round_on_h100(args).tiles;
  };
  EXPECT_EQ(cut_tiles([](AttentionArgs& args) { args.num_splits = 1; }), 0U);
  EXPECT_EQ(cut_tiles([](AttentionArgs& args) { args.batch_invariant = true; }), 0U);
  EXPECT_EQ(cut_tiles([](AttentionArgs& args) { args.dropout.probability = 0.1F; }), 0U);
  EXPECT_EQ(cut_tiles([](AttentionArgs& args) { args.workspace.bytes = 1 << 20; }), 0U);
}

class CutTiles : public PlatformTest {
 protected:
  // Whether the instance left pieces. Their room starts as NaN.
  static bool runs_in_pieces(AttentionCall& call, const ForwardInstance& instance) {
    AttentionArgs args = call.args();
    reference::DeviceBuffer<unsigned char> workspace(attention_forward_workspace_bytes(args));
    workspace.fill_bytes(0xff);
    args.workspace = {workspace.data(), workspace.bytes()};
    EXPECT_EQ(attention_forward(args, instance).message(), "");
    EXPECT_EQ(runtime::synchronize(nullptr).message(), "");
    EXPECT_EQ(call.check(&instance).failure, "");
    const auto bytes = workspace.download();
    return std::ranges::count_if(bytes, [](unsigned char byte) { return byte != 0xff; }) > 1000;
  }

  // On one instance for each tile of the case's bucket.
  static void expect_cut(const AttentionCase& c, bool cut = true) {
    const auto [fitted, instances] = fit(c);
    AttentionCall call(fitted);
    for (const ForwardInstance* instance : instances) {
      SCOPED_TRACE(replay_command(fitted, GetParam().target, instance->name));
      EXPECT_EQ(runs_in_pieces(call, *instance), cut);
    }
  }

  // One tile.
  static AttentionCase long_keys(const std::vector<std::string>& words = {}) {
    AttentionCase c = shaped(40, 1900);
    for (const std::string& word : words) set_field(c, word);
    return c;
  }
};

std::vector<Platform> hopper_v3() {
  std::vector<Platform> platforms = each_kind();
  std::erase_if(platforms, [](const Platform& each) {
    return each.target != Target::kSm90a || each.kind != Kind::kV3;
  });
  return platforms;
}

KILN_RUN_ON(CutTiles, hopper_v3());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CutTiles);

TEST_P(CutTiles, OnEveryInstance) {
  int count = 0;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    if (!host::cuts_tiles(instance.config)) continue;
    SCOPED_TRACE(instance.name);
    AttentionCase c = long_keys({"keys.lengths=2900"});
    c.head_dim_qk = instance.config.head_dim_qk;
    c.head_dim_v = instance.config.head_dim_v;
    AttentionCall call(suited(c, instance.config));
    EXPECT_TRUE(runs_in_pieces(call, instance));
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST_P(CutTiles, AfterAWholeRoundAndWithTwoPiecesToABlock) {
  const int units = current_device().compute_units;
  auto [c, instances] = fit(long_keys({"queries.lengths=17", "keys.lengths=7000"}));
  const ForwardInstance& instance = *instances.front();
  c.head_ratio = (units + units / 2 + 1) * instance.config.block_m / HeadBundle::kStripRows;
  AttentionCall call(c);
  AttentionArgs args = call.args();
  args.workspace.bytes = attention_forward_workspace_bytes(args);
  const int tiles = units + units / 2 + 1;
  const LastRound round =
      host::plan_last_round(host::make_params(args), instance.config, tiles, current_device())
          .round;
  EXPECT_THAT(round, testing::FieldsAre(units, tiles - units, units));
  EXPECT_TRUE(runs_in_pieces(call, instance));
}

TEST_P(CutTiles, UnderMasksThatHideWholePiecesFromSomeRows) {
  expect_cut(long_keys({"queries.lengths=190", "mask.right=0"}));
  expect_cut(long_keys({"keys.lengths=3000", "mask.left=1800", "mask.sink_tokens=150"}));
}

TEST_P(CutTiles, WithBundledHeadsAndSinkLogits) {
  expect_cut(long_keys({"head_ratio=2", "sink_logits.per=head", "sink_logits.magnitude=9"}));
}

TEST_P(CutTiles, WithPagesAndLengthsOnTheDevice) {
  expect_cut(long_keys({"keys.form=lengths", "cache.page_size=16"}));
  expect_cut(long_keys({"mode=group", "batch=2", "queries.lengths=0,40", "keys.lengths=7,2500"}));
}

TEST_P(CutTiles, HaveFewerPiecesOrStayWholeIfTheirKeysTurnOutToBeFew) {
  expect_cut(long_keys({"keys.form=lengths", "keys.lengths=520", "keys.padding=3000"}));
  expect_cut(long_keys({"keys.form=lengths", "keys.lengths=100", "keys.padding=3000"}), false);
}

// The decode kernel cuts the second sequence, in the same workspace.
TEST_P(CutTiles, BesideASequenceThatDecodes) {
  AttentionCall call(long_keys({"mode=group", "batch=2", "queries.lengths=40,1",
                                "keys.form=lengths", "cache.page_size=16"}));
  const ForwardChoice choice = explain_attention_forward(call.args());
  ASSERT_NE(choice.for_short_sequences, nullptr);
  EXPECT_TRUE(host::cuts_tiles(choice.chosen->config));
  AttentionArgs args = call.args();
  const GuardedWorkspace workspace(attention_forward_workspace_bytes(args), 1);
  args.workspace = workspace.view();
  EXPECT_GT(
      host::plan_last_round(host::make_params(args), choice.chosen->config, 2, current_device())
          .round.tiles,
      0U);
  ASSERT_EQ(attention_forward(args).message(), "");
  ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
  EXPECT_EQ(call.check().failure, "");
}

// A merge by the LSE would lose the sums beside such scores.
TEST_P(CutTiles, WeighLargeScoresThatTieAcrossPiecesExactly) {
  for (const std::string magnitude : {"100", "30000"}) {
    expect_cut(long_keys({"q.values=constant", "k.values=constant", "k.magnitude=" + magnitude,
                          "v.values=ramp", "scale=1"}));
  }
}

TEST_P(CutTiles, WithPeaksThatDifferFromPieceToPiece) {
  expect_cut(long_keys({"q.magnitude=8", "k.values=outliers"}));
}

TEST_P(CutTiles, NotInAWorkspaceThatIsTooSmallForThem) {
  AttentionCall call(fit(long_keys()).c);
  AttentionArgs args = call.args();
  reference::DeviceBuffer<unsigned char> workspace(attention_forward_workspace_bytes(args) - 1);
  workspace.fill_bytes(0xff);
  args.workspace = {workspace.data(), workspace.bytes()};
  ASSERT_EQ(attention_forward(args).message(), "");
  ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
  EXPECT_EQ(call.check().failure, "");
  EXPECT_EQ(std::ranges::count(workspace.download(), 0xff), workspace.size());
}

}  // namespace
}  // namespace kiln::test
