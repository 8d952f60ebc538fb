#include "harness/values.hpp"

#include <cmath>
#include <sstream>

#include "kiln/reference/format.hpp"

namespace kiln::example {

Random read_random(const CommandLine& line) {
  const std::uint64_t seed = line.unsigned64("seed");
  return Random(seed != 0 ? seed : std::random_device()());
}

Init read_init(const CommandLine& line) {
  return line.choice<Init>("init", {{"uf", Init::kUniform},
                                    {"1", Init::kUniform},
                                    {"ui", Init::kUniformIntegers},
                                    {"0", Init::kUniformIntegers},
                                    {"nf", Init::kNormal},
                                    {"ni", Init::kNormalIntegers},
                                    {"tf", Init::kSine},
                                    {"2", Init::kSine},
                                    {"3", Init::kWholeRange}});
}

void Filler::fill(void* element) { reference::encode(type_, next(), element); }

float Filler::next() {
  switch (init_) {
    case Init::kUniform: return std::uniform_real_distribution<float>(0, 1)(random_);
    case Init::kUniformIntegers:
      return static_cast<float>(std::uniform_int_distribution(-3, 3)(random_));
    case Init::kSmallIntegers:
      return static_cast<float>(std::uniform_int_distribution(-2, 2)(random_));
    case Init::kNormal: return normal_(random_);
    case Init::kNormalIntegers: return std::round(normal_(random_));
    case Init::kSine: return static_cast<float>(std::sin(static_cast<double>(count_++)));
    case Init::kWholeRange: break;
  }
  return reference::format_of(type_).largest *
         std::uniform_real_distribution<float>(-1, 1)(random_);
}

bool Tolerance::accepts(double actual, double expected) const {
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= absolute + relative * std::abs(expected);
}

void Mismatches::note_first(double actual, double expected, const std::string& place) {
  std::ostringstream text;
  text << "at " << place << ", is " << actual << " and should be " << expected;
  first_ = text.str();
}

std::string Mismatches::describe() const {
  if (count_ == 0) return "";
  return tensor_ + ": " + std::to_string(count_) + " wrong; the first, " + first_ + "\n";
}

}  // namespace kiln::example
