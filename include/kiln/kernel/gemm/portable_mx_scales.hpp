// MxScaleOffsets::block_offset() for a main loop, with no branch on the layout.
#pragma once

#include "kiln/packed_layout.hpp"

namespace kiln {

// In every layout, each of three fields of the block's number has a stride.
template <class Offset>
class MxBlockOffsets {
 public:
  KILN_DEVICE explicit MxBlockOffsets(const MxScaleOffsets& offsets)
      : per_one_(offsets.block_offset(1)),
        per_four_(offsets.block_offset(4)),
        per_eight_(offsets.block_offset(8)) {}

  KILN_DEVICE Offset operator[](unsigned block) const {
    return block % 4 * per_one_ + block / 4 % 2 * per_four_ + block / 8 * per_eight_;
  }

 private:
  Offset per_one_;
  Offset per_four_;
  Offset per_eight_;
};

}  // namespace kiln
