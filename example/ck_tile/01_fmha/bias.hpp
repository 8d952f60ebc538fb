// What is added to the scores, and the text form of that choice.
#pragma once

#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ck_tile/host/text.hpp"

enum class bias_enum {
  no_bias = 0,
  elementwise_bias = 1,
  alibi = 2,
};

struct bias_info {
  bias_enum type = bias_enum::no_bias;
  // Elementwise: 0 is shared, 1 per head, 2 per batch and head. ALiBi: 0 is [H], 1 is [B, H].
  int rank_info = 0;

  // "n", "e[:rank]" or "a[:rank]", with the kind also as a number or spelt out. Any other text
  // throws std::invalid_argument.
  static bias_info decode(const std::string& text) {
    const auto [kind, parameters] = kiln::upstream::OptionText(text);
    const int rank = kiln::upstream::parse_number<int>(parameters.value_or("0")).value_or(-1);
    if ((kind == "n" || kind == "0") && rank == 0) return {};
    if ((kind == "e" || kind == "1" || kind == "elementwise") && rank >= 0 && rank <= 2) {
      return {bias_enum::elementwise_bias, rank};
    }
    if ((kind == "a" || kind == "2" || kind == "alibi") && rank >= 0 && rank <= 1) {
      return {bias_enum::alibi, rank};
    }
    throw std::invalid_argument('"' + text + "\" is not a bias: expected n, e, e:1, e:2, a or a:1");
  }

  void serialize(std::ostream& out) const {
    switch (type) {
      case bias_enum::no_bias: out << "n"; break;
      case bias_enum::elementwise_bias: out << "e"; break;
      case bias_enum::alibi: out << "alibi"; break;
    }
    if (rank_info != 0) out << '[' << rank_info << ']';
  }

  friend std::ostream& operator<<(std::ostream& out, const bias_info& bias) {
    bias.serialize(out);
    return out;
  }
};
