// kiln explain: asks the dispatcher about a call, and launches nothing.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>

#include "advice.hpp"
#include "arrays.hpp"
#include "commands.hpp"
#include "kiln/attention_backward_instances.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/host/attention_params.hpp"
#include "kiln/host/decode_plan.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "questions.hpp"

namespace kiln::program {
namespace {

// These keep a tensor's strides within 64 bits.
constexpr int kMaxCount = 1 << 16;
constexpr int kMaxRows = 1 << 22;

int within(const std::string& name, int value, int least, int most) {
  if (value >= least && value <= most) return value;
  throw std::invalid_argument(name + ": must be from " + std::to_string(least) + " to " +
                              std::to_string(most) + ", but is " + std::to_string(value));
}

AttentionArgs args_of(const AttentionQuestion& call, bool lse, Arrays& memory) {
  const int batch = within("batch", call.batch, 1, kMaxCount);
  const int heads = within("num_heads_q", call.num_heads_q, 1, kMaxCount);
  const int heads_kv = within("num_heads_kv", call.num_heads_kv.value_or(heads), 1, kMaxCount);
  const int dim_qk = within("head_dim_qk", call.head_dim_qk, 1, kMaxHeadDim);
  const int dim_v = within("head_dim_v", call.head_dim_v.value_or(dim_qk), 1, kMaxHeadDim);
  const int queries = within("seqlen_q", call.seqlen_q, 1, kMaxRows);
  const int keys = within("seqlen_k", call.seqlen_k.value_or(queries), 1, kMaxRows);
  const auto* starts = call.mode == test::Mode::kGroup ? memory.add<std::int32_t>() : nullptr;
  AttentionArgs args{.dtype = call.dtype,
                     .batch = batch,
                     .num_heads_q = heads,
                     .num_heads_kv = heads_kv,
                     .head_dim_qk = dim_qk,
                     .head_dim_v = dim_v,
                     .queries = {.max_length = queries, .starts = starts},
                     .keys = {.max_length = keys, .starts = starts},
                     .q = memory.tensor<const void>(heads, queries, dim_qk),
                     .k = memory.tensor<const void>(heads_kv, keys, dim_qk),
                     .v = memory.tensor<const void>(heads_kv, keys, dim_v),
                     .o = memory.tensor<void>(heads, queries, dim_v),
                     .mask = {.left = call.window_left, .right = call.causal ? 0 : -1},
                     .soft_cap = {.cap = call.soft_cap},
                     .dropout = {.probability = call.dropout}};
  if (lse) args.lse = {memory.add<float>(), queries, std::int64_t{batch} * queries};
  if (call.bias) args.bias = {memory.add<void>(), 0, 0, keys};
  if (call.alibi) args.alibi.slopes = memory.add<float>();
  if (bytes_of(call.dtype) == 1) args.out_dtype = DataType::kBf16;
  return args;
}

// Throws if the call is at fault, or the device.
template <class Instance>
std::string account_of(const Choice<Instance>& choice) {
  if (choice.status.code() == StatusCode::kInvalidArgument) {
    throw std::invalid_argument(choice.status.message());
  }
  if (choice.status.code() != StatusCode::kUnsupported) reference::throw_if_error(choice.status);
  if (choice.chosen == nullptr) return choice.describe();
  const auto serves = [](const auto& candidate) { return candidate.refusal == nullptr; };
  return choice.describe() + "It is a " +
         (choice.chosen->config.general ? "general " : "specialised ") +
         test::print_value(choice.chosen->config.pipeline) +
         " instance. Instances of this build that serve the call: " +
         std::to_string(std::ranges::count_if(choice.candidates, serves)) + ".\n";
}

// A trace overrides the options.
int print_answer(const std::string& account, bool is_served, const std::string& options) {
  std::cout << account << "To build every instance that Kiln has for such a call, ";
  if (KILN_IS_TRACED) {
    std::cout << "run this command with\nKILN_TRACE set to this build's trace, and build again.\n";
  } else {
    std::cout << "configure with:\n  " << options << '\n';
  }
  return is_served ? kExitSuccess : kExitFailure;
}

template <class Instance>
int print_choice(const Choice<Instance>& choice, const std::string& options) {
  return print_answer(account_of(choice), choice.status.ok(), options);
}

int answer(const ForwardQuestion& question) {
  Arrays memory;
  AttentionArgs args = args_of(question.call, question.lse, memory);
  args.kv_dtype = question.kv_dtype;
  if (const int page = within("page_size", question.page_size, 0, kMaxRows); page > 0) {
    const int pages = (args.keys.max_length + page - 1) / page;
    args.cache = {.block_table = memory.add<std::int32_t>(),
                  .table_stride = pages,
                  .table_width = pages,
                  .page_size = page};
    args.keys.lengths = memory.add<std::int32_t>();
    args.k.batch_stride = page * args.k.row_stride;
    args.v.batch_stride = page * args.v.row_stride;
  }
  args.workspace = {memory.add<void>(), attention_forward_workspace_bytes(args)};
  const ForwardChoice choice = explain_attention_forward(args);
  const bool is_valid = choice.status.code() != StatusCode::kInvalidArgument;
  return print_choice(choice,
                      options_for(question, is_valid && host::is_decode(host::make_params(args))));
}

int answer(const BackwardQuestion& question) {
  if (bytes_of(question.call.dtype) == 1) {  // No build has a kernel for it.
    throw std::invalid_argument("dtype: must be fp16, bf16 or fp32 for a gradient");
  }
  Arrays memory;
  const AttentionArgs forward = args_of(question.call, true, memory);
  const auto like = [&](const auto& view) {
    return TensorView<void>{memory.add<void>(), view.batch_stride, view.head_stride,
                            view.row_stride};
  };
  AttentionBackwardArgs args{
      .forward = forward,
      .d_o = memory.tensor<const void>(forward.num_heads_q, forward.queries.max_length,
                                       forward.head_dim_v),
      .dq = like(forward.q),
      .dk = like(forward.k),
      .dv = like(forward.v),
      .deterministic = question.deterministic};
  if (question.call.mode == test::Mode::kGroup) {
    const int longest = std::max(forward.queries.max_length, forward.keys.max_length);
    within("batch", forward.batch, 1, kMaxLength / longest);
    args.total_queries = forward.batch * forward.queries.max_length;
    args.total_keys = forward.batch * forward.keys.max_length;
  }
  args.workspace = {memory.add<void>(), attention_backward_workspace_bytes(args)};
  return print_choice(explain_attention_backward(args), options_for(question));
}

int answer(const GemmQuestion& question) {
  const int m = within("m", question.m, 1, kMaxRows);
  const int n = within("n", question.n, 1, kMaxRows);
  const int k = within("k", question.k, 1, kMaxRows);
  const OperandTypes& types = question.types;
  Arrays memory;
  GemmArgs args{.m = m,
                .a = memory.matrix<const void>(types.a_dtype, m, k),
                .a_scales = memory.scales(types.a_scaling, m, k),
                .weight = memory.weight(types.w_format(), n, k, 1),
                .c = memory.matrix<void>(types.c_dtype, m, n)};
  args.workspace = memory.workspace(gemm_workspace_bytes(args));
  return print_choice(explain_gemm(args), options_for(question));
}

int answer(const ExpertsQuestion& question) {
  const int tokens = within("tokens", question.tokens, 1, kMaxRows);
  const int experts = within("experts", question.experts, 1, kMaxCount);
  const int top_k = within("top_k", question.top_k, 1, kMaxTopK);
  const int hidden = within("hidden", question.hidden, 1, kMaxRows);
  const int inner = within("intermediate", question.intermediate, 1, kMaxRows);
  const OperandTypes& types = question.types;
  Arrays memory;
  FusedMoeArgs args{
      .routes = {.tokens = tokens,
                 .top_k = top_k,
                 .experts = memory.add<void>(sizeof(std::int32_t) * tokens * top_k),
                 .experts_stride = top_k,
                 .weights = memory.matrix<const void>(DataType::kFp32, tokens, top_k)},
      .x = memory.matrix<const void>(types.a_dtype, tokens, hidden),
      .x_scales = memory.scales(types.a_scaling, tokens, hidden),
      .gate_up = memory.weight(types.w_format(), (question.gated ? 2 : 1) * inner, hidden, experts),
      .down = memory.weight(types.w_format(), hidden, inner, experts),
      .out = memory.matrix<void>(types.c_dtype, tokens, hidden)};
  args.workspace = memory.workspace(fused_moe_workspace_bytes(args));
  const auto [first, second] = explain_fused_moe(args);
  return print_answer("gate_up: " + account_of(first) + "down: " + account_of(second),
                      first.status.ok() && second.status.ok(), options_for(question));
}

template <class Question>
void print_fields(std::ostream& out, const char* operation) {
  out << "\nThe fields of `explain " << operation << "`, and their defaults:\n";
  for (const std::string& word : test::words_of(Question{})) out << "  " << word << '\n';
}

}  // namespace

void print_explain_fields(std::ostream& out) {
  print_fields<ForwardQuestion>(out, "attention");
  print_fields<BackwardQuestion>(out, "backward");
  print_fields<GemmQuestion>(out, "gemm");
  print_fields<ExpertsQuestion>(out, "experts");
}

int explain(Words words) {
  const std::string operation = words.empty() ? "" : words.front();
  const Words fields = words.subspan(words.empty() ? 0 : 1);
  if (operation == "attention") return answer(test::parse_record<ForwardQuestion>(fields));
  if (operation == "backward") return answer(test::parse_record<BackwardQuestion>(fields));
  if (operation == "gemm") return answer(test::parse_record<GemmQuestion>(fields));
  if (operation == "experts") return answer(test::parse_record<ExpertsQuestion>(fields));
  throw std::invalid_argument(
      "explain: the operation must be attention, backward, gemm or experts");
}

}  // namespace kiln::program
