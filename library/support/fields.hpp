// Prints a record as `name=value` words, and parses it back. The record lists its fields in a
// member `for_each_field(visit)`, and each enum among them has an overload of names_of().
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/attention.hpp"
#include "kiln/kv_cache.hpp"

namespace kiln::test {

template <class Enum>
using Names = std::vector<std::pair<Enum, std::string_view>>;

template <class T>
struct Text;

template <class T>
  requires std::is_arithmetic_v<T>
struct Text<T> {
  static std::string print(T value) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
  }
  static T parse(std::string_view text) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc{} && end == text.data() + text.size()) return value;
    throw std::invalid_argument("'" + std::string(text) + "' is not a number of its type");
  }
};

inline Names<bool> names_of(bool /*tag*/) { return {{false, "off"}, {true, "on"}}; }

inline Names<DataType> names_of(DataType /*tag*/) {
  Names<DataType> names;
  for (const DataType type : kDataTypes) names.emplace_back(type, name_of(type));
  for (const DataType type : {DataType::kE2m3, DataType::kE2m1})
    names.emplace_back(type, name_of(type));
  return names;
}

inline Names<kiln::Layout> names_of(kiln::Layout /*tag*/) {
  return {{kiln::Layout::kRowMajor, "row_major"}, {kiln::Layout::kColumnMajor, "column_major"}};
}

inline Names<SoftCap::Kind> names_of(SoftCap::Kind /*tag*/) {
  return {{SoftCap::Kind::kTanh, "tanh"}, {SoftCap::Kind::kSoftsign, "softsign"}};
}

inline Names<Pipeline> names_of(Pipeline /*tag*/) {
  return {{Pipeline::kAuto, "auto"}, {Pipeline::kV2, "v2"}, {Pipeline::kV3, "v3"}};
}

inline Names<Mask::Alignment> names_of(Mask::Alignment /*tag*/) {
  return {{Mask::Alignment::kBottomRight, "bottom_right"}, {Mask::Alignment::kTopLeft, "top_left"}};
}

inline Names<Rotary::Pairs> names_of(Rotary::Pairs /*tag*/) {
  return {{Rotary::Pairs::kInterleaved, "interleaved"}, {Rotary::Pairs::kHalves, "halves"}};
}

template <class T>
struct NamedText {
  static std::string print(T value) {
    for (const auto& [known, name] : names_of(T{})) {
      if (known == value) return std::string(name);
    }
    return "unknown";
  }
  static T parse(std::string_view text) {
    std::string choices;
    for (const auto& [known, name] : names_of(T{})) {
      if (name == text) return known;
      choices.append(" ").append(name);
    }
    throw std::invalid_argument("'" + std::string(text) + "' is not one of:" + choices);
  }
};

template <class T>
  requires std::is_enum_v<T>
struct Text<T> : NamedText<T> {};

template <>
struct Text<bool> : NamedText<bool> {};

template <class T>
struct Text<std::optional<T>> {
  static std::string print(const std::optional<T>& value) {
    return value ? Text<T>::print(*value) : "none";
  }
  static std::optional<T> parse(std::string_view text) {
    return text == "none" ? std::nullopt : std::optional(Text<T>::parse(text));
  }
};

template <class T>
struct Text<std::vector<T>> {
  static std::string print(const std::vector<T>& values) {
    std::string text;
    for (const T& value : values) text.append(text.empty() ? "" : ",") += Text<T>::print(value);
    return text;
  }
  static std::vector<T> parse(std::string_view text) {
    std::vector<T> values;
    for (std::size_t comma = 0; comma != std::string_view::npos; text.remove_prefix(comma + 1)) {
      comma = text.find(',');
      values.push_back(Text<T>::parse(text.substr(0, comma)));
    }
    return values;
  }
};

template <class T>
std::string print_value(const T& value) {
  return Text<T>::print(value);
}

// Every field, as `name=value`.
template <class Record>
std::vector<std::string> words_of(Record record) {
  std::vector<std::string> words;
  record.for_each_field([&](const std::string& name, const auto& field) {
    words.push_back(name + "=" + print_value(field));
  });
  return words;
}

// The fields that differ from their defaults, each after a space.
template <class Record>
std::string print_record(const Record& record) {
  const std::vector<std::string> words = words_of(record);
  const std::vector<std::string> defaults = words_of(Record{});
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] != defaults[i]) text.append(" ").append(words[i]);
  }
  return text;
}

// Sets the field that `name=value` names. Throws std::invalid_argument, starting with the name.
template <class Record>
void set_field(Record& record, std::string_view word) {
  const std::size_t equals = word.find('=');
  const std::string wanted(word.substr(0, equals));
  if (equals == std::string_view::npos) throw std::invalid_argument(wanted + ": write name=value");
  bool found = false;
  record.for_each_field([&]<class T>(const std::string& name, T& field) {
    if (name != wanted) return;
    found = true;
    try {
      field = Text<T>::parse(word.substr(equals + 1));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(name + ": " + error.what());
    }
  });
  if (!found) throw std::invalid_argument(wanted + ": there is no such field");
}

template <class Record>
Record parse_record(std::span<const std::string> words) {
  Record record{};
  for (const std::string& word : words) set_field(record, word);
  return record;
}

// Lists the fields of a record inside another, as `prefix.name`.
template <class Record, class Visit>
void visit_nested(const std::string& prefix, Record& record, Visit& visit) {
  record.for_each_field(
      [&](const std::string& name, auto& field) { visit(prefix + "." + name, field); });
}

}  // namespace kiln::test
