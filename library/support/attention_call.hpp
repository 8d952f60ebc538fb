// A case made real: its tensors on the device, its float64 answer, and the checks between them.
//
//   AttentionCall call(c);
//   for (const ForwardInstance* instance : call.servers()) verdict = call.run(instance);
//
// or, to launch it some other way: launch(call.args()), wait for it, then call.check().
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/attention_instances.hpp"
#include "kiln/reference/attention.hpp"
#include "support/attention_case.hpp"
#include "support/attention_tensors.hpp"
#include "support/guarded_workspace.hpp"

namespace kiln::test {

using reference::Verdict;

class AttentionCall {
 public:
  using Edit = AttentionTensors::Edit;

  // For the current target. Throws std::invalid_argument if the case has a flaw.
  explicit AttentionCall(const AttentionCase& c, const Edit& edit = {});

  const AttentionArgs& args() const { return device_args_; }
  // The same call on the host's copies, for reading the inputs.
  const AttentionArgs& host_args() const { return host_args_; }
  const reference::AttentionResult& expected();
  // After a change to the inputs on both sides.
  void forget_expected() { expected_.reset(); }

  // The dispatcher's choice. Throws if it refuses the call.
  const ForwardInstance* chosen() const;
  std::vector<const ForwardInstance*> servers() const;

  // Runs the instance, or with none the dispatcher, and checks the result.
  Verdict run(const ForwardInstance* instance = nullptr);

  // Judges the outputs as those of the instance, or with none of the dispatcher's choice, and that
  // nothing else was written. Then makes them poison again.
  Verdict check(const ForwardInstance* instance = nullptr);

  bool outputs_untouched() const { return tensors_.outputs_untouched(); }

 private:
  void add_workspace();
  std::string stray_write();

  std::uint64_t seed_;
  AttentionTensors tensors_;
  std::optional<GuardedWorkspace> workspace_;
  AttentionArgs host_args_;
  AttentionArgs device_args_;
  std::optional<reference::AttentionResult> expected_;
};

}  // namespace kiln::test
