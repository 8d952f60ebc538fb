// Puts calls to the real selectors, on tables that hold every instance and no kernel.
//
// It reads a call from each line: NAME=VALUE words, and then the names of the instances to choose
// among, or none for all. It answers with the call's trace line and a line of the chosen names or
// the refusal, or with two empty lines if the call is not valid. selection_probe.py writes
// tables.hpp.
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "kiln/host/attention_dispatch.hpp"
#include "kiln/host/backward_dispatch.hpp"
#include "kiln/host/gemm_dispatch.hpp"
#include "tables.hpp"

namespace kiln::host {
namespace {

class Question {
 public:
  explicit Question(const std::string& line) {
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      const std::size_t sign = word.find('=');
      if (sign == std::string::npos) {
        kept_.insert(word);
      } else {
        values_[word.substr(0, sign)] = word.substr(sign + 1);
      }
    }
  }

  const std::string& word(const std::string& name) const { return values_.at(name); }
  int operator[](const std::string& name) const {
    return values_.contains(name) ? std::stoi(word(name)) : 0;
  }
  DataType type(const std::string& name) const { return parse_data_type(word(name)).value(); }

  // An address of its own if the value is set, else null.
  template <class T>
  T* array_if(const std::string& name) const {
    return (*this)[name] == 0 ? nullptr : array<T>();
  }
  template <class T>
  T* array(int offset = 0) const {
    return reinterpret_cast<T*>((++arrays_ << 40U) + offset);
  }
  template <class T>
  TensorView<T> tensor(std::int64_t heads, std::int64_t rows, std::int64_t columns) const {
    return {array<T>((*this)["offset"]), rows * heads * columns, columns, heads * columns};
  }

  template <class Call>
  void bind(Call& call) const {
    call.device = {.target = parse_target(word("target")).value(),
                   .compute_units = (*this)["units"]};
    call.family = family_of(call.device.target);
    call.pipeline = static_cast<Pipeline>((*this)["pipeline"]);
  }

  // In the table's order, which settles ties.
  template <class Instance, std::size_t kCount>
  std::span<const Instance> among(const Instance (&table)[kCount]) const {
    if (kept_.empty()) return table;
    static const auto places = [&] {
      std::map<std::string, const Instance*> all;
      for (const Instance& instance : table) all[instance.name] = &instance;
      return all;
    }();
    std::set<const Instance*> ordered;
    for (const std::string& name : kept_) {
      if (places.contains(name)) ordered.insert(places.at(name));
    }
    static std::vector<Instance> kept;
    kept.clear();
    for (const Instance* instance : ordered) kept.push_back(*instance);
    return kept;
  }

 private:
  std::map<std::string, std::string> values_;
  std::set<std::string> kept_;
  mutable std::uintptr_t arrays_ = 0;
};

Status no_instance(const BackwardCall& call) {
  return host::no_instance(BackwardKernel::kMain, call);
}

template <class Call, class Instance>
std::string answer(const Call& call, std::initializer_list<const Instance*> chosen) {
  std::string text = trace_line(call).text();
  if (*chosen.begin() == nullptr) return text + "refused: " + no_instance(call).message();
  for (const Instance* instance : chosen) {
    if (instance != nullptr) text += std::string(instance->name) + ' ';
  }
  return text;
}

AttentionArgs attention_args(const Question& q) {
  const int keys = q["seqlen_k"];
  const int queries = q["seqlen_q"];
  const int heads = q["heads_q"];
  const auto* starts = q.array_if<std::int32_t>("group_mode");
  AttentionArgs args{
      .dtype = q.type("dtype"),
      .batch = q["batch"],
      .num_heads_q = heads,
      .num_heads_kv = q["heads_kv"],
      .head_dim_qk = q["qk"],
      .head_dim_v = q["v"],
      .queries = {queries, starts, q.array_if<std::int32_t>("ragged")},
      .keys = {keys, starts},
      .q = q.tensor<const void>(heads, queries, q["qk"]),
      .k = q.tensor<const void>(q["heads_kv"], keys, q["qk"]),
      .v = q.tensor<const void>(q["heads_kv"], keys, q["v"]),
      .o = q.tensor<void>(heads, queries, q["v"]),
      .lse = {q.array_if<float>("lse"), std::int64_t{heads} * queries * q["batch"], queries},
      .mask = q["mask"] != 0 ? Mask::causal() : Mask{},
      .workspace = {q.array<void>(), std::size_t{1} << 40U},
      .soft_cap = {.cap = static_cast<float>(q["soft_cap"])},
      .bias = {q.array_if<void>("bias"), 0, 0, keys},
      .alibi = {q.array_if<float>("alibi")},
      .dropout = {.probability = static_cast<float>(q["dropout"]) / 2},
      .skip_up_to = q["skip"],
      .kv_dtype = q.type("kv_dtype"),
      .num_splits = q["splits"],
      .batch_invariant = q["invariant"] != 0};
  if (const int page = q["page_size"]; page > 0) {
    args.cache = {.block_table = q.array<std::int32_t>(), .table_stride = keys, .page_size = page};
    args.keys.lengths = q.array<std::int32_t>();
  }
  if (q["latent"] != 0) args.v = args.k;
  return args;
}

std::string ask_forward(const Question& q) {
  const AttentionArgs args = attention_args(q);
  if (!validate(args).ok()) return "\n";
  const auto merge = [](const ForwardParams&, const Device&, Stream) { return Status{}; };
  ForwardCall call{
      .table = {q.among(kForward), "", merge}, .params = make_params(args), .dtype = args.dtype};
  q.bind(call);
  const Route routed = route(call);
  return answer(call, {routed.instance, routed.short_instance});
}

std::string ask_backward(const Question& q) {
  const auto like = [&](const auto& view) {
    return TensorView<void>{q.array<void>(), view.batch_stride, view.head_stride, view.row_stride};
  };
  const AttentionArgs forward = attention_args(q);
  const TensorView<void>& o = forward.o;
  AttentionBackwardArgs args{.forward = forward,
                             .d_o = {q.array<void>(), o.batch_stride, o.head_stride, o.row_stride},
                             .dq = like(forward.q),
                             .dk = like(forward.k),
                             .dv = like(forward.v),
                             .deterministic = q["deterministic"] != 0,
                             .workspace = forward.workspace};
  if (q["group_mode"] != 0) {
    args.total_queries = q["batch"] * q["seqlen_q"];
    args.total_keys = q["batch"] * q["seqlen_k"];
  }
  if (q["dbias"] != 0) args.dbias = q.tensor<void>(q["heads_q"], q["seqlen_q"], q["seqlen_k"]);
  if (q["accumulator"] != 0) {
    args.dq_accumulator = {q.tensor<float>(q["heads_q"], q["seqlen_q"], q["qk"]),
                           std::int64_t{q["accumulator"] - 1} << 32U};
  }
  if (!validate(args).ok()) return "\n";
  BackwardCall call{
      .instances = q.among(kBackward), .params = make_params(args), .dtype = forward.dtype};
  q.bind(call);
  const BackwardInstance* main = select(BackwardKernel::kMain, call);
  const bool converts = main != nullptr && needs_convert(main->config, call.params);
  return answer(call, {main, select(BackwardKernel::kDot, call),
                       converts ? select(BackwardKernel::kConvert, call) : nullptr});
}

std::string ask_gemm(const Question& q) {
  const WeightFormat format{q.type("w"), static_cast<Scaling>(q["w_scaling"])};
  GemmCall call{.params = {.m = q["m"],
                           .a = {q.type("a"), q.array<void>(q["offset"]), q["k"]},
                           .a_scales = {.scaling = static_cast<Scaling>(q["a_scaling"])},
                           .weight = {.format = format, .n = q["n"], .k = q["k"]},
                           .c = {DataType::kBf16, q.array<void>(), q["n"]}},
                .workspace = {q.array<void>(), SIZE_MAX},
                .instances = q.among(kGemm)};
  q.bind(call);
  call.params.weight.layout = fastest_layout(format, call.family);
  if (q["stage"] != 0) {
    call.params.weight.groups = 8;
    call.params.routed = {.sorted = {.block = 128},
                          .tokens = q["m"],
                          .top_k = 2,
                          .stage = static_cast<MoeStage>(q["stage"])};
  }
  return answer(call, {select(call).instance});
}

}  // namespace
}  // namespace kiln::host

int main() {
  using namespace kiln::host;
  const std::map<std::string, std::string (*)(const Question&)> askers{
      {"attention", ask_forward}, {"backward", ask_backward}, {"gemm", ask_gemm}};
  for (std::string line; std::getline(std::cin, line);) {
    const Question question(line);
    std::cout << askers.at(question.word("call"))(question) << '\n';
  }
}
