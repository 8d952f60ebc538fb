// Dropout, on each kind of kernel that has it. Stored bytes are held against the reference's, which
// knows nothing of tiles, masks or targets: so they are the same for all of those.
#include <gtest/gtest.h>

#include "attention/fixtures.hpp"

namespace kiln::test {
namespace {

using Dropouts = PlatformTest;
KILN_RUN_ON(Dropouts, each_kind_with(&ForwardConfig::dropout));

// 0.2 is on the edge between two thresholds. At 0.999 only the byte 0 is kept.
TEST_P(Dropouts, KeepTheScoresThatTheStreamChooses) {
  AttentionCase c = shaped(70, 140);
  for (const float probability : {1e-9F, 0.2F, 0.999F}) {
    c.dropout = {.probability = probability, .seed = 0x0123456789abcdef, .offset = 7};
    expect_right(c);
  }
}

TEST_P(Dropouts, StoreTheSameBytesUnderAnyMask) {
  AttentionCase c = shaped(150, 100);
  c.dropout = {.probability = 0.5F, .seed = 1, .store = true};
  for (const Mask mask : {Mask{}, Mask::causal(), Mask{3, 3, Mask::Alignment::kTopLeft}}) {
    c.mask = mask;
    expect_right(c);
  }
}

// The counter's low word overflows among the heads, and among one head's lanes.
TEST_P(Dropouts, GiveEachSequenceAndHeadItsOwnBytes) {
  for (const Mode mode : {Mode::kBatch, Mode::kGroup}) {
    expect_right({.mode = mode,
                  .batch = 3,
                  .head_ratio = 2,
                  .queries = {.lengths = {17, 0, 35}, .form = LengthForm::kLengths, .padding = 2},
                  .keys = {.lengths = {33, 5, 31}, .form = LengthForm::kLengths},
                  .dropout = {.probability = 0.3F,
                              .offset = (1ULL << 32) - 75,
                              .store = true,
                              .layout = {.order = Order::kBshd, .offset = 1, .row = {.gap = 3}}}});
  }
}

TEST_P(Dropouts, ReadTheSeedOrTheOffsetOnTheDevice) {
  AttentionCase c = shaped(20, 40);
  for (const bool seed : {false, true}) {
    c.dropout = {.probability = 0.4F,
                 .seed = 0xfedcba9876543210,
                 .offset = 0x123456789,
                 .device_seed = seed,
                 .device_offset = !seed};
    expect_right(c);
  }
}

}  // namespace
}  // namespace kiln::test
