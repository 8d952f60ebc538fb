// Holds a kernel's outputs against the reference's.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <sstream>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/bounds.hpp"
#include "merged_row.hpp"
#include "problem.hpp"

namespace kiln::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Place {
  int sequence;
  int head;
  int query;
};

class Judge {
 public:
  Judge(const AttentionResult& expected, const AttentionArgs& args, Arithmetic arithmetic)
      : expected_(expected), args_(args), arithmetic_(arithmetic) {}

  void next_row(const Extent& queries, const Place& place) {
    if (queries.length > args_.skip_up_to) {
      const RowBounds bounds(expected_, args_, arithmetic_, row_);
      if (args_.partials.o.data != nullptr) check_partials(queries, place, bounds);
      check_outputs(queries, place, bounds);
      if (args_.dropout.random_bytes.data != nullptr) check_random_bytes(queries, place);
    }
    ++row_;
  }

  Verdict finish() {
    if (wrong_ > 1) verdict_.failure += "; " + std::to_string(wrong_) + " values are wrong";
    return verdict_;
  }

 private:
  void check_outputs(const Extent& queries, const Place& place, const RowBounds& bounds) {
    const std::int64_t first = row_offset(args_.o, queries, place.head, place.query);
    for (int c = 0; c < args_.head_dim_v; ++c) {
      check_o("O", place, c, value_at(out_type(), args_.o.data, first + c), bounds);
    }
    if (args_.lse.data == nullptr) return;
    const double lse = args_.lse.data[lse_offset(args_.lse, queries, place.head, place.query)];
    check_lse("LSE", place, lse, bounds);
  }

  void check_partials(const Extent& queries, const Place& place, const RowBounds& bounds) {
    const auto& [o, lse, o_stride, lse_stride] = args_.partials;
    const MergedRow merged({.dtype = DataType::kFp32,
                            .head_dim = args_.head_dim_v,
                            .num_parts = args_.num_splits,
                            .part_o = {o.data, o.batch_stride, o.head_stride, o.row_stride},
                            .part_lse = lse,
                            .o_part_stride = o_stride,
                            .lse_part_stride = lse_stride},
                           queries, place.head, place.query);
    const double largest = bytes_of(out_type()) == 1 ? format_of(out_type()).largest : kInfinity;
    for (int c = 0; c < args_.head_dim_v; ++c) {
      check_o("The parts' O", place, c, std::clamp(merged.o[c], -largest, largest), bounds);
    }
    check_lse("The parts' LSE", place, merged.lse, bounds);
  }

  void check_o(const char* name, const Place& place, int channel, double actual,
               const RowBounds& bounds) {
    const double expected = expected_.o[row_ * args_.head_dim_v + channel];
    const bool empty = expected_.lse[row_] == -kInfinity || expected_.sizes[row_].keys == 0;
    const double error = distance(actual, expected);
    const double bound = empty ? 0 : bounds.o(channel);
    verdict_.o_error = std::max(verdict_.o_error, error);
    if (error > 0) verdict_.o_ratio = std::max(verdict_.o_ratio, error / bound);
    if (error > bound && wrong_++ == 0) {
      describe(std::string(name) + ", channel " + std::to_string(channel), place, actual, expected,
               bound);
    }
  }

  void check_lse(const char* name, const Place& place, double actual, const RowBounds& bounds) {
    const double error = distance(actual, expected_.lse[row_]);
    const double bound = bounds.lse();
    verdict_.lse_ratio = std::max(verdict_.lse_ratio, error / bound);
    if (error > bound && wrong_++ == 0) describe(name, place, actual, expected_.lse[row_], bound);
  }

  DataType out_type() const { return args_.out_dtype.value_or(args_.dtype); }

  void check_random_bytes(const Extent& queries, const Place& place) {
    const TensorView<std::uint8_t>& tensor = args_.dropout.random_bytes;
    const std::uint8_t* actual = tensor.data + row_offset(tensor, queries, place.head, place.query);
    const RandomBytes bytes = RandomBytes::of(args_, place.sequence, place.head);
    const int keys = keys_of(args_.keys, args_.cache, place.sequence).extent.length;
    for (int key = 0; key < keys; ++key) {
      const int expected = bytes.at(place.query, key);
      if (actual[key] != expected && wrong_++ == 0) {
        describe("The random byte of key " + std::to_string(key), place, actual[key], expected, 0);
      }
    }
  }

  void describe(const std::string& what, const Place& place, double actual, double expected,
                double bound) {
    std::ostringstream text;
    text.precision(8);
    text << what << " of sequence " << place.sequence << ", head " << place.head << ", query "
         << place.query << " is " << actual << ", not " << expected << " ± " << bound;
    verdict_.failure = text.str();
  }

  const AttentionResult& expected_;
  const AttentionArgs& args_;
  Arithmetic arithmetic_;
  std::size_t row_ = 0;
  std::int64_t wrong_ = 0;
  Verdict verdict_;
};

}  // namespace

Verdict compare(const AttentionResult& expected, const AttentionArgs& args, Arithmetic arithmetic) {
  Judge judge(expected, args, arithmetic);
  for (int sequence = 0; sequence < args.batch; ++sequence) {
    const Extent extent = extent_of(args.queries, sequence);
    for (int head = 0; head < args.num_heads_q; ++head) {
      for (int query = 0; query < extent.length; ++query) {
        judge.next_row(extent, {sequence, head, query});
      }
    }
  }
  return judge.finish();
}

}  // namespace kiln::reference
