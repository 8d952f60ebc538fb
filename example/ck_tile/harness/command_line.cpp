#include "harness/command_line.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <new>
#include <sstream>

#include "ck_tile/host/text.hpp"

namespace kiln::example {

namespace {

void print_help(std::span<const Flag> flags) {
  std::cout << "Flags, with their defaults:\n";
  for (const Flag& flag : flags) {
    const auto usage = std::string("-").append(flag.name).append("=").append(flag.default_value);
    std::cout << "  " << std::left << std::setw(24) << usage << ' ' << flag.help << '\n';
  }
  std::cout << "With --stdin, each line of the input adds flags for one run.\n";
}

int run_once(std::span<const Flag> flags, std::span<const std::string_view> arguments,
             const Run& run, const FailureStyle& style) {
  const auto fail = [&](int exit_code, const char* reason) {
    std::cerr << style.prefix << reason << '\n';
    return exit_code;
  };
  const auto asks_for_help = [](std::string_view word) { return word == "-?" || word == "--help"; };
  try {
    if (std::ranges::none_of(arguments, asks_for_help)) return run(CommandLine(flags, arguments));
    print_help(flags);
    return style.usage_code;
  } catch (const UsageError& error) {
    return fail(style.usage_code, error.what());
  } catch (const std::bad_alloc&) {
    return fail(style.failure_code, "the host has too little memory for these sizes");
  } catch (const std::exception& error) {
    return fail(style.failure_code, error.what());
  }
}

// Starting a process on a GPU takes far longer than a small run does.
int run_each_line(std::span<const Flag> flags, const std::vector<std::string_view>& common,
                  const Run& run, const FailureStyle& style) {
  int worst = kExitSuccess;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream text(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
    std::vector<std::string_view> arguments = common;
    arguments.insert(arguments.end(), words.begin(), words.end());
    const int exit_code = run_once(flags, arguments, run, style);
    std::cout << "exit:" << exit_code << '\n' << std::flush;
    worst = std::max(worst, exit_code);
  }
  return worst;
}

}  // namespace

CommandLine::CommandLine(std::span<const Flag> flags, std::span<const std::string_view> arguments) {
  for (const Flag& flag : flags) {
    values_[flag.name] = {std::string(flag.default_value), flag.default_value};
  }
  for (const std::string_view argument : arguments) {
    const auto equals = argument.find('=');
    if (!argument.starts_with('-') || equals == std::string_view::npos) {
      throw UsageError(std::string(argument) + ": expected -flag=value; -? lists the flags");
    }
    const auto found = values_.find(argument.substr(1, equals - 1));
    if (found == values_.end()) {
      throw UsageError(std::string(argument) + ": unknown flag; -? lists the flags");
    }
    found->second.text = argument.substr(equals + 1);
  }
}

const CommandLine::Value& CommandLine::value_of(std::string_view name) const {
  return values_.at(name);
}

const std::string& CommandLine::text(std::string_view name) const { return value_of(name).text; }

bool CommandLine::is_default(std::string_view name) const {
  return text(name) == value_of(name).default_text;
}

bool CommandLine::boolean(std::string_view name) const {
  const std::string& value = text(name);
  if (value == "t" || value == "true") return true;
  if (value == "f" || value == "false") return false;
  const auto number = upstream::parse_number<int>(value);
  if (!number) misread(name, "expected 0, 1, t, f, true or false");
  return *number != 0;
}

int CommandLine::integer(std::string_view name, int least, int most) const {
  const auto value = upstream::parse_number<int>(text(name));
  if (!value) misread(name, "expected a 32-bit integer");
  return within(name, *value, least, most);
}

std::vector<int> CommandLine::integers(std::string_view name, int least, int most) const {
  const auto values = upstream::parse_numbers<int>(text(name));
  if (!values) misread(name, "expected 32-bit integers with commas between");
  for (const int value : *values) within(name, value, least, most);
  return *values;
}

std::uint64_t CommandLine::unsigned64(std::string_view name) const {
  const auto value = upstream::parse_number<std::uint64_t>(text(name));
  if (!value) misread(name, "expected an unsigned 64-bit integer");
  return *value;
}

float CommandLine::real(std::string_view name) const {
  const auto value = upstream::parse_number<float>(text(name));
  if (!value || !std::isfinite(*value)) misread(name, "expected a finite 32-bit float");
  return *value;
}

int CommandLine::within(std::string_view name, int value, int least, int most) const {
  if (value < least) reject(name, "must be at least " + std::to_string(least));
  if (value > most) reject(name, "must be at most " + std::to_string(most));
  return value;
}

std::string CommandLine::quote(std::string_view name) const {
  return std::string("-").append(name).append("=").append(text(name));
}

void CommandLine::misread(std::string_view name, const std::string& reason) const {
  throw UsageError(quote(name) + ": " + reason);
}

void CommandLine::reject(std::string_view name, const std::string& reason) const {
  throw std::runtime_error(quote(name) + ": " + reason);
}

void CommandLine::ignore(std::initializer_list<std::string_view> names,
                         std::string_view reason) const {
  for (const std::string_view name : names) {
    if (!is_default(name))
      std::cerr << "warning: " << quote(name) << ": ignored, " << reason << '\n';
  }
}

int run_program(std::span<const Flag> flags, int argc, const char* const* argv, const Run& run,
                const FailureStyle& style) {
  std::vector<std::string_view> arguments(argv + std::min(argc, 1), argv + argc);
  const bool from_input = std::erase(arguments, "--stdin") > 0;
  return from_input ? run_each_line(flags, arguments, run, style)
                    : run_once(flags, arguments, run, style);
}

}  // namespace kiln::example
