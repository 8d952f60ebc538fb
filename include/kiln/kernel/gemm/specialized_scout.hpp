// One wave of GEMM's warp-specialised pipeline runs a tile ahead of the others, so that they never
// wait for an index, a scale or a bias from global memory.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"

namespace kiln {

template <class Stages>
class GemmScout {
  using Arch = typename Stages::Arch;

 public:
  KILN_DEVICE explicit GemmScout(const SpecializedGemmParams& params)
      : params_(params), call_(params.call) {}

  KILN_DEVICE void run() {
    // A dense call's first job depends on no memory, and so can be known before the wait.
    if (!Stages::kRouted && params_.dense.count() > 0) return send_jobs(params_.dense);
    Arch::await_earlier_launches();
    send_jobs(GemmScheduler<Arch, Stages::kTokens, Stages::kChannels, Stages::kWidthStep>(
        call_, params_.order));
  }

 private:
  KILN_DEVICE void send_jobs(const auto& tiles) {
    const GemmCluster& cluster = params_.cluster;
    KILN_NO_UNROLL
    for (unsigned index = cluster.index(Arch::block_index()); index < tiles.count();
         index += cluster.index(Arch::block_count())) {
      const GemmTile tile = tiles.at(index, cluster.sharer(Arch::block_index()));
      const GemmJob job{tile.rows.group, static_cast<int>(tile.rows.first), live_rows(tile.rows),
                        tile.first_column};
      if (job.rows == 0 && call_.sharing != Sharing::kWeights) continue;
      send(job);
      Arch::await_earlier_launches();
      fill_table(job);
    }
    send(GemmJob::last());
  }

  // Without the padding at the end.
  KILN_DEVICE int live_rows(const RowTile& tile) const {
    if constexpr (!Stages::kRouted) return tile.count;
    int rows = 0;
    KILN_UNROLL
    for (int first = 0; first < Stages::kTokens; first += Arch::kWaveSize) {
      const int row = first + Arch::lane();
      if (MappedRow::of(call_, tile, row).is_live()) rows = row + 1;
    }
    KILN_UNROLL
    for (int step = 1; step < Arch::kWaveSize; step *= 2) {
      rows = max_of(rows, static_cast<int>(Arch::shuffle_xor(rows, step)));
    }
    return rows;
  }

  // Only lane 0's copy of the mailbox moves on.
  KILN_DEVICE void send(const GemmJob& job) {
    if (Arch::lane() == 0) {
      jobs_.reserve();
      jobs_.send(job);
    }
    Arch::sync_wave();
  }

  template <class T>
  KILN_DEVICE static void put(int array, int index, T value) {
    Arch::store_shared_scalar(Stages::table(array, index), bit_cast<std::uint32_t>(value));
  }

  // A value for each of kCount rows or channels. All their loads are in flight at once: one by one
  // they would outlast the products of a short K.
  template <int kCount, class T = float>
  class Column {
   public:
    KILN_DEVICE explicit Column(auto read) {
      KILN_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) values_[pass] = read(index(pass));
    }

    // Of the lane's own: visit(index, value).
    KILN_DEVICE void for_each(auto visit) const {
      KILN_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        if (index(pass) < kCount) visit(index(pass), values_[pass]);
      }
    }

    KILN_DEVICE void put_into(int array) const {
      for_each([&](int i, T value) { put(array, i, value); });
    }

   private:
    static constexpr int kPasses = ceil_div(kCount, Arch::kWaveSize);
    KILN_DEVICE static int index(int pass) { return pass * Arch::kWaveSize + Arch::lane(); }

    Array<T, kPasses> values_;
  };

  // Routes take long to follow, so they are read while the last job still has the table.
  KILN_DEVICE void reserve_and_put_routes(const GemmJob& job) {
    const Column<Stages::kTokens, RowTerms> routes(
        [&](int row) { return RowTerms::of(call_, job.row_tile(), row); });
    table_.reserve();
    routes.for_each([&](int row, const RowTerms& terms) {
      const auto c = static_cast<int>(terms.c);
      put(Stages::kTokenScales, row, terms.scale);
      put(Stages::kRouteWeights, row, terms.weight);
      put(Stages::kOutputRows, row, call_.routed.c_is_sorted && c >= 0 ? job.first_row + row : c);
    });
  }

  KILN_DEVICE void fill_table(const GemmJob& job) {
    const auto channel = [&](int i) {
      return Stages::first_channel(call_, job, i / Stages::kSlabChannels) +
             i % Stages::kSlabChannels;
    };
    const auto channel_scales = [&] {
      return Column<Stages::kChannels>(
          [&](int i) { return ChannelTerms::scale_of(call_, job.group, channel(i)); });
    };
    if constexpr (Stages::kRouted) {
      reserve_and_put_routes(job);
      channel_scales().put_into(Stages::kChannelScales);
    } else {
      const Column<Stages::kTokens> tokens([&](int row) {
        return row < job.rows ? RowTerms::scale_of(call_, std::int64_t{job.first_row} + row) : 1.F;
      });
      const auto channels = channel_scales();
      table_.reserve();
      tokens.put_into(Stages::kTokenScales);
      channels.put_into(Stages::kChannelScales);
    }
    KILN_NO_UNROLL
    for (int i = Arch::lane(); i < Stages::kChannels; i += Arch::kWaveSize) {
      put(Stages::kChannelBiases, i, ChannelTerms::of<Arch>(call_, job.group, channel(i)).bias);
    }
    table_.publish_as_wave();
  }

  const SpecializedGemmParams& params_;
  const GemmParams& call_;
  typename Stages::JobBox jobs_ = Stages::jobs();
  typename Stages::TableRing table_ = Stages::table_ring();
};

}  // namespace kiln
