#include "support/attention_call.hpp"

#include <utility>

#include "kiln/host/runtime.hpp"
#include "support/rules.hpp"
#include "support/targets.hpp"

namespace kiln::test {

AttentionCall::AttentionCall(const AttentionCase& c, const Edit& edit)
    : seed_(c.seed),
      tensors_(checked(c), edit),
      host_args_(tensors_.args_in(Memory::kHost)),
      device_args_(tensors_.args_in(Memory::kDevice)) {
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
  const ScopedOptions wave_order({.seed = seed_});
  Status status = instance != nullptr ? attention_forward(device_args_, *instance)
                                      : attention_forward(device_args_);
  if (status.ok()) status = runtime::synchronize(nullptr);
  if (status.ok()) return check(instance);
  // A GPU that has faulted refuses all further work, so only the emulator can be tidied.
  if (kEmulated) static_cast<void>(check(instance));
  return {.failure = status.message()};
}

Verdict AttentionCall::check(const ForwardInstance* instance) {
  if (instance == nullptr) instance = explain_attention_forward(device_args_).chosen;
  reference::Arithmetic arithmetic;
  if (instance != nullptr) {
    arithmetic = reference::Arithmetic::of(instance->config.family, instance->config.pipeline);
  }
  tensors_.download_outputs();
  Verdict verdict = reference::compare(expected(), host_args_, arithmetic);
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  tensors_.poison_outputs();
  return verdict;
}

void AttentionCall::add_workspace() {
  workspace_.emplace(attention_forward_workspace_bytes(device_args_), seed_);
  device_args_.workspace = workspace_->view();
}

std::string AttentionCall::stray_write() {
  const std::string overrun = workspace_ ? workspace_->overrun() : "";
  return overrun.empty() ? tensors_.stray_write() : overrun;
}

}  // namespace kiln::test
