// Makes a failing case smaller, a field at a time, for as long as it still fails. It knows fields
// only by their types, so a new option or operation needs nothing here.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <string>
#include <type_traits>
#include <vector>

#include "support/fields.hpp"

namespace kiln::test {

// What to try in place of a value, boldest first. Each is the default or nearer to zero, and the
// default has none, so shrinking ends.
template <class T>
std::vector<T> simpler(const T& value, const T& standard) {
  if (value == standard) return {};
  std::vector<T> values{standard};
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    const T sign = value < 0 ? -1 : 1;
    for (const T step : {std::abs(value) / 2, T{64}, T{8}, T{1}}) {
      if (step > 0 && step <= std::abs(value)) values.push_back(value - sign * step);
    }
  }
  return values;
}

template <class T>
std::vector<std::vector<T>> simpler(const std::vector<T>& list, const std::vector<T>& standard) {
  std::vector<std::vector<T>> lists;
  for (std::size_t i = 0; list.size() > 1 && i < list.size(); ++i) {
    std::vector<T>& shorter = lists.emplace_back(list);
    shorter.erase(shorter.begin() + i);
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    for (const T& value : simpler(list[i], standard.front())) lists.emplace_back(list)[i] = value;
  }
  return lists;
}

// The simpler values of one field, as `name=value`.
template <class Case>
std::vector<std::string> simpler_words(Case c, const std::string& default_word) {
  std::vector<std::string> words;
  c.for_each_field([&]<class T>(const std::string& name, const T& value) {
    if (!default_word.starts_with(name + "=")) return;
    for (const auto& next : simpler(value, Text<T>::parse(default_word.substr(name.size() + 1)))) {
      words.push_back(name + "=" + print_value<T>(next));
    }
  });
  return words;
}

// `fails(case)` is asked only about valid cases.
template <class Case, class Fails>
Case shrink(Case c, Fails fails) {
  const auto shrink_field = [&](const std::string& default_word) {
    for (const std::string& word : simpler_words(c, default_word)) {
      Case smaller = c;
      set_field(smaller, word);
      if (flaw_of(smaller).empty() && fails(smaller)) {
        c = smaller;
        return true;
      }
    }
    return false;
  };
  for (bool progress = true; progress;) {
    progress = false;
    for (const std::string& default_word : words_of(Case{})) {
      while (shrink_field(default_word)) progress = true;
    }
  }
  return c;
}

}  // namespace kiln::test
