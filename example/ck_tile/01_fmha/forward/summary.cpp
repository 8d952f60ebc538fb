#include "forward/summary.hpp"

#include <cstddef>
#include <ostream>
#include <sstream>

namespace kiln::example {

namespace {

std::string text_of(const auto& value) { return (std::ostringstream() << value).str(); }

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

void print_cache(std::ostream& out, const CacheOptions& cache) {
  if (cache.rotary_dim > 0) {
    out << ", rotary_dim:" << cache.rotary_dim << (cache.interleaved ? "(inter)" : "(half)");
  }
  if (cache.num_splits > 1) out << ", num_splits:" << cache.num_splits;
  if (cache.page_size > 0) out << ", page_block_size:" << cache.page_size;
  if (cache.slots) out << ", cache_batch_idx:1";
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

}  // namespace

std::string describe(const ForwardOptions& options) {
  const AttentionShape& shape = options.shape;
  std::ostringstream out;
  out << '[' << options.data_type << '|' << mode_name(shape) << '|' << layout_name(shape)
      << "] b:" << shape.batch << ", h:" << shape.num_heads_q << '/' << shape.num_heads_kv
      << ", s:" << first_length(shape, shape.queries) << '/' << first_length(shape, shape.keys);
  if (const int padding = first_key_padding(shape); padding >= 0) out << '(' << padding << ')';
  out << ", d:" << shape.head_dim_qk << '/' << shape.head_dim_v << ", scale_s:" << options.scale
      << ", bias:" << options.bias << ", p_drop:" << options.dropout.probability
      << ", lse:" << options.lse << ", qscale:" << options.qscale << ", mask:" << options.mask
      << ", v:" << (options.row_major_v ? 'r' : 'c');
  print_cache(out, options.cache);
  print_padding(out, shape);
  return out.str();
}

std::vector<JsonField> json_fields(const ForwardOptions& options) {
  const AttentionShape& shape = options.shape;
  return {{"name", "fmha_fwd"},
          {"prec", options.data_type},
          {"mode", mode_name(shape)},
          {"io_layout", layout_name(shape)},
          {"batch", shape.batch},
          {"nhead", shape.num_heads_q},
          {"nhead_k", shape.num_heads_kv},
          {"seqlen_q", first_length(shape, shape.queries)},
          {"seqlen_k", first_length(shape, shape.keys)},
          {"seqlen_kpads", first_key_padding(shape)},
          {"hdim_q", shape.head_dim_qk},
          {"hdim_v", shape.head_dim_v},
          {"scale_s", options.scale},
          {"p_drop", options.dropout.probability},
          {"lse", options.lse ? 1 : 0},
          {"qscale", text_of(options.qscale)},
          {"bias", text_of(options.bias)},
          {"mask", text_of(options.mask)},
          {"vlayout", options.row_major_v ? "r" : "c"}};
}

Work work_of(const ForwardOptions& options) {
  const AttentionShape& shape = options.shape;
  const double channels = static_cast<double>(shape.head_dim_qk) + shape.head_dim_v;
  Work work;
  for (int b = 0; b < shape.batch; ++b) {
    if (options.is_skipped(b)) continue;
    const int queries = shape.queries.lengths[b];
    const int keys = shape.keys.lengths[b];
    const std::size_t pairs = mask_info::decode(options.mask_text, queries, keys).get_unmaskarea();
    const double query_rows = static_cast<double>(queries) * shape.num_heads_q;
    const double key_rows = static_cast<double>(keys) * shape.num_heads_kv;
    const double inputs = query_rows * shape.head_dim_qk + key_rows * channels;
    work.flops += 2 * static_cast<double>(pairs) * channels * shape.num_heads_q;
    work.bytes += inputs * bytes_of(options.types.input) +
                  query_rows * shape.head_dim_v * bytes_of(options.types.output);
  }
  return work;
}

}  // namespace kiln::example
