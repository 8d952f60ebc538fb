#include "support/sequence_table.hpp"

#include <algorithm>

namespace kiln::test {

SequenceTable::SequenceTable(const Side& side, Mode mode, int batch)
    : first_row_(side.first_row), widest_(std::ranges::max(side.lengths) + side.padding) {
  std::vector<std::int32_t> lengths;
  std::vector<std::int32_t> totals{0};
  std::vector<std::int32_t> starts{side.first_row};
  for (int sequence = 0; sequence < batch; ++sequence) {
    lengths.push_back(side.lengths[sequence % side.lengths.size()]);
    totals.push_back(totals.back() + lengths.back());
    starts.push_back(starts.back() + lengths.back() + side.padding);
  }
  const int longest = std::ranges::max(side.lengths);
  if (mode == Mode::kBatch) {
    host_.max_length = widest_;
    batch_entries_ = batch;
    rows_ = host_.max_length;
  } else {
    host_.max_length = longest + std::min(side.slack, kUnknownLength - longest);
    rows_ = starts.back();
    add_array(&Sequences::starts, starts);
  }
  device_.max_length = host_.max_length;
  if (side.form == LengthForm::kLengths) add_array(&Sequences::lengths, lengths);
  if (side.form == LengthForm::kCumulative) add_array(&Sequences::cumulative_lengths, totals);
}

bool SequenceTable::intact() const {
  return std::ranges::all_of(arrays_, &GuardedBuffer::device_matches_host);
}

void SequenceTable::add_array(const std::int32_t* Sequences::* field,
                              const std::vector<std::int32_t>& values) {
  // It ends at the origin, so that no alignment lies between it and the end of the buffer.
  const ByteRange range{-std::ssize(values) * 4, 0};
  GuardedBuffer& buffer =
      *arrays_.emplace_back(std::make_unique<GuardedBuffer>(std::vector{range}, Role::kInput));
  auto* mirror = reinterpret_cast<std::int32_t*>(buffer.host() + range.begin);
  std::ranges::copy(values, mirror);
  buffer.upload();
  host_.*field = mirror;
  device_.*field = reinterpret_cast<const std::int32_t*>(buffer.device() + range.begin);
}

}  // namespace kiln::test
