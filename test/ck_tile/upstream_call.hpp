// An AttentionCall as a client of fmha_fwd() writes it.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "fmha_fwd.hpp"
#include "support/attention_call.hpp"
#include "support/on_target.hpp"
#include "support/targets.hpp"

namespace kiln::test {

// Both structs are filled by position, as flash-attention fills them.
struct UpstreamCall {
  // The mask's text must mean the case's mask, from which the expected answer comes.
  explicit UpstreamCall(const AttentionCase& c, const std::string& mask_text = "0") : native(c) {
    const AttentionArgs& a = native.args();
    const mask_info mask = mask_info::decode(mask_text, a.queries.max_length, a.keys.max_length);
    const auto index = [](std::int64_t stride) { return static_cast<ck_tile::index_t>(stride); };
    const std::pair<std::uint64_t*, std::uint64_t*> no_random_state{};
    // clang-format off
    traits = {a.head_dim_qk, a.head_dim_v, std::string(name_of(a.dtype)), c.mode == Mode::kGroup,
              true, false, mask.type, bias_enum::no_bias, c.lse, false, quant_scale_enum::no_scale};
    args = {a.q.data, a.k.data, a.v.data, nullptr, nullptr, nullptr, nullptr,
            nullptr, a.lse.data, a.o.data,
            a.queries.starts, a.keys.starts, a.queries.lengths, a.keys.lengths,
            a.queries.cumulative_lengths, a.keys.cumulative_lengths,
            a.queries.max_length, a.keys.max_length, a.batch, a.queries.max_length,
            a.head_dim_qk, a.head_dim_v, a.num_heads_q, a.num_heads_kv,
            c.scale.value_or(1 / std::sqrt(static_cast<float>(a.head_dim_qk))), 0.F,
            index(a.q.row_stride), index(a.k.row_stride), index(a.v.row_stride), 0, 0,
            index(a.o.row_stride),
            index(a.q.head_stride), index(a.k.head_stride), index(a.v.head_stride), 0, 0,
            index(a.lse.head_stride), index(a.o.head_stride),
            index(a.q.batch_stride), index(a.k.batch_stride), index(a.v.batch_stride), 0, 0,
            index(a.lse.batch_stride), index(a.o.batch_stride),
            mask.left, mask.right, static_cast<ck_tile::index_t>(mask.type), 0,
            0.F, false, no_random_state};
    // clang-format on
  }

  // Runs the call untimed, waits for its stream, and says what went wrong, if anything did.
  std::string run_and_check(Stream stream = nullptr) {
    const float result = fmha_fwd(traits, args, {static_cast<ck_tile::stream_t>(stream)});
    if (result != 0) return "returned " + std::to_string(result) + ": " + last_error().message();
    reference::throw_if_error(runtime::synchronize(stream));
    return native.check().failure;
  }

  AttentionCall native;
  fmha_fwd_traits traits;
  fmha_fwd_args args;
};

inline AttentionCase small_case(Mode mode = Mode::kBatch) {
  return {.mode = mode,
          .batch = 2,
          .num_heads_kv = 2,
          .head_ratio = 2,
          .queries = {.lengths = {33}},
          .keys = {.lengths = {70}},
          .lse = true};
}

}  // namespace kiln::test
