#include "backward/summary.hpp"

#include <sstream>

#include "common/shape_summary.hpp"

namespace kiln::example {

std::string describe(const BackwardOptions& options) {
  const ForwardOptions& forward = options.forward;
  std::ostringstream out;
  print_shape(out, forward.data_type, forward.shape);
  out << ", scale:" << forward.scale << ", bias:" << forward.bias << ", dbias:" << options.dbias
      << ", p_drop:" << forward.dropout.probability
      << ", s_randval:" << forward.stores_random_bytes()
      << ", deterministic:" << options.deterministic << ", mask:" << forward.mask;
  print_padding(out, forward.shape);
  return out.str();
}

std::vector<JsonField> json_fields(const BackwardOptions& options) {
  const ForwardOptions& forward = options.forward;
  std::vector<JsonField> fields = shape_fields("fmha_bwd", forward.data_type, forward.shape);
  fields.insert(fields.end(), {{"scale", forward.scale},
                               {"bias", text_of(forward.bias)},
                               {"dbias", options.dbias ? 1 : 0},
                               {"p_drop", forward.dropout.probability},
                               {"s_randval", forward.stores_random_bytes() ? 1 : 0},
                               {"deterministic", options.deterministic ? 1 : 0},
                               {"mask", text_of(forward.mask)}});
  return fields;
}

Work work_of(const BackwardOptions& options) {
  const AttentionShape& shape = options.forward.shape;
  const double heads = shape.num_heads_q;
  const double channels = static_cast<double>(shape.head_dim_qk) + shape.head_dim_v;
  Work work;
  for (int b = 0; b < shape.batch; ++b) {
    const double queries = shape.queries.lengths[b];
    const double keys = shape.keys.lengths[b];
    // Q, dQ, O and dO; K and V; dK and dV.
    const double rows = 2 * queries * heads + keys * (shape.num_heads_kv + heads);
    work.flops += heads * queries * keys * (6.0 * shape.head_dim_qk + 4.0 * shape.head_dim_v);
    work.bytes +=
        rows * channels * bytes_of(options.forward.types.input) + queries * heads * sizeof(float);
  }
  return work;
}

}  // namespace kiln::example
