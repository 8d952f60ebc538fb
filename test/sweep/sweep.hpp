// The differential sweep, for any operation. An Operation names:
//
//   Case                            a record (support/fields.hpp), with an overload of flaw_of()
//   Call                            made from a Case; has servers() and run(instance)
//   aim(Random&, target, name)      the instance to draw a call for, or null
//   draw(Random&, max_length, aim)  a valid Case
#pragma once

#include <chrono>
#include <ostream>
#include <string>

#include "support/attention_case.hpp"
#include "support/random.hpp"
#include "support/targets.hpp"
#include "sweep/options.hpp"
#include "sweep/report.hpp"
#include "sweep/shrink.hpp"

namespace kiln::test {

class Sweep {
 public:
  Sweep(const SweepOptions& options, std::ostream& out) : options_(options), out_(out) {}

  // Call number `index` depends only on the options, the target and the build's instances.
  template <class Operation>
  void draw_and_run(int index, Target target) {
    const ScopedOptions scope({.target = target});
    Random random(options_.seed, index);
    const auto aim = Operation::aim(random, target, options_.instance);
    const auto c = Operation::draw(random, options_.max_length, aim);
    const std::string culprit = run<Operation>(c, target);
    if (!culprit.empty()) print_shrunk<Operation>(c, target, culprit);
  }

  // Returns the first instance that fails, if one does.
  template <class Operation>
  std::string run(const typename Operation::Case& c, Target target) {
    const ScopedOptions scope({.target = target});
    note_running(replay_command(c, target));
    typename Operation::Call call(c);
    ++coverage_.calls;
    for (const auto* instance : servers_of(call)) {
      const std::string name = instance != nullptr ? instance->name : "";
      if (!options_.instance.empty() && name != options_.instance) continue;
      const std::string command = replay_command(c, target, name);
      note_running(command);
      const reference::Verdict verdict = call.run(instance);
      coverage_.add(instance != nullptr ? name : kDispatcher, verdict);
      if (verdict.ok()) continue;
      ++coverage_.failures;
      out_ << "FAILED: " << verdict.failure << "\n  " << command << '\n' << std::flush;
      return instance != nullptr ? name : kDispatcher;
    }
    return "";
  }

  bool should_stop() const { return out_of_time() || coverage_.failures >= options_.max_failures; }

  // Prints the summary, and says whether the sweep passed.
  bool finish() const {
    coverage_.print(out_, elapsed_seconds());
    if (coverage_.total.runs == 0) out_ << "No instance that was asked for served a call.\n";
    return coverage_.failures == 0 && coverage_.total.runs > 0;
  }

 private:
  static constexpr const char* kDispatcher = "(the dispatcher)";

  // Last comes the dispatcher, which alone divides a call among several kernels.
  static auto servers_of(const auto& call) {
    auto instances = call.servers();
    instances.push_back(nullptr);
    return instances;
  }

  template <class Operation>
  void print_shrunk(const typename Operation::Case& c, Target target, const std::string& culprit) {
    const ScopedOptions scope({.target = target});
    std::string report;
    shrink(c, [&](const typename Operation::Case& smaller) {
      if (out_of_time()) return false;
      const std::string command =
          replay_command(smaller, target, culprit == kDispatcher ? "" : culprit);
      note_running(command);
      typename Operation::Call call(smaller);
      for (const auto* instance : servers_of(call)) {
        if ((instance != nullptr ? instance->name : kDispatcher) != culprit) continue;
        const reference::Verdict verdict = call.run(instance);
        if (!verdict.ok()) report = "SHRUNK: " + verdict.failure + "\n  " + command + "\n";
        return !verdict.ok();
      }
      return false;
    });
    out_ << report << std::flush;
  }

  double elapsed_seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  bool out_of_time() const { return options_.seconds && elapsed_seconds() > *options_.seconds; }

  SweepOptions options_;
  std::ostream& out_;
  Coverage coverage_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace kiln::test
