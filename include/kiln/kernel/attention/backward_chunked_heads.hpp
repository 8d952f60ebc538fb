// The portable backward pipeline's products where whole heads do not fit: for fp32, and for heads
// of more than 256. Nothing stays in shared memory, so one instance serves every size.
#pragma once

#include "kiln/kernel/attention/backward_pass.hpp"
#include "kiln/tile/chunked_mma.hpp"

namespace kiln {

// Its members are those of WholeHeadProducts.
template <class Traits>
class ChunkedHeadProducts {
  using Chunked = ChunkedProducts<typename Traits::Arch, typename Traits::Element, Traits::kRows,
                                  Traits::kStep, Traits::kWaves>;
  using Scores = typename Traits::Scores;
  static_assert(!Traits::kAddsDq, "dQ needs a pass of its own: the instance must be general");

 public:
  static constexpr int kSharedBytes = Chunked::kSharedBytes;
  static constexpr int kStartBytes = 0;

  KILN_DEVICE ChunkedHeadProducts(const SideRows<Traits>& own, int wave_row, int first_column)
      : own_(own), wave_row_(wave_row), first_column_(first_column) {}

  KILN_DEVICE void start(const Walk<Traits>& /*walk*/) {}

  KILN_DEVICE ScoreProducts<Traits> multiply(const Step<Traits>& step,
                                             const Walk<Traits>& /*next*/) const {
    const auto as_it_is = [](const auto& operand) { return operand; };
    return {Chunked::abt(own_.qk, step.rows.qk, wave_row_, as_it_is),
            Chunked::abt(own_.v, step.rows.v, wave_row_, as_it_is)};
  }

  template <class Gradient>
  KILN_DEVICE void add_dv(Gradient& dv, const Scores& p, const Step<Traits>& step) const {
    Chunked::add_ab(dv, p, step.rows.v.from_column(first_column_));
  }

  template <class Gradient>
  KILN_DEVICE void add_dqk(Gradient& d_qk, const Scores& ds, const Step<Traits>& step) const {
    Chunked::add_ab(d_qk, ds, step.rows.qk.from_column(first_column_));
  }

  KILN_DEVICE void end_step(const Step<Traits>& /*step*/, const Walk<Traits>& /*next*/) {}

 private:
  SideRows<Traits> own_;
  int wave_row_;
  int first_column_;
};

}  // namespace kiln
