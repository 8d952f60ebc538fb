#include "support/attention_call.hpp"

#include <cstring>
#include <stdexcept>
#include <utility>

#include "kiln/host/runtime.hpp"
#include "support/random.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

// Group mode must not use it, nor judge its alignment.
constexpr std::int64_t kUnusedStride = -123456789;

AttentionCase checked(const AttentionCase& c) {
  if (const std::string flaw = flaw_of(c); !flaw.empty()) throw std::invalid_argument(flaw);
  return c;
}

// Calls visit(row's bytes in the mirror, row's index in its sequence).
template <class Visit>
void for_each_live_row(const Tensor& tensor, const SequenceTable& table, int batch, Visit visit) {
  for (int sequence = 0; sequence < batch; ++sequence) {
    const auto extent = reference::extent_of(table.sequences(Memory::kHost), sequence);
    for (int head = 0; head < tensor.heads(); ++head) {
      for (int row = 0; row < extent.length; ++row) visit(tensor.row_at(extent, head, row), row);
    }
  }
}

}  // namespace

AttentionCall::AttentionCall(const AttentionCase& c, const Edit& edit)
    : case_(checked(c)),
      queries_(c.queries, c.mode, c.batch),
      keys_(c.keys, c.mode, c.batch),
      q_(queries_.shape(c.num_heads_kv * c.head_ratio, c.head_dim_qk, 2), c.q.layout, Role::kInput),
      k_(keys_.shape(c.num_heads_kv, c.head_dim_qk, 2), c.k.layout, Role::kInput),
      v_(keys_.shape(c.num_heads_kv, c.head_dim_v, 2), c.v.layout, Role::kInput),
      o_(queries_.shape(q_.heads(), c.head_dim_v, 2), c.o, Role::kOutput),
      lse_(queries_.shape(q_.heads(), 1, 4), c.lse_layout, Role::kOutput),
      host_args_(args_in(Memory::kHost)),
      device_args_(args_in(Memory::kDevice)) {
  fill(q_, queries_, c.q.values, 1);
  fill(k_, keys_, c.k.values, 2);
  fill(v_, keys_, c.v.values, 3);
  if (edit) edit(q_.view(Memory::kHost), k_.view(Memory::kHost), v_.view(Memory::kHost));
  for (Tensor* input : {&q_, &k_, &v_}) input->buffer().upload();
  if (c.workspace) add_workspace();
}

const reference::AttentionResult& AttentionCall::expected() {
  if (!expected_) {
    expected_ = reference::attention_forward(host_args_, reference::Processor::kDevice);
  }
  return *expected_;
}

const ForwardInstance* AttentionCall::chosen() const {
  const ForwardChoice choice = explain_attention_forward(device_args_);
  reference::throw_if_error(choice.status);
  return choice.chosen;
}

std::vector<const ForwardInstance*> AttentionCall::servers() const {
  std::vector<const ForwardInstance*> instances;
  for (const ForwardCandidate& candidate : explain_attention_forward(device_args_).candidates) {
    if (candidate.refusal == nullptr) instances.push_back(candidate.instance);
  }
  return instances;
}

Verdict AttentionCall::run(const ForwardInstance* instance) {
  const ScopedOptions wave_order({.seed = case_.seed});
  Status status = instance != nullptr ? attention_forward(device_args_, *instance)
                                      : attention_forward(device_args_);
  if (status.ok()) status = runtime::synchronize(nullptr);
  if (status.ok()) return check();
  // A GPU that has faulted refuses all further work, so only the emulator can be tidied.
  if (kEmulated) static_cast<void>(check());
  return {.failure = status.message()};
}

Verdict AttentionCall::check() {
  for (Tensor* output : {&o_, &lse_}) output->buffer().download();
  Verdict verdict = reference::compare(expected(), host_args_);
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  for (Tensor* output : {&o_, &lse_}) output->buffer().poison();
  return verdict;
}

bool AttentionCall::outputs_untouched() const {
  return o_.buffer().device_matches_host() && lse_.buffer().device_matches_host();
}

AttentionArgs AttentionCall::args_in(Memory memory) const {
  const auto output = [&](const Tensor& tensor) {
    TensorView<void> view = tensor.view(memory);
    if (case_.mode == Mode::kGroup) view.batch_stride = kUnusedStride;
    return view;
  };
  const auto input = [&](const Tensor& tensor) -> TensorView<const void> {
    const TensorView<void> view = output(tensor);
    return {view.data, view.batch_stride, view.head_stride, view.row_stride};
  };
  const TensorView<void> lse = case_.lse ? output(lse_) : TensorView<void>{};
  return {.dtype = case_.dtype,
          .batch = case_.batch,
          .num_heads_q = q_.heads(),
          .num_heads_kv = case_.num_heads_kv,
          .head_dim_qk = case_.head_dim_qk,
          .head_dim_v = case_.head_dim_v,
          .queries = queries_.sequences(memory),
          .keys = keys_.sequences(memory),
          .q = input(q_),
          .k = input(k_),
          .v = input(v_),
          .o = output(o_),
          .lse = {static_cast<float*>(lse.data), lse.batch_stride, lse.head_stride},
          .scale = case_.scale,
          .mask = case_.mask,
          .pipeline = case_.pipeline};
}

void AttentionCall::fill(Tensor& tensor, const SequenceTable& table, const Values& values,
                         int stream) {
  Random random(case_.seed, stream);
  for_each_live_row(tensor, table, case_.batch, [&](std::byte* bytes, int row) {
    fill_row({reinterpret_cast<std::uint16_t*>(bytes), tensor.row_bytes() / 2}, case_.dtype, values,
             row, random);
  });
}

void AttentionCall::add_workspace() {
  const std::size_t bytes = attention_forward_workspace_bytes(device_args_);
  workspace_.emplace(std::vector{ByteRange{0, static_cast<std::int64_t>(bytes)}}, Role::kOutput);
  Random random(case_.seed);
  for (std::byte& byte : std::span(workspace_->host(), bytes)) {
    byte = static_cast<std::byte>(random.bits());
  }
  workspace_->upload();
  device_args_.workspace = {workspace_->device(), bytes};
}

// Poisons, in the mirrors, all that the call may write. Whatever is then not poison, it may not.
std::string AttentionCall::stray_write() {
  for (const auto& [name, output] : {std::pair{"O", &o_}, {"LSE", &lse_}}) {
    const std::size_t bytes = output == &o_ || case_.lse ? output->row_bytes() : 0;
    for_each_live_row(*output, queries_, case_.batch,
                      [&](std::byte* row, int /*index*/) { std::memset(row, kPoisonByte, bytes); });
    if (const auto element = output->first_written()) {
      return name + (" was written outside its rows, at element " + std::to_string(*element));
    }
  }
  if (workspace_) {
    workspace_->download();
    std::memset(workspace_->host(), kPoisonByte, device_args_.workspace.bytes);
    if (const auto byte = workspace_->first_written()) {
      return "the workspace was overrun, at byte " + std::to_string(*byte);
    }
  }
  for (const auto& [name, input] : {std::pair{"Q", &q_}, {"K", &k_}, {"V", &v_}}) {
    if (!input->buffer().device_matches_host()) return name + std::string(" was overwritten");
  }
  return queries_.intact() && keys_.intact() ? "" : "an array of lengths was overwritten";
}

}  // namespace kiln::test
