// quantize(), against its rule to the last bit.
#include "exact_arrays.hpp"
#include "kiln/gemm.hpp"
#include "support/on_target.hpp"

namespace kiln::test {
namespace {

struct QuantizeCase {
  int m = 3;
  int k = 256;
  DataType source = DataType::kBf16;
  DataType values = DataType::kE4m3;
  Scaling scaling = Scaling::kPerRow;
  std::int64_t gap = 0;  // Between rows.
  int shift = 0;
  bool transposed_scales = false;
  std::uint64_t seed = 0;
};

class QuantizeCall {
 public:
  explicit QuantizeCall(const QuantizeCase& c)
      : c_(c),
        blocks_(c.scaling == Scaling::kPerBlock ? (c.k + 127) / 128 : 1),
        row_stride_(c.transposed_scales ? 1 : blocks_),
        block_stride_(c.transposed_scales ? c.m + 1 : 1),
        source_(bytes_of(c.source), {{c.m, c.k + c.gap}, {c.k}}, Role::kInput, c.shift),
        values_(1, {{c.m, c.k + c.gap}, {c.k}}, Role::kOutput, c.shift),
        scales_(4, {{c.m, row_stride_}, {blocks_, block_stride_}}, Role::kOutput) {
    Random random(c.seed);
    for (int row = 0; row < c.m; ++row) {
      for (int block = 0; block < blocks_; ++block) draw_segment(row, block, random);
    }
    source_.upload();
  }

  QuantizeArgs args() const {
    float* scales = c_.scaling == Scaling::kNone ? nullptr : scales_.device<float>();
    return {.m = c_.m,
            .k = c_.k,
            .source = {c_.source, source_.device(), c_.k + c_.gap},
            .values = {c_.values, values_.device(), c_.k + c_.gap},
            .scales = {c_.scaling, scales, row_stride_, block_stride_}};
  }

  void expect_right() const {
    SCOPED_TRACE(testing::Message() << c_.m << " x " << c_.k << " of " << name_of(c_.source)
                                    << " to " << name_of(c_.values) << ", seed " << c_.seed);
    ASSERT_EQ(quantize(args()).message(), "");
    EXPECT_TRUE(scales_.is_as_expected());
    EXPECT_TRUE(values_.is_as_expected());
  }

 private:
  void draw_segment(int row, int block, Random& random) {
    const int first = block * 128;
    const int count = c_.scaling == Scaling::kPerBlock ? std::min(c_.k - first, 128) : c_.k;
    const float size = awkward_size(random);
    std::vector<float> values;
    for (int i = first; i < first + count; ++i) {
      reference::encode(c_.source, awkward_value(random, size), source_.host(row, i));
      values.push_back(reference::decode(c_.source, source_.host(row, i)));
    }
    float scale = 1;
    if (c_.scaling != Scaling::kNone) {
      scale = scales_.at<float>(row, block) = expected_scale(values, c_.values);
    }
    for (int i = 0; i < count; ++i) {
      *values_.host(row, first + i) = expected_byte(values[i], scale, c_.values);
    }
  }

  QuantizeCase c_;
  int blocks_;
  int row_stride_;
  int block_stride_;
  ExactArray source_;
  ExactArray values_;
  ExactArray scales_;
};

using Quantizing = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Quantizing);

TEST_P(Quantizing, TakesEveryPairOfTypesAndEveryScaling) {
  std::uint64_t seed = 0;
  for (const DataType source : kWideTypes) {
    for (const DataType values : kByteTypes) {
      for (const Scaling scaling : {Scaling::kNone, Scaling::kPerRow, Scaling::kPerBlock}) {
        QuantizeCall({.source = source, .values = values, .scaling = scaling, .seed = ++seed})
            .expect_right();
      }
    }
  }
}

// Teams of one thread, of a wave, of several waves, and rows that do not fit the registers.
TEST_P(Quantizing, TakesRowsOfAnyLength) {
  for (const int k : {0, 1, 33, 1024, 2056, 4096, 8192, 8200, 16391}) {
    for (const Scaling scaling : {Scaling::kPerRow, Scaling::kPerBlock}) {
      QuantizeCall({.k = k, .scaling = scaling, .seed = static_cast<unsigned>(k)}).expect_right();
    }
  }
}

TEST_P(Quantizing, FollowsAnyStridesAndAlignment) {
  Random random(1);
  for (int round = 0; round < 12; ++round) {
    QuantizeCall({.m = random.between(1, 70),
                  .k = random.pick({8, 100, 128, 264}),
                  .source = kWideTypes[round % 3],
                  .scaling = random.pick({Scaling::kPerRow, Scaling::kPerBlock}),
                  .gap = random.pick({0, 3, 8, -600}),
                  .shift = random.pick({0, 1, 4}),
                  .transposed_scales = random.one_in(2),
                  .seed = random.bits()})
        .expect_right();
  }
}

TEST(Quantize, ReachesRowsOver4GigabytesApart) {
  QuantizeCall({.m = 2, .gap = std::int64_t{1} << 32}).expect_right();
}

TEST(Quantize, DoesNothingWithNoRows) {
  EXPECT_EQ(quantize({.k = 8, .source = {DataType::kFp16}, .values = {DataType::kE5m2}}).message(),
            "");
}

TEST(Quantize, NamesTheArgumentAtFault) {
  using Args = QuantizeArgs;
  const QuantizeCall call({.scaling = Scaling::kPerBlock});
  expect_refusals<Args>(
      call.args(), [](const Args& args) { return quantize(args); },
      {{"m", [](Args& args) { args.m = -1; }},
       {"k", [](Args& args) { args.k = -1; }},
       {"source.dtype", [](Args& args) { args.source.dtype = DataType::kE4m3; }},
       {"values.dtype", [](Args& args) { args.values.dtype = DataType::kFp16; }},
       {"source.data", [](Args& args) { args.source.data = nullptr; }},
       {"source.row_stride", [](Args& args) { args.source.row_stride = INT64_MIN; }},
       {"values.row_stride", [](Args& args) { args.values.row_stride = 255; }},
       {"values.data", [](Args& args) { args.source.data = args.values.data; }},
       {"scales.scaling", [](Args& args) { args.scales.scaling = static_cast<Scaling>(4); }},
       {"scales.data", [](Args& args) { args.scales.scaling = Scaling::kNone; }},
       {"scales.data", [](Args& args) { args.scales.data = nullptr; }},
       {"scales.data", [](Args& args) { args.values.data = args.scales.data; }},
       {"scales.block_stride", [](Args& args) { args.scales.block_stride = 0; }},
       {"scales.row_stride", [](Args& args) { args.scales.row_stride = 1; }}});
}

}  // namespace
}  // namespace kiln::test
