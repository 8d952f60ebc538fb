// Where one quad of a decoded row goes: into O and the LSE, or into a partial state.
#pragma once

#include "kiln/kernel/attention/decode_work.hpp"
#include "kiln/kernel/attention/merged_state.hpp"

namespace kiln {

template <class Traits>
class DecodeDestination {
  using Element = typename Traits::Element;

 public:
  DecodeDestination() = default;
  KILN_DEVICE DecodeDestination(const ForwardParams& call, const SequenceHead& sequence, int part,
                                int query, int head, int column)
      : lse_(nullptr), columns_(call.head_dim_v - column), part_(part) {
    const auto aim = [&](auto* o, const auto& view, const LseView& lse, int batch, int row) {
      o_ = o + batch * view.batch_stride + head * view.head_stride + row * view.row_stride + column;
      if (column == 0 && lse.data != nullptr) {
        lse_ = lse.data + batch * lse.batch_stride + head * lse.head_stride + row;
      }
    };
    if (part_ == kOnlyPart) {
      aim(static_cast<Element*>(call.o.data), call.o, call.lse, sequence.batch,
          sequence.queries.start + query);
      return;
    }
    const PartialStates& parts = call.partials;
    LseView lse = parts.lse;
    lse.data += part * parts.lse_split_stride;
    aim(parts.o.data + part * parts.o_split_stride, parts.o, lse, sequence.sequence,
        (call.packed_partials ? sequence.queries.start : 0) + query);
  }

  KILN_DEVICE void store(const MergedState<typename Traits::Arch>& state) const {
    if (part_ == kOnlyPart) {
      state.store(static_cast<Element*>(o_), columns_);
    } else {
      state.store(static_cast<Fp32*>(o_), columns_);
    }
    if (lse_ != nullptr) *lse_ = state.lse();
  }

 private:
  void* o_;
  float* lse_;
  int columns_;
  int part_;
};

}  // namespace kiln
