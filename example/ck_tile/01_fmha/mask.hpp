// Which keys a query sees, and the text form of that choice.
//
// Query i sees key j if i + offset − left ≤ j ≤ i + offset + right. A negative bound is no bound.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ck_tile/core.hpp"
#include "ck_tile/host/text.hpp"

enum class mask_enum {
  no_mask = 0,
  mask_top_left = 1,      // offset = 0
  mask_bottom_right = 2,  // offset = seqlen_k − seqlen_q
  window_generic = 3,     // offset = 0; written as the band y, x
};

struct mask_info {
  mask_enum type = mask_enum::no_mask;
  ck_tile::index_t seqlen_q = 0;
  ck_tile::index_t seqlen_k = 0;
  // The same window as a band: i − y < j < i + x.
  ck_tile::index_t y = 0;
  ck_tile::index_t x = 0;
  ck_tile::index_t left = -1;
  ck_tile::index_t right = -1;
  ck_tile::index_t sink = 0;  // The first keys, which escape the left bound.

  //   0                          no mask
  //   1, t / 2, b                causal, from the top left / the bottom right
  //   t:l,r[,sink] / b:...       a window
  //   xt:w / xb:w                a centred window of w keys; causal unless w > 0
  //   g:y,x                      a band; y and x are at least 1
  // Any other text throws std::invalid_argument.
  static mask_info decode(const std::string& text, ck_tile::index_t seqlen_q,
                          ck_tile::index_t seqlen_k) {
    std::optional<mask_info> mask = parse(text);
    if (!mask) {
      throw std::invalid_argument('"' + text +
                                  "\" is not a mask: expected 0, t, b, t:left,right, b:left,right, "
                                  "xt:width, xb:width, or g:y,x with y and x above 0");
    }
    mask->set_lengths(seqlen_q, seqlen_k);
    return *mask;
  }

  // The number of visible (query, key) pairs.
  std::size_t get_unmaskarea() const {
    const bool masked = type != mask_enum::no_mask;
    std::int64_t area = 0;
    for (std::int64_t i = 0; i < seqlen_q; ++i) {
      const std::int64_t end =
          masked ? std::clamp<std::int64_t>(i + x, 0, std::max(seqlen_k, 0)) : seqlen_k;
      const std::int64_t begin = masked ? std::clamp<std::int64_t>(i - y + 1, 0, end) : 0;
      area += end - begin + std::min<std::int64_t>(sink, begin);
    }
    return static_cast<std::size_t>(area);
  }

  void serialize(std::ostream& out) const {
    if (type == mask_enum::no_mask) {
      out << 'n';
    } else if (type == mask_enum::window_generic) {
      out << "g(" << y << ':' << x << ')';
    } else {
      out << (type == mask_enum::mask_top_left ? "t(" : "b(") << left << ':' << right;
      if (sink != 0) out << ':' << sink;
      out << ')';
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const mask_info& mask) {
    mask.serialize(out);
    return out;
  }

 private:
  using Numbers = std::vector<ck_tile::index_t>;

  static std::optional<mask_info> parse(std::string_view text) {
    if (text == "0") return mask_info{};
    if (text == "1" || text == "t") return window(mask_enum::mask_top_left, {-1, 0});
    if (text == "2" || text == "b") return window(mask_enum::mask_bottom_right, {-1, 0});

    const auto [kind, parameters] = kiln::upstream::OptionText(text);
    const auto numbers = kiln::upstream::parse_numbers<ck_tile::index_t>(parameters.value_or(""));
    if (!numbers) return std::nullopt;
    if (kind == "t") return window(mask_enum::mask_top_left, *numbers);
    if (kind == "b") return window(mask_enum::mask_bottom_right, *numbers);
    if (kind == "xt") return centred_window(mask_enum::mask_top_left, *numbers);
    if (kind == "xb") return centred_window(mask_enum::mask_bottom_right, *numbers);
    if (kind == "g") return band(*numbers);
    return std::nullopt;
  }

  static std::optional<mask_info> window(mask_enum type, const Numbers& numbers) {
    const bool has_sink = numbers.size() == 3 && numbers[2] >= 0;
    if (numbers.size() != 2 && !has_sink) return std::nullopt;
    return mask_info{
        .type = type, .left = numbers[0], .right = numbers[1], .sink = has_sink ? numbers[2] : 0};
  }

  static std::optional<mask_info> centred_window(mask_enum type, const Numbers& numbers) {
    if (numbers.size() != 1) return std::nullopt;
    const ck_tile::index_t width = numbers[0];
    return width > 0 ? window(type, {width / 2, width - 1 - width / 2}) : window(type, {-1, 0});
  }

  static std::optional<mask_info> band(const Numbers& numbers) {
    if (numbers.size() != 2 || numbers[0] < 1 || numbers[1] < 1) return std::nullopt;
    return window(mask_enum::window_generic, {numbers[0] - 1, numbers[1] - 1});
  }

  void set_lengths(ck_tile::index_t queries, ck_tile::index_t keys) {
    const auto saturate = [](std::int64_t value) {
      return static_cast<ck_tile::index_t>(
          std::min<std::int64_t>(value, std::numeric_limits<ck_tile::index_t>::max()));
    };
    const std::int64_t offset =
        type == mask_enum::mask_bottom_right ? std::int64_t{keys} - queries : 0;
    seqlen_q = queries;
    seqlen_k = keys;
    y = left < 0 ? queries : saturate(1 - offset + left);
    x = right < 0 ? keys : saturate(1 + offset + right);
  }
};
