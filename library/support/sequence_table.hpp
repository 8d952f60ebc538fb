// Where a case's queries or keys lie: their starts and lengths, and a cache's pages or slots, on
// the host and on the device.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/attention.hpp"
#include "support/attention_case.hpp"
#include "support/index_arrays.hpp"
#include "support/tensor.hpp"

namespace kiln::test {

class SequenceTable {
 public:
  SequenceTable(const Side& side, Mode mode, int batch, const CacheCase& cache = {});

  const Sequences& sequences(Memory memory) const {
    return memory == Memory::kHost ? host_ : device_;
  }
  const KvCache& cache(Memory memory) const {
    return memory == Memory::kHost ? host_cache_ : device_cache_;
  }

  // Of a paged sequence, only the length has a meaning.
  reference::Extent extent(int sequence) const { return keys(sequence).extent; }
  reference::Extent row(int sequence, int row) const { return keys(sequence).row(row); }

  // Calls visit(sequence, its extent, head, row).
  template <class Visit>
  void for_each_row(int heads, const Visit& visit) const {
    for (int sequence = 0; sequence < batch_; ++sequence) {
      const reference::Extent rows = extent(sequence);
      for (int head = 0; head < heads; ++head) {
        for (int row = 0; row < rows.length; ++row) visit(sequence, rows, head, row);
      }
    }
  }

  // The longest sequence and its padding.
  int widest() const { return widest_; }

  // Of a tensor that holds these sequences, padding included.
  Shape shape(int heads, int channels, Element element) const {
    return {{batch_entries_, heads, rows_}, channels, element, first_row_};
  }

  bool intact() const { return arrays_.intact(); }

 private:
  reference::Keys keys(int sequence) const {
    return reference::keys_of(host_, host_cache_, sequence);
  }

  void add_cache(const Side& side, int batch, const CacheCase& cache);
  void add_pages(const Side& side, int batch, const CacheCase& cache);

  int batch_;
  std::int64_t batch_entries_ = 1;
  std::int64_t rows_ = 0;
  std::int64_t first_row_;
  int widest_ = 0;
  Sequences host_;
  Sequences device_;
  KvCache host_cache_;
  KvCache device_cache_;
  IndexArrays arrays_;
};

}  // namespace kiln::test
