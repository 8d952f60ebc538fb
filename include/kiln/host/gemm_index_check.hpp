// What KILN_CHECK=1 checks of a grouped product's indices.
#pragma once

#include <cstdint>
#include <string>

#include "kiln/host/index_array.hpp"
#include "kiln/kernel/gemm/params.hpp"

namespace kiln::host {

inline Status check_row_indices(const IndexArray& indices, int m, int groups) {
  for (int row = 0; row < m; ++row) {
    const auto refuse = [&](const std::string& why) {
      return invalid_argument("groups.indices[" + std::to_string(row) + "]",
                              "is " + std::to_string(indices[row]) + ", but " + why);
    };
    const std::int64_t first = indices[row - row % kGroupAlignment];
    if (indices[row] >= groups)
      return refuse("the weight has " + std::to_string(groups) + " groups");
    if (indices[row] >= 0 && indices[row] != first) {
      return refuse("its run of " + std::to_string(kGroupAlignment) + " rows starts with " +
                    std::to_string(first));
    }
  }
  return {};
}

inline Status check_group_indices(const GemmParams& call) {
  const Grouping grouping = call.groups.grouping;
  const int groups = call.weight.groups;
  IndexArray indices;
  KILN_RETURN_IF_ERROR(indices.read("groups.indices", call.groups.indices,
                                    grouping == Grouping::kRowIndices ? call.m : groups));
  if (grouping == Grouping::kRowIndices) return check_row_indices(indices, call.m, groups);
  for (int group = 0; group < groups; ++group) {
    const std::int64_t least = grouping == Grouping::kEnds && group > 0 ? indices[group - 1] : 0;
    KILN_RETURN_IF_ERROR(indices.check(group, least, call.m));
  }
  return {};
}

}  // namespace kiln::host
