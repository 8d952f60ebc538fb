// C[M, N] = A[M, K] · B[N, K]ᵀ, with B shuffled. Pointers address device memory, and strides count
// elements.
#pragma once

#include <array>

#include "ck_tile/core.hpp"
#include "ck_tile/ops/flatmm/scale_pointer.hpp"

namespace ck_tile {

template <index_t kExtraInputs = 0>
struct BaseFlatmmHostArgs {
  const void* a_ptr = nullptr;
  const void* b_ptr = nullptr;
  std::array<const void*, kExtraInputs> ds_ptr{};  // No entry point takes any.
  union {
    void* e_ptr = nullptr;
    void* c_ptr;
  };
  index_t M = 0;
  index_t N = 0;
  index_t K = 0;
  index_t stride_A = 0;
  index_t stride_B = 0;  // Of B before its shuffle, and so not read.
  std::array<index_t, kExtraInputs> stride_Ds{};
  union {
    index_t stride_E = 0;
    index_t stride_C;
  };
  index_t k_batch = 1;  // The parts that each sum is cut into.

  BaseFlatmmHostArgs() = default;
  BaseFlatmmHostArgs(const void* a, const void* b, const std::array<const void*, kExtraInputs>& ds,
                     void* c, index_t parts, index_t m, index_t n, index_t k, index_t a_stride,
                     index_t b_stride, const std::array<index_t, kExtraInputs>& ds_strides,
                     index_t c_stride)
      : a_ptr(a),
        b_ptr(b),
        ds_ptr(ds),
        e_ptr(c),
        M(m),
        N(n),
        K(k),
        stride_A(a_stride),
        stride_B(b_stride),
        stride_Ds(ds_strides),
        stride_E(c_stride),
        k_batch(parts) {}
};

template <class ScaleM = FlatmmScalePointer<-1>, class ScaleN = FlatmmScalePointer<-1>,
          index_t kExtraInputs = 0>
struct ScaleFlatmmHostArgs : BaseFlatmmHostArgs<kExtraInputs> {
  ScaleM scale_m = nullptr;  // Of A's rows.
  ScaleN scale_n = nullptr;  // Of B's.

  ScaleFlatmmHostArgs() = default;
  ScaleFlatmmHostArgs(const void* a, const void* b, const std::array<const void*, kExtraInputs>& ds,
                      void* c, index_t parts, index_t m, index_t n, index_t k, index_t a_stride,
                      index_t b_stride, const std::array<index_t, kExtraInputs>& ds_strides,
                      index_t c_stride, ScaleM a_scales = nullptr, ScaleN b_scales = nullptr)
      : BaseFlatmmHostArgs<kExtraInputs>(a, b, ds, c, parts, m, n, k, a_stride, b_stride,
                                         ds_strides, c_stride),
        scale_m(a_scales),
        scale_n(b_scales) {}
};

template <int kExtraInputs = 0>
using FlatmmHostArgs =
    ScaleFlatmmHostArgs<FlatmmScalePointer<-1>, FlatmmScalePointer<-1>, kExtraInputs>;

}  // namespace ck_tile
