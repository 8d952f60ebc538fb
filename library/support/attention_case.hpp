// One forward attention call as plain data. It prints to, and parses from, a kiln_sweep command.
//
// A new option is a member, a line in for_each_field, its use in AttentionTensors and a draw in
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

  int length(int sequence) const { return lengths[sequence % lengths.size()]; }

  void for_each_field(auto&& visit) {
    visit("lengths", lengths);
    visit("form", form);
    visit("padding", padding);
    visit("first_row", first_row);
    visit("slack", slack);
  }
};

// Where the keys lie. Their Side counts the keys that attention sees, whatever the arrays then
// hold. Pages and slots are shuffled. Every row that holds no key is NaN, and every entry of the
// block table that has none is far out of range.
struct CacheCase {
  int page_size = 0;  // 0 for no block table.
  bool slots = false;
  int spare = 0;                   // Unused pages or slots, and entries between the table's rows.
  std::vector<int> first_keys{0};  // Repeated to fill the batch.
  bool from_row_zero = false;
  int appended = 0;
  bool no_starts = false;      // Paged keys in group mode have only lengths.
  bool unknown_sizes = false;  // The call states neither table_width nor entries.

  int first_key(int sequence) const { return first_keys[sequence % first_keys.size()]; }
  bool has_first_keys() const { return from_row_zero || first_keys != std::vector{0}; }

  void for_each_field(auto&& visit) {
    visit("page_size", page_size);
    visit("slots", slots);
    visit("spare", spare);
    visit("first_keys", first_keys);
    visit("from_row_zero", from_row_zero);
    visit("appended", appended);
    visit("no_starts", no_starts);
    visit("unknown_sizes", unknown_sizes);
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

// The scores that a bias hides: every third row; all but the last row + 1 keys, or the first; half.
enum class Holes { kNone, kRows, kFirstKeys, kLastKeys, kScattered };

inline Names<Holes> names_of(Holes /*tag*/) {
  using enum Holes;
  return {{kNone, "none"},
          {kRows, "rows"},
          {kFirstKeys, "first_keys"},
          {kLastKeys, "last_keys"},
          {kScattered, "scattered"}};
}

struct Bias {
  bool on = false;
  Layout layout{};
  Values values{};
  Holes holes = Holes::kNone;
  bool finite_holes = false;  // They hold the type's lowest value, not −∞.

  void for_each_field(auto&& visit) {
    visit("on", on);
    layout.for_each_field(visit);
    values.for_each_field(visit);
    visit("holes", holes);
    visit("finite_holes", finite_holes);
  }
};

// One factor for all, one for each head, or one for each head of each sequence.
enum class Per { kNone, kTensor, kHead, kSequence };

inline Names<Per> names_of(Per /*tag*/) {
  using enum Per;
  return {{kNone, "none"}, {kTensor, "tensor"}, {kHead, "head"}, {kSequence, "sequence"}};
}

// Descales, slopes or sink logits: floats from half the magnitude to all of it.
struct Factors {
  Per per = Per::kNone;
  float magnitude = 1;

  void for_each_field(auto&& visit) {
    visit("per", per);
    visit("magnitude", magnitude);
  }
};

struct DropoutCase {
  float probability = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  bool device_seed = false;
  bool device_offset = false;
  bool store = false;  // The random bytes, in this layout.
  Layout layout{};

  void for_each_field(auto&& visit) {
    visit("probability", probability);
    visit("seed", seed);
    visit("offset", offset);
    visit("device_seed", device_seed);
    visit("device_offset", device_offset);
    visit("store", store);
    visit_nested("store", layout, visit);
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
  std::optional<DataType> out_dtype{};
  Factors q_descale{};
  Factors k_descale{};
  Factors v_descale{};
  kiln::Layout v_layout = kiln::Layout::kRowMajor;
  SoftCap soft_cap{};
  Bias bias{};
  Factors alibi{};
  Factors sink_logits{};
  DropoutCase dropout{};
  int skip_up_to = 0;
  CacheCase cache{};
  std::optional<DataType> kv_dtype{};
  bool latent = false;  // V is the first channels of K.
  int num_splits = 0;
  bool partials = false;  // The call gets PartialStates: each split's batch entries in this layout.
  Layout partials_layout{};
  bool batch_invariant = false;
  bool workspace = false;  // It starts as garbage.
  Pipeline pipeline = Pipeline::kAuto;
  std::uint64_t seed = 0;  // Of the values, and of the order of the emulator's waves.

  int num_heads_q() const { return num_heads_kv * head_ratio; }
  DataType cache_type() const { return kv_dtype.value_or(dtype); }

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
    visit("mask.sink_tokens", mask.sink_tokens);
    visit("out_dtype", out_dtype);
    visit_nested("q_descale", q_descale, visit);
    visit_nested("k_descale", k_descale, visit);
    visit_nested("v_descale", v_descale, visit);
    visit("v_layout", v_layout);
    visit("soft_cap.cap", soft_cap.cap);
    visit("soft_cap.kind", soft_cap.kind);
    visit_nested("bias", bias, visit);
    visit_nested("alibi", alibi, visit);
    visit_nested("sink_logits", sink_logits, visit);
    visit_nested("dropout", dropout, visit);
    visit("skip_up_to", skip_up_to);
    visit_nested("cache", cache, visit);
    visit("kv_dtype", kv_dtype);
    visit("latent", latent);
    visit("num_splits", num_splits);
    visit("partials", partials);
    visit_nested("partials", partials_layout, visit);
    visit("batch_invariant", batch_invariant);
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
  std::string program = "kiln_sweep";
  if constexpr (requires { Case::kProgram; }) program = Case::kProgram;
  return program + " --target=" + std::string(name_of(target)) +
         (instance.empty() ? "" : " --instance=" + instance) + " " + Case::kOperation +
         print_record(c);
}

}  // namespace kiln::test
