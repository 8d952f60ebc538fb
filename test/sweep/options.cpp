#include "sweep/options.hpp"

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "support/fields.hpp"

namespace kiln::test {
namespace {

template <class T>
T positive(std::string_view text) {
  const T value = Text<T>::parse(text);
  if (!(value > 0)) throw std::invalid_argument("must be positive");
  return value;
}

int length_limit(std::string_view text) {
  const int length = positive<int>(text);
  if (length > 1 << 20) throw std::invalid_argument("must be at most 1048576");
  return length;
}

Target available_target(std::string_view text) {
  std::string choices;
  for (const Target target : targets()) {
    if (name_of(target) == text) return target;
    choices.append(" ").append(name_of(target));
  }
  throw std::invalid_argument("this build and machine have only" + choices);
}

// Returns whether the flag is one that only drawing uses.
bool set_flag(SweepOptions& options, const std::string& flag, std::string_view text) {
  if (flag == "--target") {
    options.target = available_target(text);
    return false;
  }
  if (flag == "--instance") {
    if (text.empty()) throw std::invalid_argument("needs a name");
    options.instance = text;
    return false;
  }
  if (flag == "--seed") {
    options.seed = Text<std::uint64_t>::parse(text);
  } else if (flag == "--operation") {
    if (text.empty()) throw std::invalid_argument("needs a name");
    options.operation = text;
  } else if (flag == "--count") {
    options.count = positive<int>(text);
  } else if (flag == "--max-length") {
    options.max_length = length_limit(text);
  } else if (flag == "--seconds") {
    options.seconds = positive<double>(text);
  } else if (flag == "--max-failures") {
    options.max_failures = positive<int>(text);
  } else {
    throw std::invalid_argument("there is no such flag; see --help");
  }
  return true;
}

}  // namespace

std::string sweep_usage(const std::string& program) {
  return "Draws random calls, runs each on every instance that can serve it and through the "
         "dispatcher,\nand compares with float64.\n\n  " +
         program +
         " [flags]                              draw calls, and shrink those that fail\n  " +
         program + R"( [flags] OPERATION [field=value ...]  run one call

  --target=NAME     only this target (default: each one that the build can run)
  --instance=NAME   only this instance, on calls drawn to suit it

When drawing:
  --operation=NAME  only this operation (default: they take turns)
  --seed=N          (default 0)
  --count=N         calls for each target (default 100)
  --max-length=N    the longest sequence or side (default 300 on the emulator, else 4000)
  --seconds=X       start no call, and shrink no further, after this long
  --max-failures=N  stop after this many failing calls (default 3)

Exits with 0 if every run was right, 1 if one was not or none was made, and 2 for a wrong command.
)";
}

SweepOptions parse_options(std::span<const std::string> words) {
  SweepOptions options;
  std::string drawing_flag;
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (!word.starts_with('-')) {
      options.replay.push_back(word);
    } else {
      try {
        const std::string text = word.substr(std::min(flag.size() + 1, word.size()));
        if (set_flag(options, flag, text)) drawing_flag = flag;
      } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(flag + ": " + error.what());
      }
    }
  }
  if (!options.replay.empty() && !drawing_flag.empty()) {
    throw std::invalid_argument(drawing_flag + ": has no meaning when one call is given");
  }
  return options;
}

}  // namespace kiln::test
