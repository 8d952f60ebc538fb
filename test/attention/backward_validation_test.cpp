// A wrong backward call is refused by its field's name, and launches nothing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <utility>

#include "support/backward_call.hpp"

namespace kiln::test {
namespace {

TEST(BackwardValidation, NamesTheField) {
  using Args = AttentionBackwardArgs;
  BackwardCall call({.forward = {.mode = Mode::kGroup,
                                 .batch = 2,
                                 .num_heads_kv = 2,
                                 .queries = {.lengths = {5}},
                                 .keys = {.lengths = {9}},
                                 .bias = {.on = true},
                                 .sink_logits = {Per::kHead}},
                     .dbias = true,
                     .dsink = true});
  const std::pair<std::string, void (*)(Args&)> faults[] = {
      {"forward.num_heads_kv", [](Args& a) { a.forward.num_heads_kv = 3; }},
      {"forward.dtype", [](Args& a) { a.forward.dtype = DataType::kE4m3; }},
      {"forward.lse.data", [](Args& a) { a.forward.lse = {}; }},
      {"forward.cache.first_keys",
       [](Args& a) { a.forward.cache.first_keys = a.forward.keys.starts; }},
      {"d_o.data", [](Args& a) { a.d_o.data = nullptr; }},
      {"dq.data", [](Args& a) { a.dq.data = nullptr; }},
      {"dk.data", [](Args& a) { a.dk.data = static_cast<std::byte*>(a.dk.data) + 1; }},
      {"dk.data", [](Args& a) { a.dk = a.dv; }},
      {"dq.data", [](Args& a) { a.dq.data = const_cast<void*>(a.d_o.data); }},
      {"dq.row_stride", [](Args& a) { a.dq.row_stride = 63; }},
      {"dv.head_stride", [](Args& a) { a.dv.head_stride = 0; }},
      {"dbias.head_stride", [](Args& a) { a.dbias.head_stride = 0; }},
      {"dbias.data", [](Args& a) { a.forward.bias = {}; }},
      {"d_sink_logits", [](Args& a) { a.forward.sink_logits = nullptr; }},
      {"total_queries", [](Args& a) { a.total_queries.reset(); }},
      {"total_keys", [](Args& a) { a.total_keys = -1; }},
      {"workspace.data", [](Args& a) { a.workspace = {}; }},
      {"workspace.bytes", [](Args& a) { a.workspace.bytes /= 2; }},
  };
  for (const auto& [field, spoil] : faults) {
    Args args = call.args();
    spoil(args);
    const Status status = attention_backward(args);
    EXPECT_THAT(status.message(), testing::StartsWith(field + ": "));
    EXPECT_EQ(explain_attention_backward(args).status.message(), status.message());
  }
  EXPECT_TRUE(call.outputs_untouched());
  EXPECT_EQ(call.run().failure, "");
}

}  // namespace
}  // namespace kiln::test
