// How 8-bit inputs are scaled, and the text form of that choice.
#pragma once

#include <ostream>
#include <stdexcept>
#include <string>

enum class quant_scale_enum {
  no_scale = 0,
  pertensor = 1,
  blockscale = 2,
  kv_blockscale = 3,
  mx = 4,
};

struct quant_scale_info {
  quant_scale_enum type = quant_scale_enum::no_scale;

  // "n" or "0"; "pt" or "1". Any other text throws std::invalid_argument.
  static quant_scale_info decode(const std::string& text) {
    if (text == "n" || text == "0") return {quant_scale_enum::no_scale};
    if (text == "pt" || text == "1") return {quant_scale_enum::pertensor};
    throw std::invalid_argument('"' + text + "\" is not a quantisation scale: expected n or pt");
  }

  void serialize(std::ostream& out) const {
    switch (type) {
      case quant_scale_enum::no_scale: out << "n"; break;
      case quant_scale_enum::pertensor: out << "pt"; break;
      case quant_scale_enum::blockscale: out << "blockscale"; break;
      case quant_scale_enum::kv_blockscale: out << "kv_blockscale"; break;
      case quant_scale_enum::mx: out << "mx"; break;
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const quant_scale_info& scale) {
    scale.serialize(out);
    return out;
  }
};
