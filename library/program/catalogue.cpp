#include "catalogue.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "commands.hpp"
#include "kiln/kernel/gemm/helper_params.hpp"

namespace kiln::program {
namespace {

template <class Instance>
void add_entries(std::vector<Entry>& entries, std::string_view operation,
                 std::span<const Instance> instances) {
  for (const Instance& instance : instances) {
    entries.push_back({operation, instance.name, &instance});
  }
}

void add_helpers(std::vector<Entry>& entries, const GemmHelpers& own) {
  const auto add = [&](Helper::Job job, const char* name) {
    entries.push_back({"helper", name, Helper{job, own.family}});
  };
  add(Helper::Job::kPack, own.pack.name);
  add(Helper::Job::kUnpack, own.unpack.name);
  add(Helper::Job::kQuantize, own.quantize.name);
  for (const char* name : {own.sort.name, own.spread.name, own.mark.name, own.combine.name}) {
    add(Helper::Job::kInLayer, name);
  }
}

bool matches(const std::string& pattern, const Entry& entry) {
  return fnmatch(pattern.c_str(), entry.name, 0) == 0;
}

}  // namespace

std::vector<Entry> catalogue(std::span<const std::string> patterns) {
  std::vector<Entry> entries;
  add_entries(entries, "attention", attention_forward_instances());
  add_entries(entries, "backward", attention_backward_instances());
  add_entries(entries, "append", append_instances());
  add_entries(entries, "merge", merge_instances());
  add_entries(entries, "gemm", gemm_instances());
  for (const GemmHelpers& helpers : gemm_helpers()) add_helpers(entries, helpers);
  if (patterns.empty()) return entries;

  for (const std::string& pattern : patterns) {
    if (pattern.starts_with('-')) {
      throw std::invalid_argument(pattern + ": there is no such flag; see --help");
    }
    if (std::ranges::none_of(entries, [&](const Entry& each) { return matches(pattern, each); })) {
      throw std::runtime_error("'" + pattern + "' matches the whole name of no instance");
    }
  }
  std::erase_if(entries, [&](const Entry& entry) {
    return std::ranges::none_of(patterns, [&](const auto& each) { return matches(each, entry); });
  });
  return entries;
}

int list(Words words) {
  for (const Entry& entry : catalogue(words)) std::cout << entry.name << '\n';
  return kExitSuccess;
}

}  // namespace kiln::program
