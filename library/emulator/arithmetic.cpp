// The emulator's inner loops. The product of two 16-bit values is exact in fp32 unless it leaves
// fp32's range, so CPUs with and without fused multiply-add give the same sums.
#include "arithmetic.hpp"

#include <array>
#include <cstddef>
#include <cstring>

#include "fault.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/numeric/mx.hpp"

#if defined(__x86_64__) && defined(__GLIBC__)
#define KILN_FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define KILN_FOR_EACH_CPU
#endif

namespace kiln::emulator {
namespace {

constexpr int kWidth = 8;
using Vector = float __attribute__((vector_size(kWidth * sizeof(float))));

struct [[gnu::packed, gnu::may_alias]] UnalignedVector {
  Vector value;
};

template <class T>
[[gnu::always_inline]] inline void widen(const void* elements, int count, float* values) {
  for (int i = 0; i < count; ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(elements) + i * sizeof(bits), sizeof(bits));
    values[i] = T{bits}.to_float();
  }
}

KILN_FOR_EACH_CPU void decode_fp16(const void* elements, int count, float* values) {
  widen<Fp16>(elements, count, values);
}

KILN_FOR_EACH_CPU void decode_bf16(const void* elements, int count, float* values) {
  widen<Bf16>(elements, count, values);
}

// Of 8 bits or fewer. Four of them are whole bytes.
template <class T>
void decode_codes(const void* elements, int count, float* values) {
  constexpr int kBits = bits_of(T::kType);
  constexpr int kCodes = 1 << kBits;
  static const std::array<float, kCodes> table = [] {
    std::array<float, kCodes> all{};
    for (int code = 0; code < kCodes; ++code)
      all[code] = T{static_cast<std::uint8_t>(code)}.to_float();
    return all;
  }();
  const auto* bytes = static_cast<const std::uint8_t*>(elements);
  for (int first = 0; first < count; first += 4) {
    std::uint32_t codes = 0;
    for (int byte = 0; byte < kBits / 2; ++byte) codes |= std::uint32_t{*bytes++} << 8 * byte;
    for (int i = 0; i < 4; ++i) values[first + i] = table[(codes >> i * kBits) % kCodes];
  }
}

// A tile of sums that fits the vector registers.
constexpr int kTileVectors = 2;
constexpr int kTileColumns = 4;

[[gnu::always_inline]] inline void multiply_tile(const Product& p, int m, int n) {
  constexpr int kSums = kTileColumns * kTileVectors;
  Vector sums[kSums];
#pragma GCC unroll 8
  for (Vector& sum : sums) sum = Vector{};
  const float* a = p.a + m;
  const float* b = p.b + n * p.b_stride_n;
  for (int k = 0; k < p.k; ++k, a += p.m, b += p.b_stride_k) {
#pragma GCC unroll 8
    for (int i = 0; i < kSums; ++i) {
      sums[i] += reinterpret_cast<const UnalignedVector*>(a)[i % kTileVectors].value *
                 b[i / kTileVectors * p.b_stride_n];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kSums; ++i) {
    float* d = p.d + (n + i / kTileVectors) * p.m + m;
    UnalignedVector& result = reinterpret_cast<UnalignedVector*>(d)[i % kTileVectors];
    if (p.accumulate) sums[i] += result.value;
    result.value = sums[i];
  }
}

KILN_FOR_EACH_CPU void multiply_tiles(const Product& product) {
  const Product p = product;  // A copy that the stores cannot alias.
  for (int n = 0; n < p.n; n += kTileColumns) {
    for (int m = 0; m < p.m; m += kTileVectors * kWidth) multiply_tile(p, m, n);
  }
}

}  // namespace

void decode(DataType type, const void* elements, int count, float* values) {
  switch (type) {
    case DataType::kFp16: return decode_fp16(elements, count, values);
    case DataType::kBf16: return decode_bf16(elements, count, values);
    case DataType::kE4m3: return decode_codes<E4m3>(elements, count, values);
    case DataType::kE5m2: return decode_codes<E5m2>(elements, count, values);
    case DataType::kE4m3Fnuz: return decode_codes<E4m3Fnuz>(elements, count, values);
    case DataType::kE5m2Fnuz: return decode_codes<E5m2Fnuz>(elements, count, values);
    case DataType::kE2m3: return decode_codes<E2m3>(elements, count, values);
    case DataType::kE2m1: return decode_codes<E2m1>(elements, count, values);
    default: break;
  }
  fault("no matrix instruction takes data type ", static_cast<int>(type));
}

void compute(const Product& product) { multiply_tiles(product); }

}  // namespace kiln::emulator
