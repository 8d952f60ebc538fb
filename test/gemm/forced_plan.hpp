// An instance of sm_90a's own pipeline that cuts up a call as a test says, and not by the cost
// rule.
#pragma once

#include "kiln/host/gemm_specialized_plan.hpp"

namespace kiln::test {

inline constexpr Sharing kSharings[] = {Sharing::kNothing, Sharing::kTokens, Sharing::kWeights};

// A launcher is a plain function, so there can be only one of these at a time.
class ForcedPlan {
 public:
  // A launch that cannot share in this way shares nothing. `row_tiles` is for dense calls.
  ForcedPlan(const GemmInstance& real, Sharing sharing, int row_tiles = 0)
      : real_(real),
        forced_{real.name, real.config, &launch},
        sharing_(sharing),
        row_tiles_(row_tiles) {
    current = this;
  }
  ForcedPlan(const ForcedPlan&) = delete;
  ForcedPlan& operator=(const ForcedPlan&) = delete;
  ~ForcedPlan() { current = nullptr; }

  const GemmInstance* instance() const { return &forced_; }
  int launches_as_told() const { return launches_as_told_; }

 private:
  static Status launch(const GemmParams& planned, const Device& device, Stream stream) {
    const bool can_share = host::can_share(current->real_.config, planned, current->sharing_);
    current->launches_as_told_ += can_share ? 1 : 0;
    GemmParams params = planned;
    params.sharing = can_share ? current->sharing_ : Sharing::kNothing;
    params.row_tiles = current->row_tiles_;
    return current->real_.launch(params, device, stream);
  }

  static inline ForcedPlan* current = nullptr;

  const GemmInstance& real_;
  GemmInstance forced_;
  Sharing sharing_;
  int row_tiles_;
  int launches_as_told_ = 0;
};

}  // namespace kiln::test
