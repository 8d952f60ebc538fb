// Rewords the native API's messages for a caller who knows only upstream's fields.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "kiln/status.hpp"

namespace kiln::upstream {

// Applies `rename(field)` to the field that opens the message, and to those that its reason
// mentions.
template <class Rename>
Status with_renamed_fields(const Status& status, const Rename& rename) {
  constexpr std::string_view kFieldLetters = "abcdefghijklmnopqrstuvwxyz_.";
  const std::string_view text = status.message();
  std::string message;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::max(text.find_first_not_of(kFieldLetters, begin), begin + 1);
    const std::string_view word = text.substr(begin, end - begin);
    // Within the reason, a plain word such as "scale" is English.
    const bool is_field = begin == 0 || word.find_first_of("_.") != std::string_view::npos;
    message += is_field ? rename(word) : word;
    begin += word.size();
  }
  return {status.code(), std::move(message)};
}

}  // namespace kiln::upstream
