// Merges attention states, on any target and for every data type.
//
// A lane takes four channels of one row. Where rows are few and parts many, several lanes of a wave
// share those channels and take turns at the parts, so that all loads are in flight together.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/merge_params.hpp"
#include "kiln/kernel/attention/merged_state.hpp"
#include "kiln/kernel/attention/sequence.hpp"
#include "kiln/kernel/launch_overlap.hpp"

namespace kiln {

template <class Instance>
struct Merge {
  using Arch = typename Instance::Arch;

  struct Params {
    MergeParams call;
    int part_lanes;  // That share a quad: a power of two.
    std::int64_t first_block;
  };

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = 128;
  static constexpr int kBlocksPerCu = 6;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;
  static constexpr int kPartsInFlight = 4;

  KILN_DEVICE static void run(const Params& params) {
    const MergeParams& call = params.call;
    const int quad_lanes = Arch::kWaveSize / params.part_lanes;
    const std::int64_t wave =
        (params.first_block + Arch::block_index()) * (kThreads / Arch::kWaveSize) +
        Arch::thread_index() / Arch::kWaveSize;
    Place place = Place::of(call, wave * quad_lanes + Arch::lane() % quad_lanes);
    const int part_lane = Arch::lane() / quad_lanes;

    Offsets offsets(call, place);

    if constexpr (kStartsEarly) Arch::settle(offsets);
    join_stream<Arch>();
    const PartRange parts = place.find_parts(call);
    if (!Arch::any(parts.count >= 0)) return;
    if (call.queries.starts != nullptr) offsets.skip_rows(call, place.first_row);
    MergedState<Arch> state;
    visit_element<Fp32, Bf16, Fp16>(call.dtype, [&](auto element) {
      add_parts<decltype(element)>(params, place, offsets, parts, part_lane, state);
    });
    state.combine_lanes(quad_lanes);
    if (parts.count >= 0 && part_lane == 0) store(call, place, offsets, state);
  }

 private:
  struct Place {
    std::int64_t sequence;
    int query;
    int head;
    int column;
    int first_row = 0;  // The sequence's, in group mode.

    KILN_DEVICE static Place of(const MergeParams& call, std::int64_t quad) {
      const auto take = [&](int count) {
        const auto index = static_cast<int>(quad % count);
        quad /= count;
        return index;
      };
      const int column = take(ceil_div(call.head_dim, kQuadElements)) * kQuadElements;
      const int head = take(call.num_heads);
      const int query = take(call.most_queries());
      return {quad, query, head, column};
    }

    // The count is negative for a row that is not written.
    KILN_DEVICE PartRange find_parts(const MergeParams& call) {
      constexpr PartRange kUnwritten{0, -1};
      if (sequence >= call.batch) return kUnwritten;
      const PartRange parts =
          call.ranges == nullptr ? PartRange{0, call.num_parts} : call.ranges[sequence];
      RowRange rows{0, call.queries.max_length};
      if (is_ragged(call.queries))
        rows = RowRange::of<Feature::kDynamic>(call.queries, static_cast<int>(sequence));
      first_row = rows.start;
      const bool finished = call.ranges != nullptr && parts.count < 2;
      const bool skipped = rows.length <= call.skip_up_to || rows.length > call.skip_over;
      return finished || skipped || query >= rows.length ? kUnwritten : parts;
    }
  };

  // Of the quad and its LSE, in the first part and in the result.
  struct Offsets {
    std::int64_t part_o;
    std::int64_t part_lse;
    std::int64_t o;
    std::int64_t lse;

    Offsets() = default;
    // In group mode skip_rows() must follow.
    KILN_DEVICE Offsets(const MergeParams& call, const Place& place) {
      const auto of = [&](const auto& view, std::int64_t row_stride, bool by_batch) {
        return (by_batch ? place.sequence * view.batch_stride : 0) + place.head * view.head_stride +
               place.query * row_stride;
      };
      const bool by_batch = call.queries.starts == nullptr;
      part_o =
          of(call.part_o, call.part_o.row_stride, by_batch || call.parts_by_batch) + place.column;
      part_lse = of(call.part_lse, 1, by_batch || call.parts_by_batch);
      o = of(call.o, call.o.row_stride, by_batch) + place.column;
      lse = of(call.lse, 1, by_batch);
    }

    KILN_DEVICE void skip_rows(const MergeParams& call, int rows) {
      o += rows * call.o.row_stride;
      lse += rows;
      if (call.parts_by_batch) return;
      part_o += rows * call.part_o.row_stride;
      part_lse += rows;
    }
  };

  template <class T>
  KILN_DEVICE static void add_parts(const Params& params, const Place& place,
                                    const Offsets& offsets, PartRange parts, int part_lane,
                                    MergedState<Arch>& state) {
    const MergeParams& call = params.call;
    const T* o = static_cast<const T*>(call.part_o.data) + offsets.part_o;
    const float* lse = call.part_lse.data + offsets.part_lse;
    const int columns = call.head_dim - place.column;
    const bool whole = QuadOf<T>::is_whole(o, columns) && call.o_part_stride % kQuadElements == 0;
    const auto add = [&](int first, auto load) {
      Array<typename MergedState<Arch>::Part, kPartsInFlight> loaded;
      KILN_UNROLL
      for (int i = 0; i < kPartsInFlight; ++i) {
        // Past the end the last part is read again, which is quicker than a branch.
        const int part = first + i * params.part_lanes;
        const unsigned index = parts.first + min_of(part, parts.count - 1);
        const float own = lse[index * call.lse_part_stride];
        loaded[i] = {part < parts.count ? own : -kInfinity, 1.F,
                     widen_quad<Arch>(load(o + index * call.o_part_stride))};
      }
      state.add(loaded);
    };
    KILN_NO_UNROLL
    for (int first = part_lane; first < parts.count; first += kPartsInFlight * params.part_lanes) {
      if (whole) {
        add(first, [](const T* from) { return *reinterpret_cast<const QuadOf<T>*>(from); });
      } else {
        add(first, [&](const T* from) { return load_quad(from, columns); });
      }
    }
  }

  KILN_DEVICE static void store(const MergeParams& call, const Place& place, const Offsets& offsets,
                                const MergedState<Arch>& state) {
    if (call.lse.data != nullptr && place.column == 0) call.lse.data[offsets.lse] = state.lse();
    visit_element<Bf16, Fp16, Fp32, E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(
        call.out_dtype, [&](auto element) {
          state.store(static_cast<decltype(element)*>(call.o.data) + offsets.o,
                      call.head_dim - place.column, place.query * call.head_dim + place.column);
        });
  }
};

}  // namespace kiln
