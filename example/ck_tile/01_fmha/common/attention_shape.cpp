#include "common/attention_shape.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>

#include "kiln/attention.hpp"

namespace kiln::example {

namespace {

constexpr int kUnset = -1;
constexpr int kMaxBatch = 1 << 24;  // Keeps the lists of lengths small.

int size_or(const CommandLine& line, std::string_view name, int fallback) {
  const int value = line.integer(name, kUnset);
  if (value == 0) line.reject(name, "must be positive, or -1");
  return value == kUnset ? fallback : value;
}

// A flag's value for each sequence. The last one that was given stands for the rest.
struct PerSequence {
  std::string_view name;
  std::vector<int> values;
  std::size_t given;
};

PerSequence read_per_sequence(const CommandLine& line, std::string_view name, int least,
                              int batch) {
  std::vector<int> values = line.integers(name, least, kMaxLength);
  const std::size_t given = values.size();
  if (given > static_cast<std::size_t>(batch)) {
    line.reject(name, std::to_string(given) + " lengths, but -b=" + std::to_string(batch));
  }
  values.resize(batch, int{values.back()});
  return {name, values, given};
}

// Moves rows between pairs of the sequences whose length was not given, so that the total stays.
void vary(PerSequence& lengths, std::initializer_list<const PerSequence*> paddings,
          Random& random) {
  std::vector<int>& values = lengths.values;
  for (std::size_t b = lengths.given; b + 1 < values.size(); b += 2) {
    int most = values[b] / 2;
    for (const PerSequence* padding : paddings) {
      if (padding->values[b] != kUnset) most = std::min(most, padding->values[b] - values[b]);
    }
    const int moved = std::uniform_int_distribution(0, std::max(most, 0))(random);
    values[b] += moved;
    values[b + 1] -= moved;
  }
}

Side pack(const CommandLine& line, const PerSequence& lengths, const PerSequence& padding) {
  Side side{.lengths = lengths.values, .capacities = lengths.values};
  for (std::size_t b = 0; b < side.lengths.size(); ++b) {
    if (padding.values[b] == kUnset) continue;
    if (padding.values[b] < side.lengths[b]) {
      line.reject(padding.name, "sequence " + std::to_string(b) +
                                    " is longer: " + std::to_string(side.lengths[b]));
    }
    side.capacities[b] = padding.values[b];
    side.padded = true;
  }
  if (std::accumulate(side.capacities.begin(), side.capacities.end(), std::int64_t{0}) >
      kMaxLength) {
    line.reject(side.padded ? padding.name : lengths.name,
                "the sequences have more than " + std::to_string(kMaxLength) + " rows together");
  }
  return side;
}

void read_packed_sequences(const CommandLine& line, Random& random, AttentionShape& shape) {
  PerSequence queries = read_per_sequence(line, "s", 0, shape.batch);
  PerSequence keys = read_per_sequence(line, "s_k", kUnset, shape.batch);
  const PerSequence query_padding = read_per_sequence(line, "s_qpad", kUnset, shape.batch);
  const PerSequence key_padding = read_per_sequence(line, "s_kpad", kUnset, shape.batch);
  if (keys.values.back() == kUnset) {
    vary(queries, {&query_padding, &key_padding}, random);
  } else {
    vary(queries, {&query_padding}, random);
    vary(keys, {&key_padding}, random);
  }
  for (int b = 0; b < shape.batch; ++b) {
    if (keys.values[b] == kUnset) keys.values[b] = queries.values[b];
  }
  shape.queries = pack(line, queries, query_padding);
  shape.keys = pack(line, keys, key_padding);
}

int read_one_length(const CommandLine& line, std::string_view name, int least) {
  const std::vector<int> values = line.integers(name, least, kMaxLength);
  if (values.size() > 1) line.reject(name, "a list of lengths needs -mode=1");
  return values.front();
}

void read_batched_sequences(const CommandLine& line, AttentionShape& shape) {
  const auto side_of = [&](int length) {
    const std::vector<int> lengths(shape.batch, length);
    return Side{.lengths = lengths, .capacities = lengths};
  };
  const int seqlen_q = read_one_length(line, "s", 0);
  const int seqlen_k = read_one_length(line, "s_k", kUnset);
  shape.queries = side_of(seqlen_q);
  shape.keys = side_of(seqlen_k == kUnset ? seqlen_q : seqlen_k);
  for (const std::string_view name : {"s_qpad", "s_kpad"}) line.integers(name, kUnset);
  line.ignore({"s_qpad", "s_kpad"}, "because it needs -mode=1");
}

void shorten(const CommandLine& line, std::string_view name, int batch, Side& side) {
  if (line.text(name).empty()) return;
  side.lengths = read_per_sequence(line, name, 0, batch).values;
  side.padded = true;
  if (std::ranges::max(side.lengths) > side.capacities.front()) {
    line.reject(name, "must be at most " + std::to_string(side.capacities.front()));
  }
  if (std::accumulate(side.lengths.begin(), side.lengths.end(), std::int64_t{0}) > kMaxLength) {
    line.reject(name, "the lengths add up to more than " + std::to_string(kMaxLength));
  }
}

}  // namespace

AttentionShape read_attention_shape(const CommandLine& line, Random& random, bool may_pack) {
  AttentionShape shape;
  shape.group_mode = line.integer("mode", 0, 1) == 1 && may_pack;
  shape.batch = line.integer("b", 1, kMaxBatch);
  shape.num_heads_q = line.integer("h", 1);
  shape.num_heads_kv = size_or(line, "h_k", shape.num_heads_q);
  if (shape.num_heads_q % shape.num_heads_kv != 0) {
    line.reject("h_k", "must divide -h=" + std::to_string(shape.num_heads_q));
  }
  shape.head_dim_qk = line.integer("d", 1);
  shape.head_dim_v = size_or(line, "d_v", shape.head_dim_qk);
  shape.input_layout = line.boolean("iperm") ? Layout::kBhsd : Layout::kBshd;
  shape.output_layout = line.boolean("operm") ? Layout::kBhsd : Layout::kBshd;
  if (shape.group_mode) {
    read_packed_sequences(line, random, shape);
  } else {
    read_batched_sequences(line, shape);
  }
  return shape;
}

void read_effective_lengths(const CommandLine& line, AttentionShape& shape) {
  if (shape.group_mode) {
    line.ignore({"q_eff_lens", "kv_eff_lens"}, "because it needs -mode=0");
  } else {
    shorten(line, "q_eff_lens", shape.batch, shape.queries);
    shorten(line, "kv_eff_lens", shape.batch, shape.keys);
  }
}

std::vector<int> running_totals(const std::vector<int>& values) {
  std::vector<int> totals(values.size() + 1);
  std::partial_sum(values.begin(), values.end(), totals.begin() + 1);
  return totals;
}

}  // namespace kiln::example
