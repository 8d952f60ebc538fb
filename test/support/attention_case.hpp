// One forward attention call as plain data. It prints to, and parses from, a kiln_sweep command.
//
// A new option is a member, a line in for_each_field, its use in AttentionCall and a draw in
// test/sweep. Its default must be "off": commands leave defaults out, and shrinking aims at them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/attention.hpp"
#include "support/fields.hpp"
#include "support/tensor.hpp"
#include "support/values.hpp"

namespace kiln::test {

enum class Mode { kBatch, kGroup };

inline Names<Mode> names_of(Mode /*tag*/) {
  return {{Mode::kBatch, "batch"}, {Mode::kGroup, "group"}};
}

// How the call learns the lengths: from max_length or the starts alone, or from an array.
enum class LengthForm { kImplied, kLengths, kCumulative };

inline Names<LengthForm> names_of(LengthForm /*tag*/) {
  using enum LengthForm;
  return {{kImplied, "implied"}, {kLengths, "lengths"}, {kCumulative, "cumulative"}};
}

// The queries or the keys.
struct Side {
  std::vector<int> lengths{1};  // Repeated to fill the batch.
  LengthForm form = LengthForm::kImplied;
  int padding = 0;    // Rows after each sequence; in batch mode, after the longest.
  int first_row = 0;  // Group mode: rows before the first sequence.
  int slack = 0;      // Group mode: what max_length overstates, up to kUnknownLength.

  void for_each_field(auto&& visit) {
    visit("lengths", lengths);
    visit("form", form);
    visit("padding", padding);
    visit("first_row", first_row);
    visit("slack", slack);
  }
};

struct Input {
  Layout layout{};
  Values values{};

  void for_each_field(auto&& visit) {
    layout.for_each_field(visit);
    values.for_each_field(visit);
  }
};

struct AttentionCase {
  static constexpr const char* kOperation = "attention";

  DataType dtype = DataType::kFp16;
  Mode mode = Mode::kBatch;
  int batch = 1;
  int num_heads_kv = 1;
  int head_ratio = 1;  // Query heads for each of those.
  int head_dim_qk = 64;
  int head_dim_v = 64;
  Side queries{};
  Side keys{};
  Input q{};
  Input k{};
  Input v{};
  Layout o{};
  bool lse = false;
  Layout lse_layout{};
  std::optional<float> scale{};
  Mask mask{};
  bool workspace = false;  // It starts as garbage.
  Pipeline pipeline = Pipeline::kAuto;
  std::uint64_t seed = 0;  // Of the values, and of the order of the emulator's waves.

  void for_each_field(auto&& visit) {
    visit("dtype", dtype);
    visit("mode", mode);
    visit("batch", batch);
    visit("num_heads_kv", num_heads_kv);
    visit("head_ratio", head_ratio);
    visit("head_dim_qk", head_dim_qk);
    visit("head_dim_v", head_dim_v);
    visit_nested("queries", queries, visit);
    visit_nested("keys", keys, visit);
    visit_nested("q", q, visit);
    visit_nested("k", k, visit);
    visit_nested("v", v, visit);
    visit_nested("o", o, visit);
    visit("lse", lse);
    visit_nested("lse", lse_layout, visit);
    visit("scale", scale);
    visit("mask.left", mask.left);
    visit("mask.right", mask.right);
    visit("mask.alignment", mask.alignment);
    visit("workspace", workspace);
    visit("pipeline", pipeline);
    visit("seed", seed);
  }
};

// Why the case is no valid call, starting with the field's name. Empty if it is one.
std::string flaw_of(const AttentionCase& c);

// The kiln_sweep command that runs the case. With no instance, on every one that can serve it.
template <class Case>
std::string replay_command(const Case& c, Target target, const std::string& instance = "") {
  return "kiln_sweep --target=" + std::string(name_of(target)) +
         (instance.empty() ? "" : " --instance=" + instance) + " " + Case::kOperation +
         print_record(c);
}

}  // namespace kiln::test
