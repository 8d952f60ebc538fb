// How a consumer group of GEMM's warp-specialised pipeline finishes its sums, and stores them.
//
// They are transposed on their way into the group's room, where each token then has 128 bytes. The
// copy engine takes them from there, while the group goes on. Routed rows it cannot scatter, so the
// group stores those itself.
#pragma once

#include <cstdint>

#include "kiln/kernel/gemm/epilogue.hpp"
#include "kiln/kernel/gemm/specialized_parts.hpp"
#include "kiln/kernel/gemm/specialized_stages.hpp"
#include "kiln/tile/mapped_matrix.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

template <class Stages>
class SpecializedEpilogue {
  using Arch = typename Stages::Arch;
  using Sums = SlabSums<Stages>;
  using Slab = GroupAccumulator<Arch, Stages::kTokens>;
  static constexpr int kChunk = Stages::kChunkTokens;
  // Of either 16-bit type.
  using Room = SharedTile<Arch, Bf16, Stages::kRoomChunks * kChunk, Stages::kSlabChannels>;

 public:
  KILN_DEVICE SpecializedEpilogue(const SpecializedGemmParams& params, const GemmSeat<Stages>& seat,
                                  int group)
      : params_(params), call_(params.call), seat_(seat), group_(group) {}

  KILN_DEVICE void run(const GemmJob& job, Sums& sums) {
    const int chunks = ceil_div<unsigned>(job.rows, kChunk);
    chunks_ = params_.cluster.parts.value() > 1
                  ? add_up_parts<Stages>(params_.cluster, seat_, chunks, sums)
                  : (1U << chunks) - 1;
    table_.wait();
    if (call_.has_scales_or_bias()) {
      KILN_UNROLL
      for (int slab = 0; slab < Stages::kSlabs; ++slab) scale(sums[slab], slab);
    }
    // The slabs take turns in the first one's registers, so that what follows is compiled once.
    const int slabs = Stages::is_gated(call_) ? 1 : Stages::kSlabs;
    KILN_NO_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      if constexpr (Stages::kRouted) apply_stage(sums);
      store(job, sums[0], Stages::first_channel(call_, job, group_ * Stages::kSlabs + slab));
      sums[0] = sums[Stages::kSlabs - 1];
    }
    Arch::sync_wave();
    table_.release();
  }

  // Until the engine has read the room. A wave must do so before it ends.
  KILN_DEVICE static void drain() {
    if constexpr (!Stages::kRouted) Arch::wait_stored_boxes();
  }

 private:
  KILN_DEVICE static int wave() {
    return Arch::uniform(Arch::thread_index() / Arch::kWaveSize % Stages::kGroupWaves);
  }
  KILN_DEVICE bool has(int chunk) const { return (chunks_ >> chunk & 1) != 0; }
  KILN_DEVICE void sync_group() const { Arch::sync_some(1 + group_, Arch::kGroupThreads); }

  KILN_DEVICE static std::uint32_t word_of(int array, int index) {
    return Arch::template load_shared<1>(Stages::table(array, index))[0];
  }

  // Sets each sum to change(sum, slot, its token's entry in one of the table's arrays).
  template <class Change>
  KILN_DEVICE static void change_by_token(Slab& sums, int array, Change change) {
    KILN_UNROLL
    for (int chunk = 0; chunk < Stages::kChunks; ++chunk) {
      const auto entries = ColumnVector<Arch, kChunk>::load(Stages::table(array, chunk * kChunk));
      KILN_UNROLL
      for (int i = 0; i < 8; ++i) {
        float& sum = sums.data[0][8 * chunk + i];
        sum = change(sum, Arch::Lanes::slot_of(i), entries.at(0, Arch::Lanes::element_column(i)));
      }
    }
  }

  KILN_DEVICE void scale(Slab& sums, int slab) const {
    const int first = (group_ * Stages::kSlabs + slab) * Stages::kSlabChannels + wave() * 16;
    Array<ChannelTerms, 2> channels;
    KILN_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      const int index = first + Slab::Rows::row(slot);
      channels[slot] = {bit_cast<float>(word_of(Stages::kChannelScales, index)),
                        bit_cast<float>(word_of(Stages::kChannelBiases, index))};
    }
    change_by_token(sums, Stages::kTokenScales, [&](float sum, int slot, float token_scale) {
      return channels[slot].template apply<Arch>(sum, token_scale);
    });
  }

  // To the first slab: its routes' weights, or the activation.
  KILN_DEVICE void apply_stage(Sums& sums) const {
    if (!call_.is_activated()) {
      return change_by_token(sums[0], Stages::kRouteWeights,
                             [](float sum, int /*slot*/, float weight) { return sum * weight; });
    }
    const bool is_gated = Stages::is_gated(call_);
    visit_activation<Arch>(call_.routed.activation, [&](auto activate) {
      KILN_UNROLL
      for (int chunk = 0; chunk < Stages::kChunks; ++chunk) {
        if (!has(chunk)) continue;
        KILN_UNROLL
        for (int i = 8 * chunk; i < 8 * chunk + 8; ++i) {
          float& gate = sums[0].data[0][i];
          gate = activate(gate, is_gated ? sums[Stages::kSlabs - 1].data[0][i] : 1.F);
        }
      }
    });
  }

  // In as many rounds as the room needs.
  KILN_DEVICE void store(const GemmJob& job, const Slab& results, int first_column) const {
    KILN_UNROLL
    for (int first = 0; first < Stages::kChunks; first += Stages::kRoomChunks) {
      if (chunks_ >> first == 0) continue;
      drain();
      sync_group();
      if (call_.c.dtype == DataType::kBf16) {
        fill_room<Bf16>(results, first);
      } else {
        fill_room<Fp16>(results, first);
      }
      if constexpr (!Stages::kRouted) Arch::publish_stores();
      sync_group();
      if constexpr (Stages::kRouted) {
        scatter(first, first_column);
      } else {
        send(job, first, first_column);
      }
    }
  }

  template <class T>
  KILN_DEVICE void fill_room(const Slab& results, int first_chunk) const {
    const Room room{Stages::room(group_)};
    const int channel = wave() * 16;
    KILN_UNROLL
    for (int place = 0; place < Stages::kRoomChunks; ++place) {
      const int chunk = first_chunk + place;
      if (chunk >= Stages::kChunks) continue;
      Vector pairs;
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float* const pair = &results.data[0][8 * chunk + 2 * i];
        pairs[i] = pack_output<Arch, T>(pair[0], pair[1]);
      }
      Arch::store_a_transposed(room, channel, place * kChunk, pairs);
    }
  }

  // Each wave sends every fourth chunk. The engine drops what lies past the job's rows or past C's
  // columns.
  KILN_DEVICE void send(const GemmJob& job, int first_chunk, int first_column) const {
    const std::int64_t pitch = call_.c.row_stride * 2;
    const auto matrix = MappedMatrix::at(job.first_row * pitch, pitch, job.rows);
    const int first_place = wave();
    if (Arch::elect_lane()) {
      KILN_NO_UNROLL
      for (int place = first_place; place < Stages::kRoomChunks; place += Stages::kGroupWaves) {
        if (!has(first_chunk + place)) continue;
        Arch::store_box(params_.c, matrix.coordinates((first_chunk + place) * kChunk, first_column),
                        Stages::room(group_) + Room::origin_offset(place * kChunk, 0));
      }
      Arch::commit_boxes();
    }
    Arch::sync_wave();
  }

  // The group stores a chunk at a time, and each lane one vector of it.
  KILN_DEVICE void scatter(int first_chunk, int first_column) const {
    const Room room{Stages::room(group_)};
    const unsigned thread = Arch::thread_index() % Arch::kGroupThreads;
    const int token = static_cast<int>(thread / 8);
    const int column = static_cast<int>(thread % 8) * kVectorElements;
    if (first_column + column >= call_.c_columns()) return;
    Bf16* const destination = static_cast<Bf16*>(call_.c.data) + first_column + column;
    Array<int, Stages::kRoomChunks> rows;
    Array<Vector, Stages::kRoomChunks> vectors;
    KILN_UNROLL
    for (int place = 0; place < Stages::kRoomChunks; ++place) {
      rows[place] = -1;
      if (!has(first_chunk + place)) continue;
      rows[place] =
          static_cast<int>(word_of(Stages::kOutputRows, (first_chunk + place) * kChunk + token));
      vectors[place] =
          Arch::template load_shared<4>(room.address(token, column, place * kChunk, 0));
    }
    KILN_UNROLL
    for (int place = 0; place < Stages::kRoomChunks; ++place) {
      if (rows[place] < 0) continue;
      Arch::store_global(destination + rows[place] * call_.c.row_stride, vectors[place]);
    }
  }

  const SpecializedGemmParams& params_;
  const GemmParams& call_;
  const GemmSeat<Stages>& seat_;
  int group_;
  unsigned chunks_ = 0;  // A bit for each one that this block stores.
  typename Stages::TableRing table_ = Stages::table_ring();
};

}  // namespace kiln
