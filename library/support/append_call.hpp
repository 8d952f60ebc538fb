// An AppendCase made real, in the manner of AttentionCall. The whole cache starts as poison.
#pragma once

#include <functional>
#include <vector>

#include "kiln/kernel/attention/append_params.hpp"
#include "support/append_case.hpp"
#include "support/tensor_set.hpp"

namespace kiln::test {

class AppendCall : public TensorSet {
 public:
  // For the current target. Throws std::invalid_argument if the case has a flaw.
  explicit AppendCall(const AppendCase& c);

  const AppendArgs& args() const { return device_args_; }
  const AppendArgs& host_args() const { return host_args_; }
  // Changes the call on both sides.
  void edit(const std::function<void(AppendArgs&)>& change);

  // The one instance that takes the call, if it is built.
  std::vector<const AppendInstance*> servers() const;

  reference::Verdict run(const AppendInstance* instance = nullptr);

 private:
  void add_queries();
  void add_angles();
  AppendArgs args_in(Memory memory) const;
  void start_outputs();
  reference::Verdict check();

  AppendCase case_;
  SequenceTable keys_;  // With the new rows.
  AppendArgs host_args_;
  AppendArgs device_args_;
};

}  // namespace kiln::test
