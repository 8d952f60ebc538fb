// What a FLATMM client's source relies on: names, and the order of fields and of constructors'
// arguments.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <type_traits>
#include <vector>

#include "flatmm.hpp"

namespace {

using testing::ElementsAre;
using Rows = ck_tile::FlatmmScalePointer<1>;

static_assert(std::is_same_v<ck_tile::FlatmmHostArgs<>, ck_tile::ScaleFlatmmHostArgs<>>);
static_assert(sizeof(Rows) == 16 && sizeof(ck_tile::FlatmmScalePointer<-1>) == 8 &&
              sizeof(ck_tile::FlatmmScalePointer<1, 32>) == 8);
static_assert(sizeof(ck_tile::BaseFlatmmHostArgs<>) == 64);
static_assert(static_cast<int>(ck_tile::MoeFlatmmKind::kFFN_gemm1_gate_up) == 1 &&
              static_cast<int>(ck_tile::MoeFlatmmKind::kFFN_gemm2) == 2);

// A pointer that stands for its number, of any type that it is asked for.
struct Pointer {
  static inline double places[32];
  int number;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(&places[number]);
  }
};

Rows scales(int number) { return static_cast<const float*>(Pointer{number}); }

int number_of(int value) { return value; }
template <class T>
int number_of(T* pointer) {
  return reinterpret_cast<const double*>(pointer) - Pointer::places;
}
int number_of(const Rows& scales) { return number_of(scales.ptr); }

// The fields' values, if they lie in this order.
template <class... Field>
std::vector<int> in_order(const Field&... fields) {
  const std::vector<const void*> addresses{static_cast<const void*>(&fields)...};
  if (!std::ranges::is_sorted(addresses)) return {};
  return {number_of(fields)...};
}

TEST(FlatmmLayout, Dense) {
  const ck_tile::ScaleFlatmmHostArgs<Rows, Rows> x(Pointer{1}, Pointer{2}, {}, Pointer{3}, 4, 5, 6,
                                                   7, 8, 9, {}, 10, scales(11), scales(12));
  EXPECT_THAT(in_order(x.a_ptr, x.b_ptr, x.e_ptr, x.M, x.N, x.K, x.stride_A, x.stride_B, x.stride_E,
                       x.k_batch, x.scale_m, x.scale_n),
              ElementsAre(1, 2, 3, 5, 6, 7, 8, 9, 10, 4, 11, 12));
  EXPECT_THAT(in_order(x.c_ptr, x.stride_C), ElementsAre(3, 10));
}

TEST(FlatmmLayout, List) {
  const ck_tile::GroupedFlatmmHostArgs<Rows, Rows> x(
      1, Pointer{2}, Pointer{3}, Pointer{4}, Pointer{5}, Pointer{6}, Pointer{7}, Pointer{8}, {}, {},
      Pointer{9}, Pointer{10}, 11, Pointer{12}, Pointer{13});
  EXPECT_THAT(in_order(x.group_count, x.M, x.N, x.K, x.a_ptr, x.stride_A, x.b_shuffle_ptr,
                       x.stride_B, x.c_ptr, x.stride_C, x.k_batch, x.scale_m, x.scale_n),
              ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13));
}

TEST(FlatmmLayout, Contiguous) {
  const ck_tile::ContiguousGroupedFlatmmHostArgs<Rows, Rows> x(Pointer{2}, 3, 4, 5, Pointer{6}, 7,
                                                               Pointer{8}, 9, {}, {}, Pointer{10},
                                                               11, 12, scales(13), scales(14));
  EXPECT_THAT(
      in_order(x.group_count, x.M_indices, x.M, x.N, x.K, x.a_ptr, x.stride_A, x.b_shuffle_ptr,
               x.stride_B, x.c_ptr, x.stride_C, x.k_batch, x.scale_m, x.scale_n),
      ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14));
}

TEST(FlatmmLayout, Masked) {
  const ck_tile::MaskedGroupedFlatmmHostArgs<Rows, Rows> x(Pointer{1}, 2, 3, 4, 5, Pointer{6}, 7,
                                                           Pointer{8}, 9, {}, {}, Pointer{10}, 11,
                                                           12, scales(13), scales(14));
  EXPECT_THAT(
      in_order(x.M_indices, x.group_count, x.M, x.N, x.K, x.a_ptr, x.stride_A, x.b_shuffle_ptr,
               x.stride_B, x.c_ptr, x.stride_C, x.k_batch, x.scale_m, x.scale_n),
      ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14));
}

TEST(FlatmmLayout, MoeWithAndWithoutPadding) {
  const auto fields_with = [](auto... padding) {
    const ck_tile::MoeFlatmmHostArgs<Rows, Rows, Rows> x(
        Pointer{1}, Pointer{2}, Pointer{3}, Pointer{4}, Pointer{5}, Pointer{6}, Pointer{7}, 8, 9,
        10, 11, 12, 13, 14, 15, 16, 17, padding..., scales(20), scales(21), scales(22));
    return in_order(x.a_ptr, x.b_ptr, x.c_ptr, x.M, x.N, x.K, x.stride_A, x.stride_B, x.stride_C,
                    x.k_batch, x.scale_m, x.scale_n, x.NumTokens, x.NumExperts, x.TopK,
                    x.p_sorted_token_ids, x.p_sorted_expert_ids, x.p_max_token_id,
                    x.p_sorted_expert_weights, x.n_padded_zeros, x.k_padded_zeros, x.exp_bias);
  };
  EXPECT_EQ(fields_with(), (std::vector{5,  6, 7, 12, 13, 14, 15, 16, 17, 11, 20,
                                        21, 8, 9, 10, 1,  3,  4,  2,  0,  0,  22}));
  EXPECT_EQ(fields_with(18, 19), (std::vector{5,  6, 7, 12, 13, 14, 15, 16, 17, 11, 20,
                                              21, 8, 9, 10, 1,  3,  4,  2,  18, 19, 22}));
}

TEST(FlatmmLayout, ScalePointersStepAndRead) {
  const float values[]{2, 3, 5, 7};
  EXPECT_EQ((Rows(values, 3) + 1)[1], 5);
  EXPECT_EQ((Rows(values, 3) + 1)[2], 0);
  EXPECT_EQ((Rows(values) + 3).length, 1);
  EXPECT_EQ((Rows(values) + 3)[0], 7);
  EXPECT_EQ((ck_tile::FlatmmScalePointer<4>(values, 4) + 4)[9], 7);
  EXPECT_EQ((ck_tile::FlatmmScalePointer<1, 32>(values) + 64).ptr, &values[2]);
  EXPECT_EQ((ck_tile::FlatmmScalePointer<-1>(values) + 2)[1], 1);
}

}  // namespace
