// The calls that `kiln explain` can be asked about. Their tensors are contiguous and aligned.
#pragma once

#include <optional>

#include "support/attention_case.hpp"
#include "support/gemm_case.hpp"

namespace kiln::program {

// What forward and backward share.
struct AttentionQuestion {
  DataType dtype = DataType::kFp16;
  test::Mode mode = test::Mode::kBatch;
  int batch = 1;
  int num_heads_q = 16;
  std::optional<int> num_heads_kv{};  // As num_heads_q.
  int head_dim_qk = 128;
  std::optional<int> head_dim_v{};  // As head_dim_qk.
  int seqlen_q = 4096;
  std::optional<int> seqlen_k{};  // As seqlen_q.
  bool causal = false;
  int window_left = -1;
  float soft_cap = 0;
  bool bias = false;
  bool alibi = false;
  float dropout = 0;

  bool masked() const { return causal || window_left >= 0; }

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("mode", mode);
    visit("batch", batch);
    visit("num_heads_q", num_heads_q);
    visit("num_heads_kv", num_heads_kv);
    visit("head_dim_qk", head_dim_qk);
    visit("head_dim_v", head_dim_v);
    visit("seqlen_q", seqlen_q);
    visit("seqlen_k", seqlen_k);
    visit("causal", causal);
    visit("window_left", window_left);
    visit("soft_cap", soft_cap);
    visit("bias", bias);
    visit("alibi", alibi);
    visit("dropout", dropout);
  }
};

struct ForwardQuestion {
  AttentionQuestion call{};
  bool lse = false;
  int page_size = 0;
  std::optional<DataType> kv_dtype{};

  void for_each_field(auto&& visit) {
    call.for_each_field(visit);
    visit("lse", lse);
    visit("page_size", page_size);
    visit("kv_dtype", kv_dtype);
  }
};

struct BackwardQuestion {
  AttentionQuestion call{};
  bool deterministic = false;

  void for_each_field(auto&& visit) {
    call.for_each_field(visit);
    visit("deterministic", deterministic);
  }
};

struct OperandTypes {
  DataType a_dtype = DataType::kBf16;
  Scaling a_scaling = Scaling::kNone;
  std::optional<DataType> w_dtype{};  // As a_dtype.
  Scaling w_scaling = Scaling::kNone;
  DataType c_dtype = DataType::kBf16;

  WeightFormat w_format() const { return {w_dtype.value_or(a_dtype), w_scaling}; }

  void for_each_field(auto&& visit) {
    visit("a.dtype", a_dtype);
    visit("a.scaling", a_scaling);
    visit("w.dtype", w_dtype);
    visit("w.scaling", w_scaling);
    visit("c.dtype", c_dtype);
  }
};

struct GemmQuestion {
  int m = 16;
  int n = 4096;
  int k = 4096;
  OperandTypes types{};

  void for_each_field(auto&& visit) {
    visit("m", m);
    visit("n", n);
    visit("k", k);
    types.for_each_field(visit);
  }
};

// A layer. A is its input, W both of its weights, and C its output.
struct ExpertsQuestion {
  int tokens = 16;
  int experts = 8;
  int top_k = 2;
  int hidden = 2048;
  int intermediate = 1024;
  bool gated = true;
  OperandTypes types{};

  void for_each_field(auto&& visit) {
    visit("tokens", tokens);
    visit("experts", experts);
    visit("top_k", top_k);
    visit("hidden", hidden);
    visit("intermediate", intermediate);
    visit("gated", gated);
    types.for_each_field(visit);
  }
};

}  // namespace kiln::program
