// The starts and lengths of a case's queries or keys, on the host and on the device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kiln/attention.hpp"
#include "support/attention_case.hpp"
#include "support/guarded_buffer.hpp"
#include "support/tensor.hpp"

namespace kiln::test {

class SequenceTable {
 public:
  SequenceTable(const Side& side, Mode mode, int batch);

  const Sequences& sequences(Memory memory) const {
    return memory == Memory::kHost ? host_ : device_;
  }

  reference::Extent extent(int sequence) const { return reference::extent_of(host_, sequence); }

  // The longest sequence and its padding.
  int widest() const { return widest_; }

  // Of a tensor that holds these sequences, padding included.
  Shape shape(int heads, int channels, Element element) const {
    return {{batch_entries_, heads, rows_}, channels, element, first_row_};
  }

  bool intact() const;

 private:
  void add_array(const std::int32_t* Sequences::* field, const std::vector<std::int32_t>& values);

  std::int64_t batch_entries_ = 1;
  std::int64_t rows_ = 0;
  std::int64_t first_row_;
  int widest_;
  Sequences host_;
  Sequences device_;
  std::vector<std::unique_ptr<GuardedBuffer>> arrays_;
};

}  // namespace kiln::test
