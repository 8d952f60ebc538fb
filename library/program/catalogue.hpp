// The instances of all operations, in one list.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/attention_backward_instances.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/kernel/attention/append_params.hpp"
#include "kiln/kernel/attention/merge_params.hpp"

namespace kiln::program {

// One of the kernels that go before and after a product.
struct Helper {
  enum class Job { kPack, kUnpack, kQuantize, kInLayer };

  Job job;
  Family family;
};

struct Entry {
  std::string_view operation;
  const char* name;
  std::variant<const ForwardInstance*, const BackwardInstance*, const AppendInstance*,
               const MergeInstance*, const GemmInstance*, Helper>
      instance;
};

inline constexpr std::string_view kOperations[] = {"attention", "backward", "append",
                                                   "merge",     "gemm",     "helper"};

// Those whose names match any of the shell patterns; with none, all. Throws if a pattern is a flag,
// or matches nothing.
std::vector<Entry> catalogue(std::span<const std::string> patterns = {});

}  // namespace kiln::program
