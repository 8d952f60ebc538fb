// The loop over a block's tiles, in the pipelines whose waves all load, multiply and store.
#pragma once

#include "kiln/kernel/gemm/portable_output.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

struct TileWalk {
  GemmParams call;  // Part p of the sums goes to C's rows from p · c_rows() on.
  GemmOrder order;
  unsigned blocks;
};

// Kernel::sum_products(walk, tile, sums) is the main loop. It has all of shared memory to itself.
template <class Kernel>
KILN_DEVICE void walk_tiles(const TileWalk& given) {
  using Traits = typename Kernel::Traits;
  using Arch = typename Traits::Arch;
  join_stream<Arch>();
  for (unsigned index = Arch::block_index();; index += Arch::reloaded(given).blocks) {
    // Made anew for each tile, the scheduler holds no registers during the main loop.
    const TileWalk& walk = Arch::reloaded(given);
    const GemmScheduler<Arch, Traits::kBlockM, Traits::kBlockN> scheduler(walk.call, walk.order);
    if (index >= scheduler.count()) return;
    const bool is_last = index + walk.blocks >= scheduler.count();
    if (const GemmTile tile = scheduler[index]; tile.rows.count > 0) {
      const PortableOutput<Traits> output(walk.call, tile);
      typename Traits::Sums sums{};
      Kernel::sum_products(walk, tile, sums);
      output.store(Arch::reloaded(given).call, tile, sums, Arch::shared_base());
    }
    if (is_last) return;
    Arch::sync_block();
  }
}

}  // namespace kiln
