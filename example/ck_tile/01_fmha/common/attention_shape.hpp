// The sizes, sequences and layouts of an attention example, in either direction.
#pragma once

#include <vector>

#include "harness/command_line.hpp"
#include "harness/values.hpp"

namespace kiln::example {

// The queries, or the keys, of every sequence.
struct Side {
  std::vector<int> lengths{};     // Without padding.
  std::vector<int> capacities{};  // With it.
  bool padded = false;            // Whether a flag asked for padding, even for none.
};

// Batch, heads, sequence and head dimension, outermost first.
enum class Layout { kBshd, kBhsd };

struct AttentionShape {
  bool group_mode = false;
  int batch = 0;
  int num_heads_q = 0;
  int num_heads_kv = 0;
  int head_dim_qk = 0;
  int head_dim_v = 0;
  Side queries{};
  Side keys{};
  Layout input_layout = Layout::kBhsd;
  Layout output_layout = Layout::kBhsd;
};

// Reads -mode, -b, -h, -h_k, -d, -d_v, -s, -s_k, -s_qpad, -s_kpad, -iperm and -operm. The call
// may rule out group mode, and then the caller warns of it.
AttentionShape read_attention_shape(const CommandLine& line, Random& random, bool may_pack = true);

// Reads -q_eff_lens and -kv_eff_lens.
void read_effective_lengths(const CommandLine& line, AttentionShape& shape);

// 0, then the sum after each value.
std::vector<int> running_totals(const std::vector<int>& values);

}  // namespace kiln::example
