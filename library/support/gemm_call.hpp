// A GEMM case made real: its tensors on the device, its float64 answer, and the checks between
// them.
//
//   GemmCall call({.m = 3, .product = {.n = 40, .k = 72}});
//   for (const GemmInstance* instance : call.servers()) verdict = call.run(instance);
//
// or, to launch it some other way: launch(call.args()), wait for it, then call.check().
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kiln/gemm_instances.hpp"
#include "kiln/reference/gemm.hpp"
#include "support/gemm_case.hpp"
#include "support/gemm_tensors.hpp"
#include "support/guarded_workspace.hpp"

namespace kiln::test {

using reference::Verdict;

template <class Case, class Args>
class ProductCall {
 public:
  // For the current target. Throws std::invalid_argument if the case has a flaw.
  explicit ProductCall(const Case& c);

  const Args& args() const { return device_args_; }
  // The same call on the host's copies.
  const Args& host_args() const { return host_args_; }

  // After a change to the inputs on both sides.
  void forget_expected() { expected_ = {}; }

  // The dispatcher's choice; of a layer, for its first product. Throws if it refuses the call.
  const GemmInstance* chosen() const;
  // None for a layer, which cannot be given an instance.
  std::vector<const GemmInstance*> servers() const;

  // Only enqueues the call: on the instance, or with none through the dispatcher.
  Status launch(const GemmInstance* instance = nullptr, Stream stream = nullptr) const;
  // Judges C as the result of that launch, and that nothing else was written. Then makes it poison.
  Verdict check(const GemmInstance* instance = nullptr);
  Verdict run(const GemmInstance* instance = nullptr);

  // Those of C's rows at the last check.
  const std::vector<std::byte>& bits() const { return tensors_.bits(); }
  bool outputs_untouched() const { return tensors_.outputs_untouched(); }
  // In place of check(), if the results are not defined: what was written outside C.
  std::string damage();

 private:
  const reference::GemmResult& expected_of(const GemmInstance* instance);

  Case case_;
  GemmTensors tensors_;
  std::optional<GuardedWorkspace> workspace_;
  Args host_args_;
  Args device_args_;
  std::array<std::optional<reference::GemmResult>, 4>
      expected_;  // By each product's fp8_tensor_core.
  int runs_ = 0;
};

using GemmCall = ProductCall<GemmCase, GemmArgs>;
using MoeCall = ProductCall<MoeCase, MoeGemmArgs>;
using LayerCall = ProductCall<LayerCase, FusedMoeArgs>;

}  // namespace kiln::test
