// One row of several attention states, joined.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kiln/merge.hpp"
#include "problem.hpp"

namespace kiln::reference {

struct MergedRow {
  std::vector<double> o;
  std::vector<double> sizes;  // What O would be if the parts held their magnitudes.
  double lse = -std::numeric_limits<double>::infinity();

  MergedRow(const MergeArgs& args, const Extent& queries, int head, int row)
      : o(args.head_dim), sizes(args.head_dim) {
    const float* first_lse = args.part_lse.data + lse_offset(args.part_lse, queries, head, row);
    const std::int64_t first_o = row_offset(args.part_o, queries, head, row);
    const double empty = lse;
    double largest = empty;
    for (int part = 0; part < args.num_parts; ++part) {
      largest = std::max<double>(largest, first_lse[part * args.lse_part_stride]);
    }
    double sum = 0;
    for (int part = 0; part < args.num_parts; ++part) {
      const double part_lse = first_lse[part * args.lse_part_stride];
      if (part_lse == empty) continue;
      const double weight = std::exp(part_lse - largest);
      sum += weight;
      for (int c = 0; c < args.head_dim; ++c) {
        const double value =
            value_at(args.dtype, args.part_o.data, first_o + part * args.o_part_stride + c);
        o[c] += weight * value;
        sizes[c] += weight * std::abs(value);
      }
    }
    if (sum == 0) return;
    lse = largest + std::log(sum);
    for (double& value : o) value /= sum;
    for (double& size : sizes) size /= sum;
  }
};

}  // namespace kiln::reference
