// merge_attention_states(), against the reference.
#include "kiln/merge.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstring>
#include <functional>
#include <vector>

#include "kiln/reference/device_buffer.hpp"
#include "kiln/reference/format.hpp"
#include "kiln/reference/serving.hpp"
#include "support/guarded_buffer.hpp"
#include "support/random.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

struct MergeCase {
  DataType dtype = DataType::kFp32;
  DataType out_dtype = DataType::kBf16;
  int parts = 3;
  int head_dim = 64;
  bool packed = false;
  float lse_magnitude = 3;
};

// Three sequences of 2, 0 and 1 rows in room for 2 each, with two heads. One part in four is empty
// and holds NaN, and so are all parts of the second row.
class MergeCall {
 public:
  explicit MergeCall(const MergeCase& c)
      : c_(c),
        part_o_(c.parts * kRows * c.head_dim * bytes_of(c.dtype)),
        part_lse_(c.parts * kRows),
        o_(kRows * c.head_dim * bytes_of(c.out_dtype), std::byte{kPoisonByte}),
        lse_(kRows, NAN) {
    Random random(c.parts);
    for (int row = 0; row < c.parts * kRows; ++row) {
      const bool empty = random.one_in(4) || row % kRows == 1;
      part_lse_[row] = empty ? -INFINITY : c.lse_magnitude * random.normal();
      for (int i = row * c.head_dim; i < (row + 1) * c.head_dim; ++i) {
        reference::encode(c.dtype, empty ? NAN : random.normal(), &part_o_[i * bytes_of(c.dtype)]);
      }
    }
  }

  MergeArgs host_args() {
    return args(part_o_.data(), part_lse_.data(), o_.data(), lse_.data(), table_.data());
  }

  void expect_right() {
    const reference::DeviceBuffer part_o(part_o_);
    const reference::DeviceBuffer part_lse(part_lse_);
    const reference::DeviceBuffer o(o_);
    const reference::DeviceBuffer lse(lse_);
    const reference::DeviceBuffer table(table_);
    const Status status = merge_attention_states(
        args(part_o.data(), part_lse.data(), o.data(), lse.data(), table.data()));
    ASSERT_TRUE(status.ok()) << status.message();
    o_ = o.download();
    lse_ = lse.download();

    const auto expected = reference::merge_attention_states(host_args());
    const auto arithmetic = reference::Arithmetic::of(Family::kGfx9, Pipeline::kV2);
    EXPECT_EQ(reference::compare(expected, host_args(), arithmetic).failure, "");
    const std::size_t row_bytes = o_.size() / kRows;
    for (int row = 0; row < kRows; ++row) {
      if (row % kHeadRows / 2 != 1 && row % kHeadRows != kHeadRows - 1) continue;
      EXPECT_TRUE(std::isnan(lse_[row])) << "row " << row << " belongs to no sequence";
      EXPECT_THAT(std::span(o_).subspan(row * row_bytes, row_bytes),
                  testing::Each(std::byte{kPoisonByte}));
    }
  }

 private:
  static constexpr int kHeadRows = 6;
  static constexpr int kRows = 2 * kHeadRows;

  MergeArgs args(const void* part_o, float* part_lse, void* o, float* lse, const int* table) const {
    const int d = c_.head_dim;
    return {.dtype = c_.dtype,
            .batch = 3,
            .num_heads = 2,
            .head_dim = d,
            .queries = {2, c_.packed ? table + 3 : nullptr, table},
            .num_parts = c_.parts,
            .part_o = {part_o, c_.packed ? 999 : 2 * d, kHeadRows * d, d},
            .part_lse = {part_lse, c_.packed ? 999 : 2, kHeadRows},
            .o_part_stride = kRows * d,
            .lse_part_stride = kRows,
            .o = {o, c_.packed ? 999 : 2 * d, kHeadRows * d, d},
            .lse = {lse, c_.packed ? 999 : 2, kHeadRows},
            .out_dtype = c_.out_dtype};
  }

  MergeCase c_;
  std::vector<std::byte> part_o_;
  std::vector<float> part_lse_;
  std::vector<std::byte> o_;
  std::vector<float> lse_;
  std::vector<int> table_{2, 0, 1, 0, 2, 4, 6};  // The lengths, and then the starts.
};

void expect_merged_on_each_target(const MergeCase& c) {
  for (const Target target : targets()) {
    SCOPED_TRACE(name_of(target));
    const ScopedOptions options({.target = target});
    MergeCall(c).expect_right();
  }
}

TEST(Merge, TakesEveryType) {
  for (const DataType dtype : {DataType::kFp16, DataType::kBf16, DataType::kFp32}) {
    for (const DataType out : kDataTypes) {
      SCOPED_TRACE(std::string(name_of(dtype)) + " to " + std::string(name_of(out)));
      expect_merged_on_each_target({.dtype = dtype, .out_dtype = out, .head_dim = 8});
    }
  }
}

TEST(Merge, TakesAnyNumberOfPartsInEitherMode) {
  for (const int parts : {1, 2, 9, 33, 300}) {
    SCOPED_TRACE(parts);
    expect_merged_on_each_target({.parts = parts, .head_dim = 16, .packed = parts % 2 == 1});
  }
}

TEST(Merge, TakesRowsThatAreNotWholeVectors) {
  for (const int head_dim : {1, 7, 130, 512}) {
    SCOPED_TRACE(head_dim);
    expect_merged_on_each_target({.dtype = DataType::kFp16, .head_dim = head_dim});
  }
}

TEST(Merge, SurvivesHugeLse) { expect_merged_on_each_target({.lse_magnitude = 1e37F}); }

TEST(Merge, NamesTheArgumentAtFault) {
  using Edit = std::function<void(MergeArgs&)>;
  const std::vector<std::pair<const char*, Edit>> faults{
      {"dtype", [](MergeArgs& args) { args.dtype = DataType::kE4m3; }},
      {"out_dtype", [](MergeArgs& args) { args.out_dtype = DataType{}; }},
      {"batch", [](MergeArgs& args) { args.batch = -1; }},
      {"num_heads", [](MergeArgs& args) { args.num_heads = 0; }},
      {"head_dim", [](MergeArgs& args) { args.head_dim = kMaxHeadDim + 1; }},
      {"num_parts", [](MergeArgs& args) { args.num_parts = 0; }},
      {"part_o.data", [](MergeArgs& args) { args.part_o.data = nullptr; }},
      {"part_lse.data", [](MergeArgs& args) { args.part_lse.data = nullptr; }},
      {"o.row_stride", [](MergeArgs& args) { args.o.row_stride = 1; }},
      {"lse.head_stride", [](MergeArgs& args) { args.lse.head_stride = 0; }},
      {"lse.data", [](MergeArgs& args) { args.lse.data = args.part_lse.data; }}};
  MergeCall call({});
  for (const auto& [name, edit] : faults) {
    MergeArgs args = call.host_args();
    edit(args);
    EXPECT_THAT(merge_attention_states(args).message(),
                testing::StartsWith(std::string(name) + ": "));
  }
}

}  // namespace
}  // namespace kiln::test
