// The group of the warp-specialised pipeline that picks the tiles and loads them.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/scheduler.hpp"
#include "kiln/kernel/attention/specialized_stages.hpp"

namespace kiln {

// Q, K and V each have a thread in a wave of its own, so that none waits for another's stages. Q's
// thread also picks the tiles; a Work with no key blocks ends the run.
//
// With 8-bit inputs one thread loads both K and V, which leaves two waves to widen V.
//
// Paged K and V take their whole waves: each lane looks up one page, for several blocks at once,
// and copies it in its turn. The wait for a free stage hides the table's latency.
template <class Traits, int kRegisters>
class Producer {
 public:
  KILN_DEVICE static void run(const SpecializedParams& params) {
    const int wave = Arch::uniform(Arch::thread_index() / Arch::kWaveSize);
    if (Traits::kQuantized && wave >= kFirstWideningWave) return widen_values(params.call);
    if (wave == 0) {
      if (Arch::elect_lane()) pick_tiles(params);
    } else if (enabled<Traits::kPaged>(params.call.cache.paged())) {
      load_streams<true>(params, wave);
    } else if (Arch::elect_lane()) {
      load_streams<false>(params, wave);
    }
  }

 private:
  using Arch = typename Traits::Arch;
  using Stages = SpecializedStages<Traits>;
  static constexpr int kFirstWideningWave =
      Arch::kGroupThreads / Arch::kWaveSize - Stages::kWideningWaves;
  static_assert(kFirstWideningWave >= 2, "Q, and K with V, each need a wave");

  template <class Ring>
  struct Stream {
    Ring ring;
    const arch::TensorMap& map;
    const TensorView<const void>& tensor;
    MappedMatrix source{};
  };

  KILN_DEVICE static void pick_tiles(const SpecializedParams& params) {
    const ForwardParams& call = params.call;
    PersistentScheduler<Traits, Traits::kBlockM> scheduler(Stages::tiled_rows(params),
                                                           params.schedule);
    auto outbox = Stages::work();
    Work work{};
    const auto locate = [&](int sequence, TileOrder::Place place) {
      return params.bundle.locate<Traits>(call, sequence, place, work) &&
             scheduler.keep_piece(work);
    };
    for (std::uint32_t tile = 0; scheduler.next(locate); ++tile) {
      outbox.reserve();
      outbox.send(work);
      load_queries(params, work, tile);
      // A counter balances best if it is read late. Otherwise the next work can be ready by then.
      if (call.tile_counter != nullptr) outbox.reserve();
    }
    outbox.reserve();
    work.last_block = -1;
    outbox.send(work);
  }

  KILN_DEVICE static void load_queries(const SpecializedParams& params, const Work& work,
                                       std::uint32_t tile) {
    // A single stage comes free only a moment before it is needed again.
    if constexpr (Stages::kQStages == 1) {
      for_each_strip(params, work, [&](int /*group*/, const MappedMatrix& q, int row) {
        Stages::QRing::prefetch(params.q, q, row);
      });
    }
    for_each_strip(params, work, [&](int group, const MappedMatrix& q, int row) {
      Stages::queries(group, tile).load(params.q, q, row);
    });
  }

  template <class Visit>
  KILN_DEVICE static void for_each_strip(const SpecializedParams& params, const Work& work,
                                         Visit visit) {
    const TensorView<const void>& q = params.call.q;
    KILN_NO_UNROLL
    for (int group = 0; group < Stages::kGroups; ++group) {
      const auto [head, row] = params.bundle.strip_of(work, group);
      visit(group, matrix(q, work.offset(q, head, work.queries), work.queries.length), row);
    }
  }

  template <bool kPaged>
  KILN_DEVICE static void load_streams(const SpecializedParams& params, int wave) {
    const ForwardParams& call = params.call;
    const Stream<typename Stages::KRing> keys{Stages::keys(), params.k, call.k};
    if constexpr (Traits::kQuantized) {
      load_blocks<kPaged>(
          params, keys,
          Stream<typename Stages::NarrowVRing>{Stages::narrow_values(), params.v, call.v});
    } else if (wave == 1) {
      load_blocks<kPaged>(params, keys);
    } else if (wave == 2) {
      load_blocks<kPaged>(params,
                          Stream<typename Stages::VRing>{Stages::values(), params.v, call.v});
    }
  }

  template <bool kPaged, class... Streams>
  KILN_DEVICE static void load_blocks(const SpecializedParams& params, Streams... streams) {
    const ForwardParams& call = params.call;
    auto inbox = Stages::work();
    for (Work work = inbox.peek(); work.last_block >= 0; work = inbox.peek()) {
      if constexpr (!kPaged) {
        ((streams.source =
              matrix(streams.tensor, work.key_offset(call, streams.tensor), work.keys.length)),
         ...);
      }
      int first_held = work.last_block + 1;  // Of the blocks whose pages the lanes hold.
      bool released = false;
      KILN_NO_UNROLL
      for (int block = work.last_block; block >= 0;) {
        const int next = work.visible_block_after<Traits>(call, block);
        // The next tile is picked with two blocks still to load. Sooner would balance less well.
        if (!released && (next < 0 || work.block_after(next) < 0)) {
          kPaged ? inbox.release_as_wave() : inbox.release();
          released = true;
        }
        if constexpr (kPaged) {
          if (block < first_held) first_held = look_up_pages(params, work, block, streams...);
          const int row = Arch::lane() * params.box_rows - (block - first_held) * Traits::kBlockN;
          (streams.ring.load_in_boxes(streams.map, streams.source, row), ...);
        } else {
          (streams.ring.load(streams.map, streams.source, block * Traits::kBlockN), ...);
        }
        block = next;
      }
    }
  }

  // Gives each lane one box as its source, of as many blocks up to the last as the wave has lanes
  // for, and returns the first. A box past the last key is a matrix of no rows, and so gives zeros.
  template <class... Streams>
  KILN_DEVICE static int look_up_pages(const SpecializedParams& params, const Work& work,
                                       int last_block, Streams&... streams) {
    const ForwardParams& call = params.call;
    const int blocks = Arch::kWaveSize * params.box_rows / Traits::kBlockN;
    const int first_block = max_of(last_block + 1 - blocks, 0);
    const int key = first_block * Traits::kBlockN + Arch::lane() * params.box_rows;
    const int rows = max_of(work.keys.length - key, 0);
    const CachePlace place =
        call.cache.place_in_page(key, rows > 0 ? call.cache.table_entry(work.sequence, key) : 0);
    const int head = work.head / call.heads_per_kv;
    ((streams.source = matrix(streams.tensor, place.offset(streams.tensor, head), rows)), ...);
    return first_block;
  }

  KILN_DEVICE static void widen_values(const ForwardParams& call) {
    if constexpr (Traits::kQuantized) {
      constexpr int kThreads = Stages::kWideningWaves * Arch::kWaveSize;
      constexpr int kLoadsInFlight = kRegisters > 40 ? 8 : kRegisters > 32 ? 3 : 2;
      auto inbox = Stages::work();
      auto narrow = Stages::narrow_values();
      auto wide = Stages::values();
      const unsigned thread = Arch::thread_index() % kThreads;
      if constexpr (Stages::kSumsInProduct) append_ones<kThreads>(wide, thread);
      for (Work work = inbox.receive(); work.last_block >= 0; work = inbox.receive()) {
        KILN_NO_UNROLL
        for (int block = work.last_block; block >= 0;
             block = work.visible_block_after<Traits>(call, block)) {
          wide.reserve();
          widen_tile<Arch, Traits::kHeadDimV, kThreads, kLoadsInFlight>(narrow.wait(), wide.tile(),
                                                                        thread);
          wide.publish_for_products();
          narrow.release();
        }
      }
    }
  }

  // They stay in every stage, and are published with its first block.
  template <int kThreads>
  KILN_DEVICE static void append_ones(typename Stages::VRing wide, int thread) {
    const std::uint32_t ones = Arch::template pack_operand<Fp16>(1.F, 1.F);
    for (int stage = 0; stage < Traits::kStages; ++stage, wide.skip()) {
      for (int row = thread; row < Traits::kBlockN; row += kThreads) {
        Arch::store_shared(wide.tile().address(row, 0, 0, Traits::kHeadDimV),
                           Vector{ones, ones, ones, ones});
      }
    }
  }

  KILN_DEVICE static MappedMatrix matrix(const TensorView<const void>& tensor, std::int64_t offset,
                                         int rows) {
    constexpr int kBytes = sizeof(typename Traits::Element);
    return MappedMatrix::at(offset * kBytes, tensor.row_stride * kBytes, rows);
  }
};

}  // namespace kiln
