// Which rows of A and of C a tile's row stands for.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/params.hpp"
#include "kiln/kernel/gemm/row_tiles.hpp"
#include "kiln/kernel/gemm/sorted_row.hpp"

namespace kiln {

struct MappedRow {
  // Row 0 stands in for padding. It can be read, and reaches no other row's sums.
  std::int64_t a = 0;
  std::int64_t c = -1;  // Negative for padding.

  KILN_DEVICE bool is_live() const { return c >= 0; }

  // Any row from 0 up may be asked for.
  KILN_DEVICE static MappedRow of(const GemmParams& call, const RowTile& tile, int row) {
    if (row >= tile.count) return {};
    if (!call.is_routed()) return {tile.first + row, tile.first + row};
    const RoutedRows& routed = call.routed;
    const auto [token, slot] = SortedRow::of(routed.sorted.rows[tile.first + row]);
    if (token >= routed.tokens || slot >= routed.top_k) return {};
    const std::int64_t route = std::int64_t{token} * routed.top_k + slot;
    if (routed.stage != MoeStage::kDown) return {token, route};
    if (routed.only_slot < 0) return {route, route};
    return slot == routed.only_slot ? MappedRow{route, token} : MappedRow{};
  }
};

}  // namespace kiln
