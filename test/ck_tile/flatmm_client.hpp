// What a client of the FLATMM calls has: small integers, so that every result is exact, and its own
// shuffle, written from upstream's formulas and not with Kiln's packing.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "flatmm.hpp"
#include "kiln/reference/format.hpp"
#include "programs/problem.hpp"
#include "support/targets.hpp"

namespace kiln::test {

using NoScales = ck_tile::FlatmmScalePointer<-1>;
using RowScales = ck_tile::FlatmmScalePointer<1>;

struct Shuffle {
  int rows = 16;
  int vector_bytes = 16;
  bool interleaved = false;

  int offset(int n, int k, int columns, int element_bytes) const {
    if (interleaved) n = 256 * (n / 256) + 64 * (n % 4) + 16 * (n / 64 % 4) + n / 4 % 16;
    const int v = vector_bytes / element_bytes;
    return (n / rows * (columns / v) + k / v) * rows * v + n % rows * v + k % v;
  }
};

struct ClientShape {
  std::string data_type = "fp8";
  int a_rows = 5;
  int c_rows = a_rows;
  int groups = 1;
  int n = 32;
  int k = 64;
  Shuffle shuffle{};  // On gfx9.
};

struct Client : ClientShape {
  Family family = family_of(current_device().target);
  example::DevicePool pool;
  example::Random random{7};
  std::vector<float> a_values = draw(a_rows * k, {-2, -1, 0, 1, 2});
  std::vector<float> b_values = draw(groups * n * k, {-1, 0, 1});
  std::vector<float> a_factors = draw(a_rows, {0.5, 1, -2});
  std::vector<float> b_factors = draw(groups * n, {0.25, -1, 2});
  DataType c_type = data_type.ends_with("bf16") ? DataType::kBf16 : DataType::kFp16;

  int stride_a = k + 16;
  int stride_c = n + 8;
  const void* a =
      upload(a_values, a_rows* stride_a, [&](int i) { return i / k * stride_a + i % k; });
  const void* b = upload(b_values, groups * n * k, [&](int i) {
    return i / (n * k) * n * k + shuffle_here().offset(i / k % n, i % k, k, bytes_of(input_type()));
  });
  void* c = pool.upload(std::vector<std::uint16_t>(c_rows * stride_c, kUnwritten));
  const float* scale_m = pool.upload(a_factors);
  const float* scale_n = pool.upload(b_factors);

  explicit Client(const ClientShape& shape = {}) : ClientShape(shape) {}

  float sum(int row, int group, int column, bool scaled = true) const {
    const int channel = group * n + column;
    float total = 0;
    for (int i = 0; i < k; ++i) total += a_values[row * k + i] * b_values[channel * k + i];
    return scaled ? total * a_factors[row] * b_factors[channel] : total;
  }

  // `expected(row, column)` is NaN where C must be untouched, as its padding must. Gives the first
  // wrong element.
  template <class Expected>
  std::string fault(const Expected& expected, int columns = 0) const {
    std::vector<std::uint16_t> codes(c_rows * stride_c);
    reference::throw_if_error(runtime::copy(codes.data(), c, codes.size() * 2));
    for (int i = 0; i < std::ssize(codes); ++i) {
      const int row = i / stride_c;
      const int column = i % stride_c;
      const float right = column < (columns > 0 ? columns : n) ? expected(row, column) : NAN;
      std::uint16_t rounded = kUnwritten;
      if (!std::isnan(right)) reference::encode(c_type, right, &rounded);
      const float actual = reference::decode(c_type, &codes[i]);
      if (codes[i] == rounded || actual == right) continue;
      return (testing::Message() << "C[" << row << ", " << column << "] is " << actual << ", not "
                                 << right)
          .GetString();
    }
    return "";
  }

  template <class Scales = RowScales>
  ck_tile::ScaleFlatmmHostArgs<Scales, Scales> dense_args() const {
    return {a, b, {}, c, 1, a_rows, n, k, stride_a, k, {}, stride_c, scale_m, scale_n};
  }

  ck_tile::MaskedGroupedFlatmmHostArgs<RowScales, RowScales> masked_args(
      const std::vector<int>& counts) {
    return {pool.upload(counts),
            groups,
            a_rows / groups,
            n,
            k,
            a,
            stride_a,
            b,
            k,
            {},
            {},
            c,
            stride_c,
            1,
            scale_m,
            scale_n};
  }

  ck_tile::ContiguousGroupedFlatmmHostArgs<RowScales, RowScales> contiguous_args(
      const std::vector<int>& row_groups) {
    return {
        pool.upload(row_groups), a_rows, n, k, a, stride_a, b, k, {}, {}, c, stride_c, 1, scale_m,
        {scale_n, groups * n}};
  }

 private:
  static constexpr std::uint16_t kUnwritten = 0xffff;

  std::vector<float> draw(int count, const std::vector<float>& choices) {
    std::vector<float> values(count);
    for (float& value : values) value = choices[random() % choices.size()];
    return values;
  }

  DataType input_type() const {
    if (data_type == "fp16" || data_type == "bf16") return c_type;
    const bool fnuz = family == Family::kGfx9 && !upstream::kAlwaysOcp;
    if (data_type.starts_with("fp8")) return fnuz ? DataType::kE4m3Fnuz : DataType::kE4m3;
    return fnuz ? DataType::kE5m2Fnuz : DataType::kE5m2;
  }

  Shuffle shuffle_here() const {
    if (family == Family::kGfx12) return {.vector_bytes = bytes_of(input_type()) == 1 ? 8 : 16};
    return family == Family::kGfx1250 ? Shuffle{} : shuffle;
  }

  template <class Place>
  const void* upload(const std::vector<float>& values, int size, const Place& place) {
    const DataType type = input_type();
    std::vector<std::uint8_t> bytes(size * bytes_of(type), example::poison_of(type));
    for (int i = 0; i < std::ssize(values); ++i) {
      reference::encode(type, values[i], &bytes[place(i) * bytes_of(type)]);
    }
    return pool.upload(bytes);
  }
};

// Three tokens with two slots each, sorted into blocks of 16 for experts 0 and 2 of three.
struct ClientRoutes {
  static constexpr int kTokens = 3;
  static constexpr int kTopK = 2;
  static constexpr int kExpert[] = {2, 0, 0, 2, 2, 0};  // Of each token and slot.
  static constexpr float kWeight[] = {0.5, 1, 2, 0.25, 1, 0.5};

  static ClientShape shape(const std::string& data_type, bool down) {
    return {data_type, kTokens * (down ? kTopK : 1), kTokens * (down ? 1 : kTopK), 3};
  }

  template <class ScaleM, class ScaleN>
  static auto args(Client& x, const std::vector<float>& bias, ScaleM scale_m, ScaleN scale_n) {
    std::vector<int> rows(48, kTokens | kTopK << 24);
    std::vector<float> weights(48);
    for (int route = 0; route < kTokens * kTopK; ++route) {
      const int row = kExpert[route] * 8 + route / kTopK;
      rows[row] = route / kTopK | route % kTopK << 24;
      weights[row] = kWeight[route];
    }
    return ck_tile::MoeFlatmmHostArgs<ScaleM, ScaleN, RowScales>(
        x.pool.upload(rows), x.pool.upload(weights), x.pool.upload(std::vector{0, 2, 1}),
        x.pool.upload(std::vector{32}), x.a, x.b, x.c, kTokens, 3, kTopK, 1, 48, x.n, x.k,
        x.stride_a, x.k, x.stride_c, scale_m, scale_n, x.pool.upload(bias));
  }

  static auto args(Client& x, const std::vector<float>& bias) {
    return args<RowScales, RowScales>(x, bias, x.scale_m, x.scale_n);
  }
};

}  // namespace kiln::test
