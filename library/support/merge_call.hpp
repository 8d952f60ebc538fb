// One call of merge_attention_states(): as plain data, and made real in the manner of
// AttentionCall.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/merge.hpp"
#include "support/attention_case.hpp"
#include "support/tensor_set.hpp"

namespace kiln::test {

struct MergeCase {
  static constexpr const char* kOperation = "merge";

  DataType dtype = DataType::kFp32;
  std::optional<DataType> out_dtype{};
  Mode mode = Mode::kBatch;
  int batch = 1;
  int num_heads = 1;
  int head_dim = 64;
  Side queries{};
  int num_parts = 2;
  Input parts{};  // Each part's batch entries follow those of the one before.
  Values part_lse{};
  int empty_one_in = 0;  // So many parts of a row are empty, and hold NaN. 0 for none.
  Layout o{};
  bool lse = false;
  std::uint64_t seed = 0;

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("out_dtype", out_dtype);
    visit("mode", mode);
    visit("batch", batch);
    visit("num_heads", num_heads);
    visit("head_dim", head_dim);
    visit_nested("queries", queries, visit);
    visit("num_parts", num_parts);
    visit_nested("parts", parts, visit);
    visit_nested("part_lse", part_lse, visit);
    visit("empty_one_in", empty_one_in);
    visit_nested("o", o, visit);
    visit("lse", lse);
    visit("seed", seed);
  }
};

std::string flaw_of(const MergeCase& c);

class MergeCall : public TensorSet {
 public:
  // For the current target. Throws std::invalid_argument if the case has a flaw.
  explicit MergeCall(const MergeCase& c);

  MergeArgs args(Memory memory = Memory::kDevice) const;

  // The family's one instance, if it is built.
  static std::vector<const MergeInstance*> servers();

  reference::Verdict run(const MergeInstance* instance = nullptr);

 private:
  int entries() const { return case_.mode == Mode::kGroup ? 1 : case_.batch; }
  void add_parts();

  MergeCase case_;
  SequenceTable queries_;
};

}  // namespace kiln::test
