// The parameters of a launch that gives each block one tile of work.
#pragma once

#include "kiln/kernel/attention/tile_order.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln {

struct TilePerBlock {
  ForwardParams call;
  ChipletOrder order;
  unsigned first_tile;

  // As locate_work(), for this block.
  template <class Traits>
  KILN_DEVICE bool locate(Work& work) const {
    return locate_work<Traits>(call, 0, order.place(first_tile + Traits::Arch::block_index()),
                               work);
  }
};

}  // namespace kiln
