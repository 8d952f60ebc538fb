#include "forward/tensors.hpp"

#include <span>

namespace kiln::example {

ForwardTensors make_tensors(const ForwardOptions& options, Random& random) {
  const AttentionShape& shape = options.shape;
  const bool group = shape.group_mode;
  ForwardTensors tensors{
      .type = parse_data_type(options.data_type).value_or(DataType{}),
      .q = {group, shape.queries, shape.num_heads_q, shape.head_dim_qk, shape.input_layout},
      .k = {group, shape.keys, shape.num_heads_kv, shape.head_dim_qk, shape.input_layout},
      .v = {group, shape.keys, shape.num_heads_kv, shape.head_dim_v, shape.input_layout},
      .o = {group, shape.queries, shape.num_heads_q, shape.head_dim_v, shape.output_layout},
      .lse = {group, shape.queries, shape.num_heads_q, 1, Layout::kBhsd},
  };
  Filler filler(options.init, tensors.type, random);
  for (auto* input : {&tensors.q, &tensors.k, &tensors.v}) {
    input->for_each_row([&](const RowIndex&, std::span<std::uint16_t> row) { filler.fill(row); });
  }
  return tensors;
}

}  // namespace kiln::example
