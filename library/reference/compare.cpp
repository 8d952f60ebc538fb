// Holds a kernel's outputs against the reference's.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <sstream>

#include "kiln/reference/attention.hpp"
#include "kiln/reference/bounds.hpp"
#include "problem.hpp"

namespace kiln::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double distance(double actual, double expected) {
  if (actual == expected) return 0;
  const double difference = std::abs(actual - expected);
  return std::isnan(difference) ? kInfinity : difference;
}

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
      check_o(queries, place, bounds);
      if (args_.lse.data != nullptr) check_lse(queries, place, bounds.lse());
      if (args_.dropout.random_bytes.data != nullptr) check_random_bytes(queries, place);
    }
    ++row_;
  }

  Verdict finish() {
    if (wrong_ > 1) verdict_.failure += "; " + std::to_string(wrong_) + " values are wrong";
    return verdict_;
  }

 private:
  void check_o(const Extent& queries, const Place& place, const RowBounds& bounds) {
    const std::int64_t first = row_offset(args_.o, queries, place.head, place.query);
    const double* expected = &expected_.o[row_ * args_.head_dim_v];
    const bool empty = expected_.lse[row_] == -kInfinity || expected_.sizes[row_].keys == 0;
    for (int c = 0; c < args_.head_dim_v; ++c) {
      const double actual =
          value_at(args_.out_dtype.value_or(args_.dtype), args_.o.data, first + c);
      const double error = distance(actual, expected[c]);
      const double bound = empty ? 0 : bounds.o(c);
      verdict_.o_error = std::max(verdict_.o_error, error);
      if (error > 0) verdict_.o_ratio = std::max(verdict_.o_ratio, error / bound);
      if (error > bound && wrong_++ == 0) {
        describe("O, channel " + std::to_string(c), place, actual, expected[c], bound);
      }
    }
  }

  void check_lse(const Extent& queries, const Place& place, double bound) {
    const LseView& lse = args_.lse;
    const double actual = lse.data[queries.batch * lse.batch_stride + place.head * lse.head_stride +
                                   queries.first_row + place.query];
    const double error = distance(actual, expected_.lse[row_]);
    verdict_.lse_ratio = std::max(verdict_.lse_ratio, error / bound);
    if (error > bound && wrong_++ == 0) describe("LSE", place, actual, expected_.lse[row_], bound);
  }

  void check_random_bytes(const Extent& queries, const Place& place) {
    const TensorView<std::uint8_t>& tensor = args_.dropout.random_bytes;
    const std::uint8_t* actual = tensor.data + row_offset(tensor, queries, place.head, place.query);
    const RandomBytes bytes = RandomBytes::of(args_, place.sequence, place.head);
    const int keys = extent_of(args_.keys, place.sequence).length;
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
