// The group of the warp-specialised backward pipeline that makes dQ.
#pragma once

#include "kiln/kernel/attention/backward_specialized_stages.hpp"
#include "kiln/tile/group_mma.hpp"
#include "kiln/tile/store_tile.hpp"

namespace kiln {

// Each step's dS·K is made in pieces of 64 rows, which go from registers straight to the sums.
template <class Traits>
class QueryGroup {
  using Arch = typename Traits::Arch;
  using Stages = BackwardStages<Traits>;
  static constexpr int kColumns = Traits::kHeadDimQk;

 public:
  // From heads of 128 on, the key groups leave registers for only 64.
  static constexpr int kPieceColumns = kColumns < 128 ? kColumns : 64;

  KILN_DEVICE explicit QueryGroup(const BackwardParams& params) : params_(params) {}

  KILN_DEVICE void run() {
    while (turns_.peek_as_wave().sums != nullptr) {
      keys_.wait();
      KILN_NO_UNROLL
      for (bool ends_work = false; !ends_work;) ends_work = step().has(Turn::kEndsWork);
    }
  }

 private:
  using Piece = GroupAccumulator<Arch, kPieceColumns>;
  static constexpr int kPiecesInRow = kColumns / kPieceColumns;
  static constexpr int kPieces = Traits::kBlockM / Arch::kGroupRows * kPiecesInRow;

  KILN_DEVICE Turn step() {
    const auto ds = score_gradients_.wait();
    Turn turn{};
    KILN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int row = piece / kPiecesInRow * Arch::kGroupRows;
      const int column = piece % kPiecesInRow * kPieceColumns;
      start_ab_add<Arch>(dq_, ds.from(row, 0), keys_.tile().from(0, column), /*fresh=*/true);
      if (piece == 0) {
        turn = turns_.receive();
        added_.reserve();
      }
      await_products<0, Arch>(dq_);
      if (piece == kPieces - 1) {
        score_gradients_.release();
        if (turn.has(Turn::kEndsWork)) keys_.release();
      }
      if (row + wave_row_ < turn.rows) {
        params_.own_sums ? add_to_strip(turn, row + wave_row_, column)
                         : add_to_rows(turn, row + wave_row_, column);
      }
      Arch::sync_wave();
    }
    added_.publish_as_wave();
    return turn;
  }

  // Kiln's own sums lie in the order of a wave's registers: for each eight columns of a strip, four
  // floats of each lane. So an instruction moves 512 adjacent bytes.
  KILN_DEVICE void add_to_strip(const Turn& turn, int row, int column) {
    const int columns = params_.forward.head_dim_qk - column;
    float* const strip = turn.sums + static_cast<unsigned>(row * params_.forward.head_dim_qk +
                                                           column * kSumsStripRows);
    float* const own = strip + Arch::lane() * 4;
    const auto for_each_four = [&](auto visit) {
      for_each_eight(columns,
                     [&](int first) { visit(own + first * kSumsStripRows, &dq_.at(0, first)); });
    };
    const bool is_alone = turn.has(Turn::kFirst) && turn.has(Turn::kLast);
    if (!turn.has(Turn::kFirst)) {
      for_each_four([](float* sums, float* four) { Arch::template add_to_sums<4>(sums, four); });
    } else if (!is_alone) {
      for_each_four([](float* sums, const float* four) {
        const Array<float, 4> values{four[0], four[1], four[2], four[3]};
        Arch::store_global(sums, bit_cast<Vector>(values));
      });
    }
    if (!turn.has(Turn::kLast)) return;

    if (!is_alone)
      for_each_four([](float* sums, float* four) { Arch::load_four_sums(four, sums); });
    dq_.scale(params_.qk_gain);
    store_tile(part_of<typename Traits::Element>(turn.dq, params_.dq.row_stride, turn, row, column),
               dq_);
    if (!is_alone) discard(strip, min_of(columns, kPieceColumns) * kSumsStripRows);
  }

  // Spares L2 from writing finished sums back.
  KILN_DEVICE static void discard(float* sums, int count) {
    constexpr int kLineFloats = Arch::kLineBytes / sizeof(float);
    Arch::sync_wave();
    KILN_UNROLL
    for (int first = 0; first < Piece::kElements; first += kLineFloats) {
      const int own = first * Arch::kWaveSize + Arch::lane() * kLineFloats;
      if (own < count) Arch::discard_line(sums + own);
    }
  }

  // The caller's sums have Q's shape.
  KILN_DEVICE void add_to_rows(const Turn& turn, int row, int column) {
    const auto sums = part_of<float>(turn.sums, params_.dq_sums.row_stride, turn, row, column);
    KILN_UNROLL
    for (int slot = 0; slot < Piece::Rows::kSlots; ++slot) {
      if (Piece::Rows::row(slot) >= sums.rows) continue;
      float* const own =
          sums.from_row(Piece::Rows::row(slot)).data + Arch::Lanes::lane_column(Arch::lane());
      for_each_eight(sums.columns, [&](int first) {
        Arch::template add_to_sums<2>(own + first, &dq_.at(slot, first));
      });
    }
  }

  // Calls visit(first) for each eight columns of a piece that lie within `columns`. Whole pieces
  // have a path of their own: after a test, an access waits for the last one's address register.
  template <class Visit>
  KILN_DEVICE static void for_each_eight(int columns, Visit visit) {
    const auto visit_up_to = [&](int end) {
      KILN_UNROLL
      for (int first = 0; first < kPieceColumns; first += 8) {
        if (first < end) visit(first);
      }
    };
    columns >= kPieceColumns ? visit_up_to(kPieceColumns) : visit_up_to(columns);
  }

  template <class T>
  KILN_DEVICE GlobalTile<T> part_of(void* data, std::int64_t row_stride, const Turn& turn, int row,
                                    int column) const {
    return GlobalTile<T>{static_cast<T*>(data), row_stride, turn.rows, params_.forward.head_dim_qk,
                         true}
        .from_row(row)
        .from_column(column);
  }

  const BackwardParams& params_;
  int wave_row_ = Arch::uniform(Arch::thread_index() / Arch::kWaveSize) % Stages::kGroupWaves *
                  Arch::Lanes::kRows;
  typename Stages::TurnBox turns_ = Stages::turns();
  typename Stages::KRing keys_ = Stages::keys();
  typename Stages::DsRing score_gradients_ = Stages::score_gradients();
  typename Stages::AddedRing added_ = Stages::added();
  Piece dq_{};
};

}  // namespace kiln
