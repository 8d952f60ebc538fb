// Kiln's conversions over arrays, for test_conversions.py, which compiles this in each rounding
// mode.
#include <cstddef>
#include <cstdint>

#include "kiln/numeric/output_rounding.hpp"
#include "kiln/tile/store_tile.hpp"
#include "kiln/tile/widen.hpp"

namespace kiln {
namespace {

// All that the functions below ask of a target.
struct Host {
  template <class T>
  static std::uint32_t pack(float low, float high) {
    return pack_pair<T>(low, high);
  }
};

// The values are known to the Python side.
enum class Operation { kWiden = 0, kNarrow = 1, kNarrowDown = 2, kNarrowUp = 3, kOutput = 4 };

template <class T>
std::uint32_t convert(Operation operation, std::uint32_t word, std::uint32_t place) {
  const auto value = bit_cast<float>(word);
  if (operation == Operation::kWiden) {
    return bit_cast<std::uint32_t>(T{static_cast<decltype(T::bits)>(word)}.to_float());
  }
  if (operation == Operation::kNarrow) return T::from_float(value).bits;
  if constexpr (sizeof(T) == 2) {
    return pack_output<Host, T>(0.F, value) >> 16;
  } else {
    if (operation == Operation::kOutput) return round_output<T>(value, place).bits;
    return T::from_float(value, operation == Operation::kNarrowUp ? ~0U : 0U).bits;
  }
}

template <class... T>
void convert_all(DataType type, Operation operation, std::uint32_t* words, std::size_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    ((words[i] = T::kType == type ? convert<T>(operation, words[i], i) : words[i]), ...);
  }
}

}  // namespace

extern "C" void convert_in_place(const char* type, Operation operation, std::uint32_t* words,
                                 std::size_t count) {
  convert_all<Fp16, Bf16, E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(
      parse_data_type(type).value_or(DataType{}), operation, words, count);
}

// `planes` is [count, 3].
extern "C" void split_all(const float* values, Array<float, 3>* planes, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) planes[i] = split_in_three(values[i]);
}

}  // namespace kiln
