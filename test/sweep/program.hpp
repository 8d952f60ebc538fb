// A sweep's main(), for a list of operations.
#pragma once

#include <exception>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep/options.hpp"
#include "sweep/sweep.hpp"

namespace kiln::test {

template <class... Operation>
struct OperationList {
  static void print_fields() {
    const auto print = []<class Case>(const Case& c) {
      std::cout << "\nThe fields of " << Case::kOperation << ", and their defaults:\n";
      for (const std::string& word : words_of(c)) std::cout << "  " << word << '\n';
    };
    (print(typename Operation::Case{}), ...);
  }

  // With no name, the operations take turns.
  static void draw_and_run(Sweep& sweep, const std::string& name, int index, Target target) {
    using Step = void (Sweep::*)(int, Target);
    constexpr Step kSteps[] = {&Sweep::draw_and_run<Operation>...};
    (sweep.*kSteps[name.empty() ? index % sizeof...(Operation) : place_of(name)])(index, target);
  }

  static std::size_t place_of(const std::string& name) {
    constexpr const char* kNames[] = {Operation::Case::kOperation...};
    for (std::size_t place = 0; place < sizeof...(Operation); ++place) {
      if (name == kNames[place]) return place;
    }
    throw std::invalid_argument(name + ": there is no such operation; see --help");
  }

  static void replay(Sweep& sweep, std::span<const std::string> words, Target target) {
    using Step = void (*)(Sweep&, std::span<const std::string>, Target);
    constexpr Step kSteps[] = {&replay_as<Operation>...};
    kSteps[place_of(words.front())](sweep, words.subspan(1), target);
  }

  template <class One>
  static void replay_as(Sweep& sweep, std::span<const std::string> fields, Target target) {
    sweep.run<One>(parse_record<typename One::Case>(fields), target);
  }
};

template <class Operations>
int run_sweep(const char* program, const SweepOptions& options) {
  if (options.help) {
    std::cout << sweep_usage(program);
    Operations::print_fields();
    return 0;
  }
  print_note_on_fatal_signals();
  const std::vector<Target> chosen = options.target ? std::vector{*options.target} : targets();
  Sweep sweep(options, std::cout);
  if (!options.replay.empty()) {
    for (const Target target : chosen) Operations::replay(sweep, options.replay, target);
  }
  for (int index = 0; options.replay.empty() && index < options.count; ++index) {
    for (const Target target : chosen) {
      if (!sweep.should_stop()) Operations::draw_and_run(sweep, options.operation, index, target);
    }
  }
  return sweep.finish() ? 0 : 1;
}

template <class... Operation>
int sweep_main(const char* program, int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    return run_sweep<OperationList<Operation...>>(program, parse_options(words));
  } catch (const std::invalid_argument& error) {
    std::cerr << program << ": " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace kiln::test
