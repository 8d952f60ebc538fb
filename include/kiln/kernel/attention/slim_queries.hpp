// Brings the slim decode kernel's rows of Q to shared memory, a vector for each thread.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/slim_work.hpp"
#include "kiln/tile/slim_tile.hpp"

namespace kiln {

template <class Traits>
class SlimQueries {
  using Arch = typename Traits::Arch;
  using Element = typename Traits::Element;

 public:
  using Operand = SlimOperand<Arch, Element, typename Traits::KvElement, Traits::kHeadDimQk>;
  static constexpr int kBytes = Operand::Folded::kBytes;

  KILN_DEVICE SlimQueries(const ForwardParams& call, const SlimWork& work, std::uint32_t base)
      : tile_{base},
        source_(static_cast<const Element*>(call.q.data) + column() +
                work.offset(call.q, work.head_of(call, row()), {work.query_of(call, row()), 1})),
        exists_(row() < work.rows(call) && column() < call.head_dim_qk) {}

  KILN_DEVICE void prefetch() const {
    if (exists_) Arch::prefetch(source_);
  }

  KILN_DEVICE void start() const {
    if (row() < kSlimRows) {
      Arch::copy_async(Operand::address(tile_, row(), column()), source_, exists_);
    }
    Arch::commit_copies();
  }

  // Once every thread's copy is in.
  KILN_DEVICE Operand operand() const { return Operand(tile_); }

 private:
  static constexpr int kAcross = Traits::kHeadDimQk / kVectorElements;
  static_assert(kSlimRows * kAcross <= Traits::kThreads);

  KILN_DEVICE static int row() { return Arch::thread_index() / kAcross; }
  KILN_DEVICE static int column() { return Arch::thread_index() % kAcross * kVectorElements; }

  typename Operand::Folded tile_;
  const Element* source_;
  bool exists_;
};

}  // namespace kiln
