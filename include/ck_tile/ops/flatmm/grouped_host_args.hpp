// Several products in one call. Fields that BaseFlatmmHostArgs has too mean the same.
#pragma once

#include <array>

#include "ck_tile/core.hpp"
#include "ck_tile/ops/flatmm/scale_pointer.hpp"

namespace ck_tile {

// A list: each pointer leads to an array with an entry for each group.
template <class ScaleM = FlatmmScalePointer<-1>, class ScaleN = FlatmmScalePointer<-1>,
          index_t kExtraInputs = 0>
struct GroupedFlatmmHostArgs {
  index_t group_count = 0;
  index_t* M = nullptr;
  index_t* N = nullptr;
  index_t* K = nullptr;
  const void** a_ptr = nullptr;
  index_t* stride_A = nullptr;
  const void** b_shuffle_ptr = nullptr;
  index_t* stride_B = nullptr;
  std::array<const void*, kExtraInputs> ds_ptr{};
  std::array<index_t, kExtraInputs> stride_Ds{};
  union {
    void** e_ptr = nullptr;
    void** c_ptr;
  };
  index_t* stride_C = nullptr;
  index_t k_batch = 1;
  ScaleM* scale_m = nullptr;
  ScaleN* scale_n = nullptr;

  GroupedFlatmmHostArgs() = default;
  GroupedFlatmmHostArgs(index_t groups, index_t* m, index_t* n, index_t* k, const void** a,
                        index_t* a_strides, const void** b, index_t* b_strides,
                        const std::array<const void*, kExtraInputs>& ds,
                        const std::array<index_t, kExtraInputs>& ds_strides, void** c,
                        index_t* c_strides, index_t parts, ScaleM* a_scales = nullptr,
                        ScaleN* b_scales = nullptr)
      : group_count(groups),
        M(m),
        N(n),
        K(k),
        a_ptr(a),
        stride_A(a_strides),
        b_shuffle_ptr(b),
        stride_B(b_strides),
        ds_ptr(ds),
        stride_Ds(ds_strides),
        e_ptr(c),
        stride_C(c_strides),
        k_batch(parts),
        scale_m(a_scales),
        scale_n(b_scales) {}
};

// One A[M, K] and one C[M, N], whose rows choose among B[groups, N, K].
template <class ScaleM = FlatmmScalePointer<-1>, class ScaleN = FlatmmScalePointer<-1>,
          index_t kExtraInputs = 0>
struct ContiguousGroupedFlatmmHostArgs {
  index_t group_count = 1;       // No constructor takes it, so the traits give the count.
  index_t* M_indices = nullptr;  // [M]: each row's group, or −1 for padding.
  index_t M = 0;
  index_t N = 0;
  index_t K = 0;
  const void* a_ptr = nullptr;
  index_t stride_A = 0;
  const void* b_shuffle_ptr = nullptr;
  index_t stride_B = 0;
  std::array<const void*, kExtraInputs> ds_ptr{};
  std::array<index_t, kExtraInputs> stride_Ds{};
  union {
    void* e_ptr = nullptr;
    void* c_ptr;
  };
  index_t stride_C = 0;
  index_t k_batch = 1;
  ScaleM scale_m = nullptr;  // [M]
  ScaleN scale_n = nullptr;  // [groups, N]

  ContiguousGroupedFlatmmHostArgs() = default;
  ContiguousGroupedFlatmmHostArgs(index_t* row_groups, index_t m, index_t n, index_t k,
                                  const void* a, index_t a_stride, const void* b, index_t b_stride,
                                  const std::array<const void*, kExtraInputs>& ds,
                                  const std::array<index_t, kExtraInputs>& ds_strides, void* c,
                                  index_t c_stride, index_t parts, ScaleM a_scales = nullptr,
                                  ScaleN b_scales = nullptr)
      : M_indices(row_groups),
        M(m),
        N(n),
        K(k),
        a_ptr(a),
        stride_A(a_stride),
        b_shuffle_ptr(b),
        stride_B(b_stride),
        ds_ptr(ds),
        stride_Ds(ds_strides),
        e_ptr(c),
        stride_C(c_stride),
        k_batch(parts),
        scale_m(a_scales),
        scale_n(b_scales) {}
};

// A[groups, M, K], B[groups, N, K] and C[groups, M, N], of which only some rows are in use.
template <class ScaleM = FlatmmScalePointer<-1>, class ScaleN = FlatmmScalePointer<-1>,
          index_t kExtraInputs = 0>
struct MaskedGroupedFlatmmHostArgs {
  index_t* M_indices = nullptr;  // [groups]: each group's rows in use.
  index_t group_count = 0;
  index_t M = 0;
  index_t N = 0;
  index_t K = 0;
  const void* a_ptr = nullptr;
  index_t stride_A = 0;
  const void* b_shuffle_ptr = nullptr;
  index_t stride_B = 0;
  std::array<const void*, kExtraInputs> ds_ptr{};
  std::array<index_t, kExtraInputs> stride_Ds{};
  union {
    void* e_ptr = nullptr;
    void* c_ptr;
  };
  index_t stride_C = 0;
  index_t k_batch = 1;
  ScaleM scale_m = nullptr;  // [groups, M]
  ScaleN scale_n = nullptr;  // [groups, N]

  MaskedGroupedFlatmmHostArgs() = default;
  MaskedGroupedFlatmmHostArgs(index_t* used_rows, index_t groups, index_t m, index_t n, index_t k,
                              const void* a, index_t a_stride, const void* b, index_t b_stride,
                              const std::array<const void*, kExtraInputs>& ds,
                              const std::array<index_t, kExtraInputs>& ds_strides, void* c,
                              index_t c_stride, index_t parts, ScaleM a_scales = nullptr,
                              ScaleN b_scales = nullptr)
      : M_indices(used_rows),
        group_count(groups),
        M(m),
        N(n),
        K(k),
        a_ptr(a),
        stride_A(a_stride),
        b_shuffle_ptr(b),
        stride_B(b_stride),
        ds_ptr(ds),
        stride_Ds(ds_strides),
        e_ptr(c),
        stride_C(c_stride),
        k_batch(parts),
        scale_m(a_scales),
        scale_n(b_scales) {}
};

}  // namespace ck_tile
