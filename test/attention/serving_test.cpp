// Serving through the dispatcher: which kernel a step gets, what its bits depend on, and graphs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "attention/fixtures.hpp"
#include "kiln/reference/format.hpp"
#include "kiln/reference/serving.hpp"
#include "support/recording.hpp"

namespace kiln::test {
namespace {

class Serving : public PlatformTest {
 protected:
  // A packed step on pages of 16, in a type for which the target's decode kernel is built.
  static AttentionCase step(const std::vector<int>& queries, const std::vector<int>& keys) {
    return {.dtype = decoded_type(),
            .mode = Mode::kGroup,
            .batch = static_cast<int>(keys.size()),
            .head_ratio = 16,
            .queries = {.lengths = queries},
            .keys = {.lengths = keys, .form = LengthForm::kLengths},
            .lse = true,
            .mask = Mask::causal(),
            .cache = {.page_size = 16, .no_starts = true},
            .workspace = true};
  }

  static DataType decoded_type() {
    for (const ForwardInstance& instance : attention_forward_instances()) {
      const ForwardConfig& config = instance.config;
      if (config.family == family_of(GetParam().target) && config.decode && !config.latent &&
          config.kv_dtype == config.dtype) {
        return config.dtype;
      }
    }
    throw std::runtime_error("the build has no decode kernel");
  }

  static ForwardChoice expect_served(const AttentionCase& c) {
    AttentionCall call(c);
    EXPECT_EQ(call.run().failure, "") << replay_command(c, GetParam().target);
    return explain_attention_forward(call.args());
  }

  // O and the LSE of the first sequence's last query in the last head.
  static std::vector<std::byte> bits_of_first(AttentionCase c) {
    c.batch_invariant = true;
    AttentionCall call(c);
    const AttentionArgs& args = call.args();
    reference::throw_if_error(attention_forward(args));
    const int head = args.num_heads_q - 1;
    const int row = c.queries.length(0) - 1;
    const std::int64_t o = 2 * (head * args.o.head_stride + row * args.o.row_stride);
    std::vector<std::byte> bits(sizeof(float) + 2 * c.head_dim_v);
    reference::throw_if_error(
        runtime::copy(bits.data(), args.lse.data + head * args.lse.head_stride + row, 4));
    reference::throw_if_error(
        runtime::copy(&bits[4], static_cast<std::byte*>(args.o.data) + o, bits.size() - 4));
    EXPECT_EQ(call.check().failure, "") << replay_command(c, GetParam().target);
    return bits;
  }
};
KILN_RUN_ON(Serving, each_target());

TEST_P(Serving, DecodeAndSpeculativeStepsGetTheDecodeKernel) {
  for (const int queries : {1, 4}) {
    const AttentionCase skewed = step({queries}, {4, kEmulated ? 900 : 20000, 40, 17});
    EXPECT_EQ(kind_of(*expect_served(skewed).chosen), Kind::kDecode);
  }
}

TEST_P(Serving, PagedPrefillGetsTheChipsOwnPipeline) {
  AttentionCase c = step({70}, {200});
  c.dtype = DataType::kBf16;
  c.head_ratio = 1;
  const Kind kind = kind_of(*expect_served(c).chosen);
  EXPECT_NE(kind, Kind::kDecode);
  EXPECT_EQ(kind == Kind::kV3, fastest_kind(GetParam().target) == Kind::kV3);
}

TEST_P(Serving, TakesLatentHeads) {
  AttentionCase c = step({2, 1}, {70, 5});
  c.dtype = DataType::kBf16;
  c.head_ratio = 2;
  c.head_dim_qk = kMaxLatentHeadDim;
  c.head_dim_v = kMaxHeadDim;
  c.latent = true;
  AttentionCall call(c);
  ASSERT_FALSE(call.servers().empty());
  for (const ForwardInstance* instance : call.servers()) {
    EXPECT_EQ(call.run(instance).failure, "") << instance->name;
    if (instance->config.decode) {
      EXPECT_TRUE(call.chosen()->config.latent);
    }
  }
}

TEST_P(Serving, ANeighbourDoesNotChangeADecodeRowsBits) {
  const int keys = kEmulated ? 700 : 5000;
  const std::vector<std::byte> alone = bits_of_first(step({1}, {keys}));
  EXPECT_EQ(bits_of_first(step({1, 9}, {keys, 9})), alone);
  EXPECT_EQ(bits_of_first(step({1, 10}, {keys, 10})), alone);
  EXPECT_EQ(bits_of_first(step({1, 3, 1, 1, 2}, {keys, 3, 2 * keys, 0, 70})), alone);
}

TEST_P(Serving, ANeighbourDoesNotChangeAPromptsBits) {
  const auto bits_beside = [](int queries, int keys) {
    AttentionCase c = step({40, queries}, {150, keys});
    c.head_ratio = 1;
    return bits_of_first(c);
  };
  const std::vector<std::byte> alone = bits_beside(0, 0);
  EXPECT_EQ(bits_beside(1, 300), alone);
  EXPECT_EQ(bits_beside(kEmulated ? 270 : 4000, kEmulated ? 270 : 4000), alone);
}

// Q's first head is each sequence's new key and value, and so outweighs the old ones.
AppendArgs append_before(const AttentionArgs& args) {
  const auto writable = [](const TensorView<const void>& view) {
    return TensorView<void>{const_cast<void*>(view.data), view.batch_stride, view.head_stride,
                            view.row_stride};
  };
  return {.dtype = args.dtype,
          .batch = args.batch,
          .num_heads_kv = args.num_heads_kv,
          .head_dim_qk = args.head_dim_qk,
          .head_dim_v = args.head_dim_v,
          .new_length = 1,
          .lengths = args.keys.lengths,
          .k_new = args.q,
          .v_new = args.q,
          .k = writable(args.k),
          .v = writable(args.v),
          .cache = args.cache};
}

void append_on_host(const AppendArgs& args) {
  const reference::AppendResult rows = reference::append_kv(args);
  for (const auto& [values, data] : {std::pair(&rows.k, args.k.data), {&rows.v, args.v.data}}) {
    for (const auto& [element, value, error] : *values) {
      reference::encode(args.dtype, value, static_cast<std::uint16_t*>(data) + element);
    }
  }
}

TEST_P(Serving, OneGraphAppendsAndAttendsAsTheLengthsChange) {
  const int room = kEmulated ? 400 : 9000;
  AttentionCase c = step({1}, {room, room, room});
  c.mode = Mode::kBatch;
  c.cache = {.page_size = 16, .appended = 1};
  AttentionCall call(c);
  ASSERT_EQ(kind_of(*call.chosen()), Kind::kDecode);
  const Recording graph([&](Stream stream) {
    KILN_RETURN_IF_ERROR(append_kv(append_before(call.args()), stream));
    return attention_forward(call.args(), stream);
  });
  for (const std::vector<int>& lengths :
       {std::vector{0, 15, 16}, {1, room - 1, 17}, {room / 2, room / 3, room - 2}, {2, 0, 0}}) {
    for (int sequence = 0; sequence < c.batch; ++sequence) {
      overwrite(call.host_args().keys.lengths, call.args().keys.lengths, sequence,
                lengths[sequence]);
    }
    append_on_host(append_before(call.host_args()));
    call.forget_expected();
    ASSERT_EQ(graph.run().message(), "");
    EXPECT_EQ(call.check().failure, "") << testing::PrintToString(lengths);
  }
}

TEST(ServingValidation, NamesTheArgumentAtFault) {
  using Args = AttentionArgs;
  const std::vector<std::pair<std::string, void (*)(Args&)>> faults{
      {"cache.page_size", [](Args& a) { a.cache.page_size = 0; }},
      {"cache.page_size", [](Args& a) { a.batch = a.cache.page_size = 0; }},
      {"cache.page_size", [](Args& a) { a.cache.block_table = nullptr; }},
      {"cache.table_width", [](Args& a) { a.cache.table_width = -1; }},
      {"cache.entries", [](Args& a) { a.cache.entries = 0; }},
      {"cache.entries", [](Args& a) { a.cache = {.entries = 1}; }},
      {"cache.slots", [](Args& a) { a.cache.slots = a.keys.lengths; }},
      {"cache.appended", [](Args& a) { a.cache.appended = -1; }},
      {"cache.appended", [](Args& a) { a.keys.lengths = nullptr; }},
      {"kv_dtype", [](Args& a) { a.kv_dtype = DataType::kBf16; }},
      {"k_descale", [](Args& a) { a.k_descale.data = a.partials.o.data; }},
      {"head_dim_qk", [](Args& a) { a.head_dim_qk = kMaxLatentHeadDim; }},
      {"num_splits", [](Args& a) { a.num_splits = -1; }},
      {"num_splits", [](Args& a) { a.num_splits = 0; }},
      {"num_splits", [](Args& a) { a.num_splits = kMaxSplits + 1; }},
      {"num_splits", [](Args& a) { a.dropout.probability = 0.5F; }},
      {"partials", [](Args& a) { a.partials.lse = {}; }},
      {"partials.o_split_stride", [](Args& a) { a.partials.o_split_stride = 0; }},
      {"partials.lse_split_stride", [](Args& a) { a.partials.lse_split_stride = 0; }},
      {"workspace.data", [](Args& a) { a.partials = {}; }}};
  const AttentionCall call({.batch = 2,
                            .keys = {.lengths = {20}, .form = LengthForm::kLengths},
                            .cache = {.page_size = 16, .appended = 1},
                            .num_splits = 2,
                            .partials = true});
  for (const auto& [name, spoil] : faults) {
    Args args = call.args();
    spoil(args);
    EXPECT_THAT(attention_forward(args).message(), testing::StartsWith(name + ": "));
  }
  EXPECT_TRUE(call.outputs_untouched());
}

}  // namespace
}  // namespace kiln::test
