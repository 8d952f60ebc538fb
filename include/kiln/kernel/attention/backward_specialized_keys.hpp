// A group of the warp-specialised backward pipeline that holds the gradients of 64 keys.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/backward_specialized_stages.hpp"
#include "kiln/kernel/attention/packed_gradients.hpp"
#include "kiln/tile/group_mma.hpp"

namespace kiln {

// QuerySteps, with each step cut into kSlices slices of its queries.
template <class Traits, int kSlices>
class QuerySlices {
 public:
  static constexpr int kQueries = Traits::kBlockM / kSlices;

  KILN_DEVICE QuerySlices(const BackwardParams& params, const KeyWork& work)
      : steps_(params, work) {}

  KILN_DEVICE const SequenceHead& head() const { return steps_.head(); }
  KILN_DEVICE int slice() const { return steps_.block() * kSlices + index_; }  // In the sequence.
  KILN_DEVICE int offset() const { return index_ * kQueries; }                 // In the step.
  KILN_DEVICE bool ends_step() const { return kSlices == 1 || index_ == kSlices - 1; }
  KILN_DEVICE bool any_left() const { return steps_.any_left(); }
  KILN_DEVICE bool is_final() const { return ends_step() && steps_.is_final(); }

  // Of a tile whose rows are the step's queries.
  template <class Tile>
  KILN_DEVICE Tile slice_of(const Tile& tile) const {
    return tile.from(offset(), 0);
  }

  KILN_DEVICE void advance() {
    if (ends_step()) steps_.advance();
    index_ = ends_step() ? 0 : index_ + 1;
  }

 private:
  QuerySteps<Traits> steps_;
  int index_ = 0;
};

// Where dK and dV do not both fit a group's registers, two groups have the same keys. One makes P
// and dV, and passes the weights to the other, which makes dS and dK.
enum class KeyRole { kBoth, kDv, kDk };

// All is transposed: a row is a key, and a column a query. So P and dS feed dV and dK from
// registers, and one accumulator serves for S and for dP in turn.
//
// Beside the products, a barrier or a load from shared memory takes over 100 cycles. So those come
// between a product's start and the wait for it, wherever they can.
template <class Traits, KeyRole kRole>
class KeyGroup {
 public:
  KILN_DEVICE KeyGroup(const SpecializedBackwardParams& params, int key_wave)
      : maps_(params), params_(params.call), key_wave_(key_wave) {}

  KILN_DEVICE void run() {
    auto inbox = Stages::work();
    for (work_ = inbox.receive(); work_.key_block >= 0; work_ = inbox.receive()) {
      dv_.clear();
      dk_.clear();
      if (work_.has_steps()) {
        if constexpr (kRole == KeyRole::kBoth) make_both();
        if constexpr (kRole == KeyRole::kDv) make_dv();
        if constexpr (kRole == KeyRole::kDk) make_dk();
      }
      Traits::kCutsQueries ? store_part() : store_gradients();
    }
    Stages::Output::wait();
  }

 private:
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;
  using Stages = BackwardStages<Traits>;
  using Steps = QuerySlices<Traits, Stages::kSlices>;
  using Gradients = PackedGradients<Traits, Steps::kQueries>;
  using Operand = typename Gradients::Operand;
  using RowValues = typename Gradients::RowValues;
  static constexpr bool kHoldsV = Traits::kHeld >= 1;
  static constexpr bool kHoldsK = Traits::kHeld >= 2;

  // Products start in pairs, and the second runs while the first one's result is worked on: dV
  // during dS, and dK during the next step's exponentials.
  KILN_DEVICE void make_both() {
    Steps steps(params_, work_);
    take_keys();
    start_scores(steps.slice_of(queries_.wait()));
    take_values();
    output_gradients_.wait();
    finish_scores<0>(steps, queries_, [] {});
    KILN_NO_UNROLL
    while (true) {
      // P, other weights and dP do not all fit the registers.
      if constexpr (Gradients::kWeightsDiffer) {
        start_dv(steps);
        await_products<0, Arch>(dv_);
      }
      start_products(steps);
      if constexpr (!Gradients::kWeightsDiffer) start_dv(steps);
      auto next_queries = queries_;
      if (steps.ends_step()) next_queries.skip();
      if (!steps.is_final()) next_queries.wait();
      finish_products<Gradients::kWeightsDiffer ? 0 : 1>(steps, [&] {
        await_products<0, Arch>(dv_);
        // Behind a wait, ptxas cannot hoist the rounding to where P still has the registers.
        score_gradients_.reserve();
      });
      if (steps.ends_step()) output_gradients_.release();
      store_score_gradients(steps);
      if (steps.is_final()) break;

      const Steps done = steps;
      steps.advance();
      start_scores(steps.slice_of(next_queries.tile()));
      start_dk(done);
      output_gradients_.wait();
      finish_scores<1>(steps, next_queries, [&] { finish_dk(done); });
    }
    start_dk(steps);
    keys_.release();
    finish_dk(steps);
  }

  KILN_DEVICE void make_dv() {
    take_keys();
    KILN_NO_UNROLL
    for (Steps steps(params_, work_); steps.any_left(); steps.advance()) {
      start_scores(queries_.wait());
      output_gradients_.wait();
      passed_weights_.reserve();
      finish_scores<0>(steps, queries_, [] {});
      KILN_UNROLL
      for (int i = 0; i < Operand::kSteps; ++i) {
        Arch::store_shared(passed_address(i), weights_.fragment(0, i));
      }
      passed_weights_.publish_as_wave();
      start_dv(steps);
      queries_.release();
      await_products<0, Arch>(dv_);
      output_gradients_.release();
    }
    keys_.release();
  }

  KILN_DEVICE void make_dk() {
    take_values();
    KILN_NO_UNROLL
    for (Steps steps(params_, work_); steps.any_left(); steps.advance()) {
      output_gradients_.wait();
      start_products(steps);
      queries_.wait();
      score_gradients_.reserve();
      passed_weights_.wait();
      KILN_UNROLL
      for (int i = 0; i < Operand::kSteps; ++i) {
        weights_.fragments[0][i] = Arch::template load_shared<4>(passed_address(i));
      }
      finish_products<0>(steps, [] {});
      output_gradients_.release();
      passed_weights_.release();
      store_score_gradients(steps);
      start_dk(steps);
      finish_dk(steps);
    }
  }

  KILN_DEVICE void take_keys() {
    const auto k = keys_.wait();
    if constexpr (kHoldsK) k_.load(SharedOperand<Arch, typename Stages::KTile>{k, wave_key()});
  }

  KILN_DEVICE void take_values() {
    const auto v = values_.wait();
    if constexpr (kHoldsV) v_.load(SharedOperand<Arch, typename Stages::VTile>{v, wave_key()});
  }

  // S = K·Qᵀ
  KILN_DEVICE void start_scores(const typename Stages::QTile& q) {
    if constexpr (kHoldsK) {
      start_abt<Traits::kHeadDimQk, Arch>(s_, k_, q);
    } else {
      start_abt<Traits::kHeadDimQk, Arch>(s_, keys_.tile().from(group_key(), 0), q);
    }
  }

  // Leaves P and the weights, whose registers make_room() frees.
  template <int kPending, class MakeRoom>
  KILN_DEVICE void finish_scores(const Steps& steps, const typename Stages::QRing& queries,
                                 MakeRoom make_room) {
    const Gradients gradients(params_, steps.head(), first_key());
    const RowValues shifts(Stages::shifts(queries) + steps.offset() * sizeof(float));
    await_products<kPending, Arch>(s_);
    gradients.from_scores(s_, steps.slice(), shifts, make_room, p_, weights_);
  }

  // dP = V·dOᵀ
  KILN_DEVICE void start_products(const Steps& steps) {
    const auto d_o = steps.slice_of(output_gradients_.tile());
    if constexpr (kHoldsV) {
      start_abt<Traits::kHeadDimV, Arch>(s_, v_, d_o);
    } else {
      start_abt<Traits::kHeadDimV, Arch>(s_, values_.tile().from(group_key(), 0), d_o);
    }
  }

  // Likewise leaves dS.
  template <int kPending, class MakeRoom>
  KILN_DEVICE void finish_products(const Steps& steps, MakeRoom make_room) {
    const RowValues deltas(Stages::deltas(queries_) + steps.offset() * sizeof(float));
    await_products<kPending, Arch>(s_);
    if (steps.is_final()) values_.release();
    Gradients::from_products(s_, weights_, deltas, make_room, ds_);
  }

  KILN_DEVICE void store_score_gradients(const Steps& steps) {
    KILN_UNROLL
    for (int i = 0; i < Operand::kSteps; ++i) {
      Arch::store_a_transposed(steps.slice_of(score_gradients_.tile()), wave_key(), i * Arch::kMmaK,
                               ds_.fragment(0, i));
    }
  }

  // An instruction of 256 columns would need more than the 128 registers that the block starts
  // with.
  template <int kColumns>
  static constexpr int kPieces = kColumns > 192 ? 2 : 1;

  KILN_DEVICE void start_dv(const Steps& steps) {
    start_ab_add<Arch, kPieces<Traits::kHeadDimV>>(dv_, p_,
                                                   steps.slice_of(output_gradients_.tile()));
  }

  // A step's last slice also hands dS to the query group.
  KILN_DEVICE void start_dk(const Steps& steps) {
    start_ab_add<Arch, kPieces<Traits::kHeadDimQk>>(dk_, ds_, steps.slice_of(queries_.tile()));
    if (steps.ends_step()) score_gradients_.publish_for_products();
  }

  KILN_DEVICE void finish_dk(const Steps& steps) {
    await_products<0, Arch>(dk_);
    if (steps.ends_step()) queries_.release();
  }

  KILN_DEVICE void store_gradients() {
    const HeadTensors<Traits> tensors{params_, work_};
    if constexpr (kRole != KeyRole::kDk) {
      dv_.scale(params_.v_gain);
      Stages::output(key_wave_, maps_.dv, params_.dv.data)(tensors.dv().from_row(first_key()), dv_);
    }
    if constexpr (kRole != KeyRole::kDv) {
      dk_.scale(params_.qk_gain);
      Stages::output(key_wave_, maps_.dk, params_.dk.data)(tensors.dk().from_row(first_key()), dk_);
    }
    // The stores branch by lane, and the loops' state is to stay in uniform registers.
    Arch::sync_wave();
  }

  KILN_DEVICE void store_part() {
    const HeadTensors<Traits> tensors{params_, work_};
    const auto store = [&](auto& terms, float gain, const TensorView<void>& parts, int columns) {
      terms.scale(gain);
      store_tile(tensors.query_part(parts, work_.query_part, columns).from_row(first_key()), terms);
    };
    if constexpr (kRole != KeyRole::kDk) {
      store(dv_, params_.v_gain, params_.query_parts.dv, params_.forward.head_dim_v);
    }
    if constexpr (kRole != KeyRole::kDv) {
      store(dk_, params_.qk_gain, params_.query_parts.dk, params_.forward.head_dim_qk);
    }
    Arch::sync_wave();
  }

  // The weights pass in the order of their registers.
  KILN_DEVICE std::uint32_t passed_address(int step) const {
    const unsigned thread = Arch::thread_index() % unsigned{Arch::kGroupThreads};
    return passed_weights_.tile().base + (step * Arch::kGroupThreads + thread) * sizeof(Vector);
  }

  // The wave's first key in the sequence and in the block, and the group's in the block.
  KILN_DEVICE int first_key() const { return work_.key_block * Traits::kBlockN + wave_key(); }
  KILN_DEVICE int wave_key() const {
    return key_wave_ * Arch::Lanes::kRows & (Traits::kBlockN - 1);
  }
  KILN_DEVICE int group_key() const { return wave_key() & -Arch::kGroupRows; }

  const SpecializedBackwardParams& maps_;
  const BackwardParams& params_;
  int key_wave_;
  typename Stages::KRing keys_ = Stages::keys();
  typename Stages::VRing values_ = Stages::values();
  typename Stages::QRing queries_ = Stages::queries();
  typename Stages::DoRing output_gradients_ = Stages::output_gradients();
  typename Stages::DsRing score_gradients_ = Stages::score_gradients();
  typename Stages::WeightRing passed_weights_ = Stages::weights();

  KeyWork work_{};
  OperandTile<Arch, Element, Arch::Lanes::kRows, Traits::kHeadDimQk> k_;  // If they are held.
  OperandTile<Arch, Element, Arch::Lanes::kRows, Traits::kHeadDimV> v_;
  GroupAccumulator<Arch, Steps::kQueries> s_;
  Operand p_;
  Operand weights_;
  Operand ds_;
  GroupAccumulator<Arch, Traits::kHeadDimV> dv_;
  GroupAccumulator<Arch, Traits::kHeadDimQk> dk_;
};

}  // namespace kiln
