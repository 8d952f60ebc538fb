// kiln explain: asks the dispatcher about a call, and launches nothing.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <vector>

#include "advice.hpp"
#include "commands.hpp"
#include "kiln/attention_backward_instances.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/host/attention_params.hpp"
#include "kiln/host/decode_plan.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "questions.hpp"
#include "support/targets.hpp"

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

// Device memory that is never filled.
class Arrays {
 public:
  // Attention's dispatcher looks only at addresses, so its arrays need no size.
  template <class T>
  T* add(std::size_t bytes = 0) {
    void* data = buffers_.emplace_back(std::max<std::size_t>(bytes, 256)).data();
    return static_cast<T*>(data);
  }

  template <class T>
  TensorView<T> tensor(std::int64_t heads, std::int64_t rows, std::int64_t columns) {
    return {add<T>(), rows * heads * columns, columns, heads * columns};
  }

 private:
  std::vector<reference::DeviceBuffer<std::byte>> buffers_;
};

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

template <class Instance>
int print_choice(const Choice<Instance>& choice, const std::string& options) {
  if (choice.status.code() == StatusCode::kInvalidArgument) {
    throw std::invalid_argument(choice.status.message());
  }
  if (choice.status.code() != StatusCode::kUnsupported) reference::throw_if_error(choice.status);
  std::cout << choice.describe();
  if (choice.chosen != nullptr) {
    const auto serves = [](const auto& candidate) { return candidate.refusal == nullptr; };
    std::cout << "It is a " << (choice.chosen->config.general ? "general" : "specialised") << ' '
              << test::print_value(choice.chosen->config.pipeline) << " instance. "
              << "Instances of this build that serve the call: "
              << std::ranges::count_if(choice.candidates, serves) << ".\n";
  }
  std::cout << "To build every instance that Kiln has for such a call, configure with:\n  "
            << options << '\n';
  return choice.status.ok() ? kExitSuccess : kExitFailure;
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

// GEMM refuses operands that overlap, so these have their real sizes.
int answer(const GemmQuestion& question) {
  const std::int64_t m = within("m", question.m, 1, kMaxRows);
  const int n = within("n", question.n, 1, kMaxRows);
  const int k = within("k", question.k, 1, kMaxRows);
  Arrays memory;
  const auto give_scales = [&](Scaling scaling, std::size_t count, auto& floats, auto& bytes) {
    if (scaling == Scaling::kMx) {
      bytes = memory.add<std::uint8_t>(count);
    } else if (scaling != Scaling::kNone) {
      floats = memory.add<float>(count * sizeof(float));
    }
  };

  const WeightFormat format{question.w_dtype.value_or(question.a_dtype), question.w_scaling};
  PackedWeight weight{.format = format,
                      .n = n,
                      .k = k,
                      .layout = fastest_layout(format, family_of(test::current_device().target))};
  weight.data = memory.add<void>(packed_bytes(weight));
  give_scales(format.scaling, scale_count(weight), weight.scales, weight.mx_scales);

  const int block = question.a_scaling == Scaling::kMx         ? kMxBlock
                    : question.a_scaling == Scaling::kPerBlock ? kScaleBlock
                                                               : k;
  const int blocks = (k + block - 1) / block;
  ActivationScales<const float> scales{
      .scaling = question.a_scaling, .row_stride = blocks, .block_stride = 1};
  give_scales(scales.scaling, m * blocks, scales.data, scales.mx_data);

  GemmArgs args{.m = question.m,
                .a = {question.a_dtype, memory.add<void>(m * k * bytes_of(question.a_dtype)), k},
                .a_scales = scales,
                .weight = weight,
                .c = {question.c_dtype, memory.add<void>(m * n * bytes_of(question.c_dtype)), n}};
  const std::size_t workspace_bytes = gemm_workspace_bytes(args);
  args.workspace = {memory.add<void>(workspace_bytes), workspace_bytes};
  return print_choice(explain_gemm(args), options_for(question));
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
}

int explain(Words words) {
  const std::string operation = words.empty() ? "" : words.front();
  const Words fields = words.subspan(words.empty() ? 0 : 1);
  if (operation == "attention") return answer(test::parse_record<ForwardQuestion>(fields));
  if (operation == "backward") return answer(test::parse_record<BackwardQuestion>(fields));
  if (operation == "gemm") return answer(test::parse_record<GemmQuestion>(fields));
  throw std::invalid_argument("explain: the operation must be attention, backward or gemm");
}

}  // namespace kiln::program
