#include "support/sequence_table.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/random.hpp"

namespace kiln::test {
namespace {

// What the block table holds where no key lies. A kernel that follows it leaves the pool.
constexpr std::int32_t kNoPage = 1 << 28;

std::vector<std::int32_t> shuffled(int count) {
  std::vector<std::int32_t> order(count);
  std::iota(order.rbegin(), order.rend(), 0);
  Random random(count);
  for (int i = count - 1; i > 1; --i) std::swap(order[i], order[random.between(0, i)]);
  return order;
}

}  // namespace

SequenceTable::SequenceTable(const Side& side, Mode mode, int batch, const CacheCase& cache)
    : batch_(batch), first_row_(side.first_row) {
  std::vector<std::int32_t> lengths;
  std::vector<std::int32_t> totals{0};
  std::vector<std::int32_t> starts{side.first_row};
  int longest = std::ranges::max(side.lengths);
  widest_ = longest + side.padding;
  for (int sequence = 0; sequence < batch; ++sequence) {
    const int rows = cache.first_key(sequence) + side.length(sequence);
    const int length = cache.from_row_zero ? rows : side.length(sequence);
    lengths.push_back(length - cache.appended);
    totals.push_back(totals.back() + length);
    starts.push_back(starts.back() + rows + side.padding);
    longest = std::max(longest, length);
    widest_ = std::max(widest_, rows + side.padding);
  }
  if (mode == Mode::kBatch) {
    host_.max_length = widest_;
    batch_entries_ = batch;
    rows_ = host_.max_length;
  } else {
    host_.max_length = longest + std::min(side.slack, kUnknownLength - longest);
    rows_ = starts.back();
    if (!cache.no_starts) arrays_.add(starts, host_.starts, device_.starts);
  }
  device_.max_length = host_.max_length;
  if (side.form == LengthForm::kLengths) arrays_.add(lengths, host_.lengths, device_.lengths);
  if (side.form == LengthForm::kCumulative) {
    arrays_.add(totals, host_.cumulative_lengths, device_.cumulative_lengths);
  }
  add_cache(side, batch, cache);
}

void SequenceTable::add_cache(const Side& side, int batch, const CacheCase& cache) {
  host_cache_.lengths_from_row_zero = cache.from_row_zero;
  host_cache_.appended = cache.appended;
  device_cache_ = host_cache_;
  if (cache.page_size > 0) add_pages(side, batch, cache);
  if (cache.slots) {
    batch_entries_ = std::max(batch + cache.spare, 1);
    std::vector<std::int32_t> slots = shuffled(batch + cache.spare);
    slots.resize(batch);
    arrays_.add(slots, host_cache_.slots, device_cache_.slots);
  }
  if ((cache.page_size > 0 || cache.slots) && !cache.unknown_sizes) {
    host_cache_.entries = device_cache_.entries = static_cast<int>(batch_entries_);
  }
  if (!cache.has_first_keys()) return;
  std::vector<std::int32_t> first_keys(batch);
  for (int sequence = 0; sequence < batch; ++sequence) {
    first_keys[sequence] = cache.first_key(sequence);
  }
  arrays_.add(first_keys, host_cache_.first_keys, device_cache_.first_keys);
}

void SequenceTable::add_pages(const Side& side, int batch, const CacheCase& cache) {
  const int width = std::max((widest_ + cache.page_size - 1) / cache.page_size, 1);
  const std::int64_t stride = width + cache.spare;
  std::vector<std::int64_t> used;
  for (int sequence = 0; sequence < batch; ++sequence) {
    if (side.length(sequence) == 0) continue;
    const int first = cache.first_key(sequence);
    const int last_page = (first + side.length(sequence) - 1) / cache.page_size;
    for (int page = first / cache.page_size; page <= last_page; ++page) {
      used.push_back(sequence * stride + page);
    }
  }
  const auto pages = shuffled(std::max(static_cast<int>(used.size()) + cache.spare, 1));
  std::vector<std::int32_t> table(std::max(batch - 1, 0) * stride + width, kNoPage);
  for (std::size_t i = 0; i < used.size(); ++i) table[used[i]] = pages[i];

  batch_entries_ = std::ssize(pages);
  rows_ = cache.page_size;
  first_row_ = 0;
  host_cache_.table_stride = stride;
  host_cache_.table_width = cache.unknown_sizes ? kUnknownLength : width;
  host_cache_.page_size = cache.page_size;
  device_cache_ = host_cache_;
  arrays_.add(table, host_cache_.block_table, device_cache_.block_table);
}

}  // namespace kiln::test
