// Matrices for the tests of matrix instructions, and their places in registers (data/layouts.csv).
#pragma once

#include <array>
#include <cstdint>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kiln/numeric/elements.hpp"

namespace kiln::emulator {

class LayoutTable {
 public:
  LayoutTable(const std::string& instruction, const std::string& operand) {
    const std::string key = instruction + "," + operand + ",";
    std::ifstream file(KILN_LAYOUTS_FILE);
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with(key)) continue;
      const std::size_t comma = line.rfind(',');
      row_ = parse(line.substr(key.size(), comma - key.size()));
      column_ = parse(line.substr(comma + 1));
      return;
    }
    throw std::runtime_error(KILN_LAYOUTS_FILE " has no line " + key);
  }

  int rows() const { return 1 << row_.size(); }
  int columns() const { return 1 << column_.size(); }

  std::pair<int, int> operator()(int lane, int element) const {
    return {gather(row_, lane, element), gather(column_, lane, element)};
  }

 private:
  using Bits = std::vector<std::pair<char, int>>;

  static Bits parse(const std::string& text) {
    Bits bits;
    std::istringstream words(text);
    for (std::pair<char, int> bit; words >> bit.first >> bit.second;) bits.push_back(bit);
    return bits;
  }

  static int gather(const Bits& bits, int lane, int element) {
    int value = 0;
    for (int place = 0; const auto& [source, bit] : bits) {
      value |= ((source == 'l' ? lane : element) >> bit & 1) << place++;
    }
    return value;
  }

  Bits row_;
  Bits column_;
};

// Of small whole numbers, so that every sum is exact.
class Matrix {
 public:
  Matrix(int rows, int columns, unsigned seed) : columns_(columns), values_(rows * columns) {
    std::minstd_rand random(seed);
    for (float& value : values_) value = static_cast<float>(random() % 17) - 8;
  }

  int columns() const { return columns_; }
  float operator[](std::pair<int, int> at) const {
    return values_[at.first * columns_ + at.second];
  }

  std::uint16_t bits(DataType type, std::pair<int, int> at) const {
    const float value = (*this)[at];
    switch (type) {
      case DataType::kFp16: return Fp16::from_float(value).bits;
      case DataType::kE4m3: return E4m3::from_float(value).bits;
      case DataType::kE5m2: return E5m2::from_float(value).bits;
      case DataType::kE4m3Fnuz: return E4m3Fnuz::from_float(value).bits;
      case DataType::kE5m2Fnuz: return E5m2Fnuz::from_float(value).bits;
      default: return Bf16::from_float(value).bits;
    }
  }

  // The registers of one lane: `count` elements from column `first_column` on.
  template <std::size_t kWords = 4>
  std::array<std::uint32_t, kWords> fragment(DataType type, const LayoutTable& layout, int lane,
                                             int count, int first_column = 0) const {
    std::array<std::uint32_t, kWords> registers{};
    for (int i = 0; i < count; ++i) {
      const auto [row, column] = layout(lane, i);
      const int bit = i * 8 * bytes_of(type);
      registers[bit / 32] |= std::uint32_t{bits(type, {row, first_column + column})} << (bit % 32);
    }
    return registers;
  }

 private:
  int columns_;
  std::vector<float> values_;
};

inline float product_at(const Matrix& a, const Matrix& b, std::pair<int, int> at) {
  float sum = 0;
  for (int k = 0; k < a.columns(); ++k) sum += a[{at.first, k}] * b[{k, at.second}];
  return sum;
}

}  // namespace kiln::emulator
