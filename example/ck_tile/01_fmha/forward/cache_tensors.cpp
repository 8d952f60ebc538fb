#include "forward/cache_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <numeric>

#include "kiln/reference/format.hpp"

namespace kiln::example {

namespace {

Side even_side(int entries, int rows) {
  const std::vector<int> lengths(entries, rows);
  return {lengths, lengths};
}

std::vector<int> shuffled_indices(int count, Random& random) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, random);
  return indices;
}

class CacheMaker {
 public:
  CacheMaker(const ForwardOptions& options, Random& random)
      : options_(options),
        shape_(options.shape),
        page_size_(options.cache.page_size),
        rows_(shape_.keys),
        old_keys_(shape_.keys.lengths.front() - options.cache.new_keys) {
    if (page_size_ > 0) deal_pages(random);
    if (options.cache.slots) {
      cache.slots = shuffled_indices(shape_.batch + 1, random);
      cache.slots.pop_back();
      rows_ = even_side(shape_.batch + 1, shape_.keys.lengths.front());
    }
    if (options.cache.rotary_dim > 0) draw_angles(random);
  }

  // All of each sequence's rows but the last `left_out`.
  AttentionTensor stored(AttentionTensor& dense, int left_out) const {
    AttentionTensor result = dense.like(shape_.group_mode && page_size_ == 0, rows_);
    dense.for_each_element([&](const Place& at, const std::uint8_t* element) {
      if (at.row < shape_.keys.lengths[at.sequence] - left_out) {
        std::memcpy(result.at(place_in_cache(at)), element, bytes_of(options_.types.input));
      }
    });
    return result;
  }

  AttentionTensor new_rows(AttentionTensor& dense) const {
    AttentionTensor result = dense.like(false, even_side(shape_.batch, options_.cache.new_keys));
    result.for_each_element([&](const Place& at, std::uint8_t* element) {
      std::memcpy(element, dense.at({at.sequence, at.head, old_keys_ + at.row, at.column}),
                  bytes_of(options_.types.input));
    });
    return result;
  }

  void rotate(AttentionTensor& q, AttentionTensor& k) {
    const bool masked = options_.mask.type != mask_enum::no_mask;
    q.for_each_element([&](const Place& at, std::uint8_t*) {
      rotate_pair(q, at, old_keys_ + (masked ? at.row : 0));
    });
    k.for_each_element([&](const Place& at, std::uint8_t*) {
      if (at.row >= old_keys_) rotate_pair(k, at, at.row);
    });
  }

  CacheTensors cache;

 private:
  int pages_of(int keys) const { return ck_tile::integer_divide_ceil(keys, page_size_); }

  // Entries that a sequence does not need name the spare page.
  void deal_pages(Random& random) {
    int count = 1;
    for (const int keys : shape_.keys.lengths) count += pages_of(keys);
    const std::vector<int> pages = shuffled_indices(count, random);
    rows_ = even_side(count, page_size_);
    cache.table_width = std::max(pages_of(std::ranges::max(shape_.keys.lengths)), 1);
    auto next = pages.begin();
    for (const int keys : shape_.keys.lengths) {
      for (int i = 0; i < cache.table_width; ++i) {
        cache.block_table.push_back(i < pages_of(keys) ? *next++ : pages.back());
      }
    }
  }

  Place place_in_cache(Place at) const {
    if (page_size_ > 0) {
      const std::int64_t first_entry = std::int64_t{at.sequence} * cache.table_width;
      at.sequence = cache.block_table[first_entry + at.row / page_size_];
      at.row %= page_size_;
    } else if (!cache.slots.empty()) {
      at.sequence = cache.slots[at.sequence];
    }
    return at;
  }

  // Unrelated angles, so that a wrong position or pair shows.
  void draw_angles(Random& random) {
    const DataType type = options_.types.input;
    const int positions =
        old_keys_ + std::max({shape_.queries.lengths.front(), options_.cache.new_keys, 1});
    cache.cos = cache.sin = {Element::of(type),
                             {false, even_side(1, positions), 1, options_.cache.rotary_dim / 2}};
    std::uniform_real_distribution<float> draw(0, 2 * std::numbers::pi_v<float>);
    cache.cos.for_each_element([&](const Place& at, std::uint8_t* element) {
      const float angle = draw(random);
      reference::encode(type, std::cos(angle), element);
      reference::encode(type, std::sin(angle), cache.sin.at(at));
    });
  }

  // Turns the pair whose number is the place's column, if there is one.
  void rotate_pair(AttentionTensor& tensor, const Place& at, int position) {
    const int pair = at.column;
    const int pairs = options_.cache.rotary_dim / 2;
    if (pair >= pairs) return;
    const DataType type = options_.types.input;
    const bool interleaved = options_.cache.interleaved;
    std::uint8_t* first = tensor.at({at.sequence, at.head, at.row, interleaved ? 2 * pair : pair});
    std::uint8_t* second =
        tensor.at({at.sequence, at.head, at.row, interleaved ? 2 * pair + 1 : pair + pairs});
    const double a = reference::decode(type, first);
    const double b = reference::decode(type, second);
    const double cos = reference::decode(type, cache.cos.at({0, 0, position, pair}));
    const double sin = reference::decode(type, cache.sin.at({0, 0, position, pair}));
    reference::encode(type, static_cast<float>(a * cos - b * sin), first);
    reference::encode(type, static_cast<float>(b * cos + a * sin), second);
  }

  const ForwardOptions& options_;
  const AttentionShape& shape_;
  int page_size_;
  Side rows_;     // Of each page, slot or sequence of the cache.
  int old_keys_;  // An append has batch mode, so all sequences have as many.
};

}  // namespace

CacheTensors make_cache(const ForwardOptions& options, AttentionTensor& q, AttentionTensor& k,
                        AttentionTensor& v, Random& random) {
  CacheMaker maker(options, random);
  CacheTensors& cache = maker.cache;
  cache.q = q;
  cache.k = maker.stored(k, options.cache.new_keys);
  cache.v = maker.stored(v, options.cache.new_keys);
  if (options.cache.appends()) {
    cache.k_new = maker.new_rows(k);
    cache.v_new = maker.new_rows(v);
    maker.rotate(q, k);
    cache.expected_k = maker.stored(k, 0);
    cache.expected_v = maker.stored(v, 0);
  }
  return std::move(cache);
}

}  // namespace kiln::example
