#include "support/backward_call.hpp"

#include <stdexcept>
#include <utility>

#include "kiln/host/runtime.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

// Backward gets random bytes of its own, so that forward's cannot answer for them.
AttentionCase forward_of(const BackwardCase& c) {
  if (const std::string flaw = flaw_of(c); !flaw.empty()) throw std::invalid_argument(flaw);
  AttentionCase forward = c.forward;
  forward.lse = true;
  forward.dropout.store = false;
  return forward;
}

}  // namespace

BackwardCall::BackwardCall(const BackwardCase& c, const AttentionCall::Edit& edit)
    : case_(c),
      tensors_(forward_of(c), edit),
      gradients_(c),
      host_args_(gradients_.args_in(Memory::kHost, tensors_.args_in(Memory::kHost))),
      device_args_(gradients_.args_in(Memory::kDevice, tensors_.args_in(Memory::kDevice))) {
  run_forward();
  if (c.delta && c.sums != Sums::kWorkspace) return;
  workspace_.emplace(attention_backward_workspace_bytes(device_args_), c.forward.seed);
  device_args_.workspace = workspace_->view();
}

void BackwardCall::run_forward() {
  AttentionArgs args = tensors_.args_in(Memory::kDevice);
  args.pipeline = Pipeline::kAuto;
  reference::throw_if_error(attention_forward(args));
  reference::throw_if_error(runtime::synchronize(nullptr));
  tensors_.download_outputs();
}

const reference::GradientResult& BackwardCall::expected() {
  if (!expected_) {
    expected_ = reference::attention_gradients(host_args_, reference::Processor::kDevice);
  }
  return *expected_;
}

const BackwardInstance* BackwardCall::chosen() const {
  const BackwardChoice choice = explain_attention_backward(device_args_);
  reference::throw_if_error(choice.status);
  return choice.chosen;
}

std::vector<const BackwardInstance*> BackwardCall::servers() const {
  std::vector<const BackwardInstance*> instances;
  for (const auto& [instance, refusal] : explain_attention_backward(device_args_).candidates) {
    if (refusal == nullptr) instances.push_back(instance);
  }
  return instances;
}

Status BackwardCall::launch(const BackwardInstance* instance, std::uint64_t wave_order) {
  const ScopedOptions options({.seed = wave_order});
  KILN_RETURN_IF_ERROR(instance != nullptr ? attention_backward(device_args_, *instance)
                                           : attention_backward(device_args_));
  return runtime::synchronize(nullptr);
}

std::vector<std::byte> BackwardCall::bits_of(const BackwardInstance* instance,
                                             std::uint64_t wave_order) {
  reference::throw_if_error(launch(instance, wave_order));
  gradients_.download_outputs();
  std::vector<std::byte> bits = gradients_.bits();
  gradients_.reset_outputs();
  return bits;
}

Verdict BackwardCall::run(const BackwardInstance* instance) {
  if (const Status status = launch(instance, case_.forward.seed); !status.ok()) {
    // A GPU that has faulted refuses all further work, so only the emulator can be tidied.
    if (kEmulated) gradients_.reset_outputs();
    return {.failure = status.message()};
  }
  if (!case_.deterministic && !case_.forward.batch_invariant) return check();
  gradients_.download_outputs();
  const std::vector<std::byte> bits = gradients_.bits();
  Verdict verdict = check();
  if (verdict.ok() && bits_of(instance, case_.forward.seed + 1) != bits) {
    verdict.failure = "a second run gave other bits";
  }
  return verdict;
}

Verdict BackwardCall::check() {
  using enum reference::Rule;
  const auto arithmetic =
      reference::Arithmetic::of(family_of(current_device().target), Pipeline::kV2);
  gradients_.download_outputs();
  Verdict verdict = reference::compare(expected(), host_args_,
                                       case_.strict ? kThreeTimes : kThreeTimesOrRoundings,
                                       arithmetic, reference::Processor::kDevice);
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  gradients_.reset_outputs();
  return verdict;
}

std::string BackwardCall::stray_write() {
  if (std::string overrun = workspace_ ? workspace_->overrun() : ""; !overrun.empty()) {
    return overrun;
  }
  if (!tensors_.outputs_untouched()) return "O or the LSE was overwritten";
  const std::string input = tensors_.stray_write();
  tensors_.download_outputs();
  return input.empty() ? gradients_.stray_write() : input;
}

}  // namespace kiln::test
