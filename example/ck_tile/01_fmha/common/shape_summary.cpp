#include "common/shape_summary.hpp"

#include <cstddef>

namespace kiln::example {

namespace {

std::string mode_name(const AttentionShape& shape) { return shape.group_mode ? "group" : "batch"; }

std::string layout_name(const AttentionShape& shape) {
  const auto name = [](Layout layout) { return layout == Layout::kBhsd ? "bhsd" : "bshd"; };
  std::string text = name(shape.input_layout);
  if (shape.output_layout != shape.input_layout) text.append("-").append(name(shape.output_layout));
  return text;
}

// The first sequence's -s or -s_k.
int first_length(const AttentionShape& shape, const Side& side) {
  return shape.group_mode ? side.lengths.front() : side.capacities.front();
}

// The first sequence's -s_kpad.
int first_key_padding(const AttentionShape& shape) {
  return shape.group_mode && shape.keys.padded ? shape.keys.capacities.front() : -1;
}

void print_list(std::ostream& out, const std::string& label, const std::vector<int>& values) {
  out << ", " << label << ":[";
  for (std::size_t i = 0; i < values.size(); ++i) out << (i > 0 ? "," : "") << values[i];
  out << ']';
}

}  // namespace

void print_shape(std::ostream& out, const std::string& data_type, const AttentionShape& shape) {
  out << '[' << data_type << '|' << mode_name(shape) << '|' << layout_name(shape)
      << "] b:" << shape.batch << ", h:" << shape.num_heads_q << '/' << shape.num_heads_kv
      << ", s:" << first_length(shape, shape.queries) << '/' << first_length(shape, shape.keys);
  if (const int padding = first_key_padding(shape); padding >= 0) out << '(' << padding << ')';
  out << ", d:" << shape.head_dim_qk << '/' << shape.head_dim_v;
}

void print_padding(std::ostream& out, const AttentionShape& shape) {
  const auto print_side = [&](const Side& side, const std::string& letter, const char* effective) {
    if (!side.padded) return;
    print_list(out, shape.group_mode ? letter + "_logical" : effective, side.lengths);
    if (shape.group_mode) print_list(out, letter + "_padded", side.capacities);
  };
  print_side(shape.queries, "q", "q_eff");
  print_side(shape.keys, "k", "kv_eff");
}

std::vector<JsonField> shape_fields(const char* name, const std::string& data_type,
                                    const AttentionShape& shape) {
  return {{"name", name},
          {"prec", data_type},
          {"mode", mode_name(shape)},
          {"io_layout", layout_name(shape)},
          {"batch", shape.batch},
          {"nhead", shape.num_heads_q},
          {"nhead_k", shape.num_heads_kv},
          {"seqlen_q", first_length(shape, shape.queries)},
          {"seqlen_k", first_length(shape, shape.keys)},
          {"seqlen_kpads", first_key_padding(shape)},
          {"hdim_q", shape.head_dim_qk},
          {"hdim_v", shape.head_dim_v}};
}

}  // namespace kiln::example
