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
  // From heads of 128 on, the key groups leave registers for only 64, or with slices for 32.
  static constexpr int kPieceColumns = kColumns < 128 ? kColumns : 64 / Stages::kSlices;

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
    score_gradients_.wait();
    start_piece(0, /*fresh=*/true);
    const Turn turn = turns_.receive();
    added_.reserve();
    await_products<0, Arch>(dq_);
    turn.has(Turn::kLast) ? complete(turn) : add(turn);
    added_.publish_as_wave();
    return turn;
  }

  // It finds the first piece made.
  KILN_DEVICE void add(const Turn& turn) {
    KILN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (piece > 0) make_piece(piece, /*fresh=*/true);
      if (piece == kPieces - 1) release_operands(turn);
      if (wave_row(piece) < turn.rows) {
        params_.own_sums ? add_to_strip(turn, piece) : add_to_rows(turn, piece);
      }
      Arch::sync_wave();
    }
  }

  // Writes dQ. The products start from the other blocks' sums, if there are any.
  KILN_DEVICE void complete(const Turn& turn) {
    const bool is_alone = turn.has(Turn::kFirst);
    KILN_NO_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const bool has_rows = wave_row(piece) < turn.rows;
      if (has_rows && !is_alone) {
        for_each_four(turn, piece,
                      [](float* sums, float* four) { Arch::load_four_sums(four, sums); });
      }
      Arch::sync_wave();
      if (piece > 0 || !is_alone) make_piece(piece, /*fresh=*/is_alone);
      if (piece == kPieces - 1) release_operands(turn);
      if (has_rows) {
        dq_.scale(params_.qk_gain);
        store_tile(part_of<typename Traits::Element>(turn.dq, params_.dq.row_stride, turn, piece),
                   dq_);
        if (!is_alone)
          discard(strip(turn, piece), min_of(columns_from(piece), kPieceColumns) * kSumsStripRows);
      }
      Arch::sync_wave();
    }
  }

  KILN_DEVICE void start_piece(int piece, bool fresh) {
    start_ab_add<Arch>(dq_, score_gradients_.tile().from(first_row(piece), 0),
                       keys_.tile().from(0, first_column(piece)), fresh);
  }

  KILN_DEVICE void make_piece(int piece, bool fresh) {
    start_piece(piece, fresh);
    await_products<0, Arch>(dq_);
  }

  KILN_DEVICE void release_operands(const Turn& turn) {
    score_gradients_.release();
    if (turn.has(Turn::kEndsWork)) keys_.release();
  }

  KILN_DEVICE void add_to_strip(const Turn& turn, int piece) {
    if (turn.has(Turn::kFirst)) {
      for_each_four(turn, piece, [](float* sums, const float* four) {
        const Array<float, 4> values{four[0], four[1], four[2], four[3]};
        Arch::store_global(sums, bit_cast<Vector>(values));
      });
    } else {
      for_each_four(turn, piece,
                    [](float* sums, float* four) { Arch::template add_to_sums<4>(sums, four); });
    }
  }

  // Kiln's own sums lie in the order of a wave's registers: for each eight columns of a strip, four
  // floats of each lane. So an instruction moves 512 adjacent bytes.
  template <class Visit>
  KILN_DEVICE void for_each_four(const Turn& turn, int piece, Visit visit) {
    float* const own = strip(turn, piece) + Arch::lane() * 4;
    for_each_eight(columns_from(piece),
                   [&](int first) { visit(own + first * kSumsStripRows, &dq_.at(0, first)); });
  }

  KILN_DEVICE float* strip(const Turn& turn, int piece) const {
    return turn.sums + static_cast<unsigned>(wave_row(piece) * params_.forward.head_dim_qk +
                                             first_column(piece) * kSumsStripRows);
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
  KILN_DEVICE void add_to_rows(const Turn& turn, int piece) {
    const auto sums = part_of<float>(turn.sums, params_.dq_sums.row_stride, turn, piece);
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
  KILN_DEVICE GlobalTile<T> part_of(void* data, std::int64_t row_stride, const Turn& turn,
                                    int piece) const {
    return GlobalTile<T>{static_cast<T*>(data), row_stride, turn.rows, params_.forward.head_dim_qk,
                         true}
        .from_row(wave_row(piece))
        .from_column(first_column(piece));
  }

  // Where a piece lies in its step.
  KILN_DEVICE static int first_row(unsigned piece) {
    return piece / kPiecesInRow * Arch::kGroupRows;
  }
  KILN_DEVICE static int first_column(unsigned piece) {
    return piece % kPiecesInRow * kPieceColumns;
  }
  KILN_DEVICE int wave_row(int piece) const { return first_row(piece) + wave_row_; }
  KILN_DEVICE int columns_from(int piece) const {
    return params_.forward.head_dim_qk - first_column(piece);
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
