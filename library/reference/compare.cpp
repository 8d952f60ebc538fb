// Holds a kernel's outputs against the reference's.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <sstream>

#include "kiln/reference/attention.hpp"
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
  Judge(const AttentionResult& expected, const AttentionArgs& args)
      : expected_(expected), args_(args), values_(values_of(args.dtype)) {}

  void next_row(const Extent& extent, const Place& place) {
    const bool empty = expected_.lse[row_] == -kInfinity;
    check_o(codes_at(args_.o, extent, place.head, place.query), place,
            empty ? 0 : expected_.o_bound);
    if (const LseView& lse = args_.lse; lse.data != nullptr) {
      check_lse(lse.data[extent.batch * lse.batch_stride + place.head * lse.head_stride +
                         extent.first_row + place.query],
                place);
    }
    ++row_;
  }

  Verdict finish() {
    verdict_.o_ratio = verdict_.o_error / expected_.o_bound;
    if (wrong_ > 1) verdict_.failure += "; " + std::to_string(wrong_) + " values are wrong";
    return verdict_;
  }

 private:
  void check_o(const std::uint16_t* codes, const Place& place, double bound) {
    const double* expected = &expected_.o[row_ * args_.head_dim_v];
    for (int c = 0; c < args_.head_dim_v; ++c) {
      const double error = distance(values_[codes[c]], expected[c]);
      verdict_.o_error = std::max(verdict_.o_error, error);
      if (error > bound && wrong_++ == 0) {
        describe("O, channel " + std::to_string(c), place, values_[codes[c]], expected[c], bound);
      }
    }
  }

  void check_lse(double actual, const Place& place) {
    const double error = distance(actual, expected_.lse[row_]);
    const double bound = expected_.lse_bound[row_];
    verdict_.lse_ratio = std::max(verdict_.lse_ratio, error / bound);
    if (error > bound && wrong_++ == 0) describe("LSE", place, actual, expected_.lse[row_], bound);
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
  std::span<const float> values_;
  std::size_t row_ = 0;
  std::int64_t wrong_ = 0;
  Verdict verdict_;
};

}  // namespace

Verdict compare(const AttentionResult& expected, const AttentionArgs& args) {
  Judge judge(expected, args);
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
