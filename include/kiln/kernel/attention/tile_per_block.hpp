// The parameters of a launch that gives each block one tile of work.
#pragma once

#include "kiln/kernel/attention/tile_order.hpp"
#include "kiln/kernel/attention/work.hpp"

namespace kiln {

struct TilePerBlock {
  ForwardParams call;
  ChipletOrder order;
  unsigned first_block;

  // As locate_work(), for this block.
  template <class Traits>
  KILN_DEVICE bool locate(Work& work) const {
    using Arch = typename Traits::Arch;
    if (!locate_work<Traits>(call, 0, order.place(first_block + Arch::block_index()), work))
      return false;
    // Otherwise what the main loop derives from these loaded values would take vector instructions.
    work.keys = {Arch::uniform(work.keys.start), Arch::uniform(work.keys.length)};
    return true;
  }
};

}  // namespace kiln
