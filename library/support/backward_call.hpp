// A backward case made real, in the manner of an AttentionCall. Its O and LSE come from the forward
// kernel that the dispatcher chooses.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kiln/attention_backward_instances.hpp"
#include "kiln/reference/gradients.hpp"
#include "support/attention_call.hpp"
#include "support/backward_case.hpp"
#include "support/gradient_tensors.hpp"
#include "support/guarded_workspace.hpp"

namespace kiln::test {

class BackwardCall {
 public:
  // Runs forward on the current target. Throws if that fails, or if the case has a flaw.
  explicit BackwardCall(const BackwardCase& c, const AttentionCall::Edit& edit = {});

  const AttentionBackwardArgs& args() const { return device_args_; }
  const AttentionBackwardArgs& host_args() const { return host_args_; }
  const reference::GradientResult& expected();

  // Among the main kernels. chosen() throws if the dispatcher refuses the call.
  const BackwardInstance* chosen() const;
  std::vector<const BackwardInstance*> servers() const;

  // Runs the instance, or with none the dispatcher, and checks the result. A deterministic case
  // runs twice, with the emulator's waves in two orders, and must give the same bits.
  Verdict run(const BackwardInstance* instance = nullptr);

  // Judges the outputs, and that nothing else was written. Then makes them ready for another call.
  Verdict check();

  // Runs the instance with the waves in that order, and gives its gradients unjudged.
  std::vector<std::byte> bits_of(const BackwardInstance* instance, std::uint64_t wave_order);

  bool outputs_untouched() const { return gradients_.outputs_untouched(); }

 private:
  void run_forward();
  Status launch(const BackwardInstance* instance, std::uint64_t wave_order);
  std::string stray_write();

  BackwardCase case_;
  AttentionTensors tensors_;
  GradientTensors gradients_;
  std::optional<GuardedWorkspace> workspace_;
  AttentionBackwardArgs host_args_;
  AttentionBackwardArgs device_args_;
  std::optional<reference::GradientResult> expected_;
};

}  // namespace kiln::test
