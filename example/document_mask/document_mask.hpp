// Documents packed into one sequence, in which a token attends only to its own document.
#pragma once

#include <cstdint>

#include "kiln/attention_variant.hpp"

struct DocumentMask : kiln::VariantBase {
  using Index = std::uint32_t;

  // [batch, token] in device memory: each token's document. Along a sequence they never fall.
  const std::int32_t* documents = nullptr;

  KILN_DEVICE bool LogitsMask(const auto& params, Index batch, Index row, Index key, Index /*head*/,
                              Index /*kv_head*/) const {
    const std::int32_t* of = documents + std::int64_t{batch} * params.seqlen_k;
    return of[row] == of[key];
  }

  KILN_DEVICE kiln::Visibility ClassifyBlock(const auto& params, Index batch,
                                             kiln::ScoreBlock block, Index /*head*/,
                                             Index /*kv_head*/) const {
    const std::int32_t* of = documents + std::int64_t{batch} * params.seqlen_k;
    const std::int32_t top = of[block.first_row], bottom = of[block.last_row];
    const std::int32_t left = of[block.first_key], right = of[block.last_key];
    if (right < top || bottom < left) return kiln::Visibility::kEmpty;
    return top == right && bottom == left ? kiln::Visibility::kFull : kiln::Visibility::kPartial;
  }
};
