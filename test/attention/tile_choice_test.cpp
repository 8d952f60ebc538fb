// Which of a bucket's tiles a call gets on Hopper. Each expected tile was the fastest in a race.
#include <gtest/gtest.h>

#include <utility>

#include "kiln/host/attention_params.hpp"
#include "kiln/host/attention_selection.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

class TileChoices : public OnTarget {
 protected:
  struct Shape {
    int batch;
    int length;
    int heads_q;
    int heads_kv;
    int head_dim;
    Mask mask{};
    DataType dtype = DataType::kBf16;
  };

  // Its rows and keys, on 132 SMs.
  static std::pair<int, int> tile_for(const Shape& shape) {
    const AttentionArgs args{.dtype = shape.dtype,
                             .batch = shape.batch,
                             .num_heads_q = shape.heads_q,
                             .num_heads_kv = shape.heads_kv,
                             .head_dim_qk = shape.head_dim,
                             .head_dim_v = shape.head_dim,
                             .queries = {.max_length = shape.length},
                             .keys = {.max_length = shape.length},
                             .mask = shape.mask};
    host::ForwardCall call{.table = {attention_forward_instances(), ""},
                           .params = host::make_params(args),
                           .device = {.target = GetParam(), .compute_units = 132},
                           .family = Family::kSm90,
                           .dtype = shape.dtype};
    call.params.vector_inputs = call.params.vector_output = true;
    const ForwardInstance* chosen = host::select(call);
    if (chosen == nullptr) return {};
    EXPECT_EQ(chosen->config.soft_cap, Feature::kOff) << chosen->name;
    return {chosen->config.block_m, chosen->config.block_n};
  }
};
KILN_RUN_ON_HOPPER(TileChoices);

// The tile of 128 × 64 that also takes a bias needs up to 2.5 times as long for these.
TEST_P(TileChoices, ShortSequencesGainNothingFromNarrowBlocksAlone) {
  EXPECT_EQ(tile_for({128, 128, 16, 16, 64}), std::pair(128, 128));
  EXPECT_EQ(tile_for({228, 73, 24, 24, 64, Mask::causal()}), std::pair(128, 128));
  EXPECT_EQ(tile_for({227, 72, 32, 32, 128, Mask::causal()}), std::pair(128, 128));
}

TEST_P(TileChoices, Fp8HeadsOf256TakeWiderBlocksOnlyInLongSequences) {
  EXPECT_EQ(tile_for({40, 512, 8, 1, 256, Mask::causal(), DataType::kE4m3}), std::pair(128, 64));
  EXPECT_EQ(tile_for({4, 4096, 8, 8, 256, Mask::causal(), DataType::kE4m3}), std::pair(128, 96));
}

TEST_P(TileChoices, ShortBundledSequencesTakeFourGroups) {
  EXPECT_EQ(tile_for({150, 157, 28, 4, 64, Mask::causal()}), std::pair(256, 64));
}

TEST_P(TileChoices, AWindowTakesTilesWhoseGroupsPassOverItsEdges) {
  EXPECT_EQ(tile_for({8, 2048, 32, 32, 64, {.left = 127, .right = 0}}), std::pair(256, 64));
  EXPECT_EQ(tile_for({3, 2931, 12, 12, 128, {.left = 1023, .right = 0}}), std::pair(192, 64));
}

TEST_P(TileChoices, LongSequencesTakeThreeGroups) {
  EXPECT_EQ(tile_for({1, 16384, 32, 32, 64}), std::pair(192, 128));
  EXPECT_EQ(tile_for({1, 16384, 16, 16, 128, Mask::causal()}), std::pair(192, 64));
}

}  // namespace
}  // namespace kiln::test
