// The values that an example feeds its kernel, and the check of those that come back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <utility>

#include "harness/command_line.hpp"
#include "kiln/types.hpp"

namespace kiln::example {

using Random = std::mt19937_64;

// -seed, where 0 asks for a fresh one.
Random read_random(const CommandLine& line);

// An element that has this in each byte is a NaN.
constexpr std::uint8_t poison_of(DataType type) {
  return type == DataType::kE4m3Fnuz || type == DataType::kE5m2Fnuz ? 0x80 : 0xff;
}

enum class Init {
  kUniform,
  kUniformIntegers,
  kSmallIntegers,
  kNormal,
  kNormalIntegers,
  kSine,
  kWholeRange
};

Init read_init(const CommandLine& line);

// Fills one element after another from a single sequence of values.
class Filler {
 public:
  Filler(Init init, DataType type, Random& random) : init_(init), type_(type), random_(random) {}

  void fill(void* element);

 private:
  float next();

  Init init_;
  DataType type_;
  Random& random_;
  std::normal_distribution<float> normal_;
  std::int64_t count_ = 0;
};

// Upstream's rule: |actual − expected| ≤ absolute + relative·|expected|. NaN fails, and an infinity
// must be matched.
struct Tolerance {
  double relative;
  double absolute;

  bool accepts(double actual, double expected) const;
};

// Counts one tensor's wrong values, and remembers the first.
class Mismatches {
 public:
  Mismatches(std::string tensor, Tolerance tolerance)
      : tensor_(std::move(tensor)), tolerance_(tolerance) {}

  // `place()` describes where the value lies.
  template <class Place>
  void check(double actual, double expected, const Place& place) {
    if (tolerance_.accepts(actual, expected)) return;
    if (count_++ == 0) note_first(actual, expected, place());
  }

  std::string describe() const;  // A line, or nothing if all was right.

 private:
  void note_first(double actual, double expected, const std::string& place);

  std::string tensor_;
  Tolerance tolerance_;
  std::size_t count_ = 0;
  std::string first_;
};

}  // namespace kiln::example
