// One call of append_kv() as plain data, in the manner of AttentionCase.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kv_cache.hpp"
#include "support/attention_case.hpp"

namespace kiln::test {

struct AppendCase {
  static constexpr const char* kOperation = "append";

  DataType dtype = DataType::kFp16;
  int batch = 1;
  int num_heads_kv = 1;
  int head_ratio = 1;
  int head_dim_qk = 64;
  int head_dim_v = 64;
  int query_length = 1;
  int new_length = 1;
  std::vector<int> lengths{0};  // Before the call. Repeated to fill the batch.
  CacheCase cache{};
  int shortfall = 0;  // The rows that the capacity lacks for the longest sequence.
  bool counts_overflows = false;
  int rotary_dim = 0;
  Rotary::Pairs pairs = Rotary::Pairs::kInterleaved;
  bool still_queries = false;  // All have one position.
  bool in_place = false;       // Q lies in rotated_q.
  Input q{};
  Input k_new{};
  Input v_new{};
  Layout rotated_q{};
  Layout k{};
  Layout v{};
  kiln::Layout v_layout = kiln::Layout::kRowMajor;
  bool latent = false;  // V is the first channels of K.
  std::optional<DataType> kv_dtype{};
  Factors k_descale{};
  Factors v_descale{};
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("batch", batch);
    visit("num_heads_kv", num_heads_kv);
    visit("head_ratio", head_ratio);
    visit("head_dim_qk", head_dim_qk);
    visit("head_dim_v", head_dim_v);
    visit("query_length", query_length);
    visit("new_length", new_length);
    visit("lengths", lengths);
    visit_nested("cache", cache, visit);
    visit("shortfall", shortfall);
    visit("counts_overflows", counts_overflows);
    visit("rotary_dim", rotary_dim);
    visit("pairs", pairs);
    visit("still_queries", still_queries);
    visit("in_place", in_place);
    visit_nested("q", q, visit);
    visit_nested("k_new", k_new, visit);
    visit_nested("v_new", v_new, visit);
    visit_nested("rotated_q", rotated_q, visit);
    visit_nested("k", k, visit);
    visit_nested("v", v, visit);
    visit("v_layout", v_layout);
    visit("latent", latent);
    visit("kv_dtype", kv_dtype);
    visit_nested("k_descale", k_descale, visit);
    visit_nested("v_descale", v_descale, visit);
    visit("seed", seed);
  }
};

std::string flaw_of(const AppendCase& c);

}  // namespace kiln::test
