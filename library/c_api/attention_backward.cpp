// The C ABI's backward attention.
#include "kiln/attention_backward.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>

#include "convert.hpp"
#include "fields.hpp"
#include "kiln/attention_backward_instances.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {
namespace {

using BackwardCall = Call<AttentionBackwardArgs>;

constexpr std::size_t kFirstBackwardArgsSize = 280;
static_assert(offsetof(kiln_attention_backward_args, dq_split_stride) + sizeof(std::int64_t) ==
                  kFirstBackwardArgsSize,
              "released fields have moved: append to the struct, and change nothing else");

// Zero stands for "not given", unless the packed sequences have no row.
std::optional<std::int32_t> to_total(std::int32_t total, const Sequences& sequences) {
  if (total == 0 && (sequences.starts == nullptr || sequences.max_length != 0)) return std::nullopt;
  return total;
}

// Runs `body` on the native form of the caller's structs.
template <class Body>
kiln_status with_backward(const kiln_attention_args* given_forward,
                          const kiln_attention_backward_args* given, const Body& body) noexcept {
  return guarded([&]() -> Status {
    Call<AttentionArgs> forward;
    kiln_attention_backward_args c;
    KILN_RETURN_IF_ERROR(require(given_forward, "forward"));
    KILN_RETURN_IF_ERROR(convert(given_forward, forward));
    KILN_RETURN_IF_ERROR(read_struct(given, kFirstBackwardArgsSize, c));
    return body(BackwardCall{
        {.forward = forward.args,
         .d_o = to_view(c.d_o),
         .dq = to_view(c.dq),
         .dk = to_view(c.dk),
         .dv = to_view(c.dv),
         .dbias = to_view(c.dbias),
         .d_sink_logits = c.d_sink_logits,
         .deterministic = c.deterministic != 0,
         .workspace = to_workspace(c.workspace),
         .total_queries = to_total(c.total_queries, forward.args.queries),
         .total_keys = to_total(c.total_keys, forward.args.keys),
         .zero_padding = c.keep_padding == 0,
         .gradients_per_query_head = c.gradients_per_query_head != 0,
         .delta = to_lse(c.delta),
         .dq_accumulator = {to_typed_view<float>(c.dq_accumulator), c.dq_split_stride}},
        forward.general_only});
  });
}

BackwardChoice choose(const BackwardCall& call) {
  const BackwardChoice choice = explain_attention_backward(call.args);
  return call.general_only ? among_general(choice) : choice;
}

Status launch(const BackwardCall& call, Stream stream) {
  if (!call.general_only) return attention_backward(call.args, stream);
  const BackwardChoice choice = choose(call);
  if (choice.chosen != nullptr) return attention_backward(call.args, *choice.chosen, stream);
  return choice.status.ok() ? attention_backward(call.args, stream) : choice.status;
}

}  // namespace
}  // namespace kiln::c_api

namespace c_api = kiln::c_api;

kiln_status kiln_attention_backward_workspace_bytes(const kiln_attention_args* forward,
                                                    const kiln_attention_backward_args* args,
                                                    size_t* bytes) {
  return c_api::with_backward(forward, args, [&](const c_api::BackwardCall& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::attention_backward_workspace_bytes(call.args);
    return {};
  });
}

kiln_status kiln_attention_backward(const kiln_attention_args* forward,
                                    const kiln_attention_backward_args* args, void* stream) {
  return c_api::with_backward(
      forward, args, [&](const c_api::BackwardCall& call) { return c_api::launch(call, stream); });
}

kiln_status kiln_explain_attention_backward(const kiln_attention_args* forward,
                                            const kiln_attention_backward_args* args,
                                            const kiln_choice** choice) {
  c_api::Explanation& explanation = c_api::Explanation::start(choice);
  return c_api::with_backward(forward, args, [&](const c_api::BackwardCall& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(choice, "choice"));
    return explanation.finish(c_api::choose(call));
  });
}
