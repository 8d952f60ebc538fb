// Merges what the decode kernel's teams have gathered, through shared memory, and writes it: as O
// and the LSE, or as a partial state.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/decode_destination.hpp"
#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/kernel/attention/merged_state.hpp"
#include "kiln/kernel/attention/softmax.hpp"

namespace kiln {

// Shared memory holds each team's rows: a base and a sum, and then one wave's columns of O.
template <class Traits>
class DecodeEpilogue {
  using Arch = typename Traits::Arch;
  using Lanes = typename Arch::Lanes;
  static constexpr int kColumns = Traits::kWaveColumns;
  static constexpr int kTotalsBytes = 32;  // They also move each row on to other banks.
  static constexpr int kPitchBytes = kTotalsBytes + kColumns * sizeof(float);

 public:
  using Output = AccumulatorTile<Arch, Traits::kWaveRows, kColumns>;
  using Totals = typename OnlineSoftmax<Arch, Traits::kWaveRows>::Totals;
  static constexpr int kBytes = Traits::kBlockM * kPitchBytes;

  // By all threads. Shared memory is free again when it returns.
  KILN_DEVICE static void run(const DecodeParams& params, const DecodeWork<Traits>& work, int part,
                              int team, int member, const Totals& totals, const Output& o) {
    float gain = 1.F;
    if (Traits::kDescaled) gain = work.sequence.descale(params.call, params.call.v_descale);
    Arch::sync_block();  // No wave still reads a stage.
    KILN_NO_UNROLL
    for (int turn = 0; turn < Traits::kTeamWaves; ++turn) {
      if (turn == member) deposit(team, totals, o);
      Arch::sync_block();
      collect(params, work, part, turn * kColumns, gain);
      Arch::sync_block();
    }
  }

 private:
  using Rows = typename Output::Rows;
  static constexpr int kQuads = kColumns / kQuadElements;

  KILN_DEVICE static std::uint32_t totals_address(int row) {
    return Arch::shared_base() + row * kPitchBytes;
  }
  KILN_DEVICE static std::uint32_t address(int row, int column) {
    return totals_address(row) + kTotalsBytes + column * sizeof(float);
  }
  KILN_DEVICE static void store(std::uint32_t address, float first, float second) {
    Arch::store_shared_pair(address, bit_cast<Words<2>>(Array<float, 2>{first, second}));
  }

  KILN_DEVICE static void deposit(int team, const Totals& totals, const Output& o) {
    const int lane = Arch::unhoisted_thread_index() % Arch::kWaveSize;
    const auto row_of = [&](int slot) { return team * Traits::kWaveRows + Lanes::row(lane, slot); };
    KILN_UNROLL
    for (int slot = 0; slot < Rows::kSlots; ++slot) {
      if (Lanes::member(lane) != 0) continue;
      store(totals_address(row_of(slot)), totals.base[slot], totals.sum[slot]);
    }
    // The element that holds the next channel. See paired_mma.hpp.
    constexpr int kNext = Traits::kDescaled ? Arch::kMmaN * Lanes::kRows / Arch::kWaveSize : 1;
    const int lane_column = Lanes::lane_column(lane);
    KILN_UNROLL
    for (int element = 0; element < Output::kElements; ++element) {
      if (element / kNext % 2 != 0) continue;
      const int column = Lanes::element_column(element);
      const int channel = Traits::kDescaled ? column + column % Arch::kMmaN + 2 * lane_column
                                            : column + lane_column;
      store(address(row_of(Lanes::slot_of(element)), channel), o.data[0][element],
            o.data[0][element + kNext]);
    }
  }

  KILN_DEVICE static void collect(const DecodeParams& params, const DecodeWork<Traits>& work,
                                  int part, int first_column, float gain) {
    const unsigned thread = Arch::unhoisted_thread_index();
    const int column = thread % kQuads * kQuadElements;
    static_assert(Traits::kThreads % kQuads == 0);
    if (first_column + column >= params.call.head_dim_v) return;
    KILN_NO_UNROLL
    for (int row = thread / kQuads; row < work.rows; row += Traits::kThreads / kQuads) {
      const auto [query, head, exists] = work.row(params, row);
      if (!exists) continue;
      Array<typename MergedState<Arch>::Part, Traits::kTeams> parts;
      KILN_UNROLL
      for (int turn = 0; turn < Traits::kTeams; ++turn) {
        const int team_row = row + turn * work.row_teams * Traits::kWaveRows;
        const int source = team_row < Traits::kBlockM ? team_row : row;
        const auto totals =
            bit_cast<Array<float, 2>>(Arch::template load_shared<2>(totals_address(source)));
        const bool counts = source == team_row && totals[1] != 0.F;
        parts[turn] = {counts ? totals[0] : -kInfinity, totals[1],
                       bit_cast<Quad>(Arch::template load_shared<4>(address(source, column)))};
        KILN_UNROLL
        for (int i = 0; i < kQuadElements; ++i) parts[turn].o[i] *= gain;
      }
      MergedState<Arch> state;
      state.add(parts);
      if (work.has_sink_logits) state.template add<1>({{{params.call.sink_logits[head], 1.F, {}}}});
      DecodeDestination<Traits>(params.call, work.sequence, part, query, head,
                                first_column + column)
          .store(state);
    }
  }
};

}  // namespace kiln
