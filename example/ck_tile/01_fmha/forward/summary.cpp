#include "forward/summary.hpp"

#include <cstddef>
#include <ostream>
#include <sstream>

#include "common/shape_summary.hpp"

namespace kiln::example {

namespace {

void print_cache(std::ostream& out, const CacheOptions& cache) {
  if (cache.rotary_dim > 0) {
    out << ", rotary_dim:" << cache.rotary_dim << (cache.interleaved ? "(inter)" : "(half)");
  }
  if (cache.num_splits > 1) out << ", num_splits:" << cache.num_splits;
  if (cache.page_size > 0) out << ", page_block_size:" << cache.page_size;
  if (cache.slots) out << ", cache_batch_idx:1";
}

}  // namespace

std::string describe(const ForwardOptions& options) {
  const AttentionShape& shape = options.shape;
  std::ostringstream out;
  print_shape(out, options.data_type, shape);
  out << ", scale_s:" << options.scale << ", bias:" << options.bias
      << ", p_drop:" << options.dropout.probability << ", lse:" << options.lse
      << ", qscale:" << options.qscale << ", mask:" << options.mask
      << ", v:" << (options.row_major_v ? 'r' : 'c');
  print_cache(out, options.cache);
  print_padding(out, shape);
  return out.str();
}

std::vector<JsonField> json_fields(const ForwardOptions& options) {
  std::vector<JsonField> fields = shape_fields("fmha_fwd", options.data_type, options.shape);
  fields.insert(fields.end(), {{"scale_s", options.scale},
                               {"p_drop", options.dropout.probability},
                               {"lse", options.lse ? 1 : 0},
                               {"qscale", text_of(options.qscale)},
                               {"bias", text_of(options.bias)},
                               {"mask", text_of(options.mask)},
                               {"vlayout", options.row_major_v ? "r" : "c"}});
  return fields;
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
