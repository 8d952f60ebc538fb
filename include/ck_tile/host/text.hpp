// Strict parsing for upstream's option texts, such as "b:128,0".
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

namespace kiln::upstream {

// Nothing unless the whole text is a number that T can hold.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

// Nothing unless every item between the commas is a number.
template <class T>
std::optional<std::vector<T>> parse_numbers(std::string_view text) {
  std::vector<T> values;
  while (true) {
    const auto comma = text.find(',');
    const auto value = parse_number<T>(text.substr(0, comma));
    if (!value) return std::nullopt;
    values.push_back(*value);
    if (comma == std::string_view::npos) return values;
    text.remove_prefix(comma + 1);
  }
}

// "kind" or "kind:parameters".
struct OptionText {
  std::string_view kind;
  std::optional<std::string_view> parameters;

  explicit OptionText(std::string_view text) : kind(text.substr(0, text.find(':'))) {
    if (kind.size() < text.size()) parameters = text.substr(kind.size() + 1);
  }
};

}  // namespace kiln::upstream
