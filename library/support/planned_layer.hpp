// A layer as a chip of two compute units would run it if a copy of x were free, so that a small one
// keeps them busy and sorts its rows.
#pragma once

#include <array>
#include <memory>

#include "kiln/host/moe_dispatch.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::test {

class PlannedLayer {
 public:
  // Throws if the layer is refused.
  explicit PlannedLayer(const FusedMoeArgs& args, bool may_sort = true,
                        const GemmInstance* only = nullptr)
      : args_(args) {
    host::GemmCall bound;
    reference::throw_if_error(host::bind_routed(args, bound, helpers_));
    if (helpers_ == nullptr) return;
    bound.device.compute_units = 2;
    if (only != nullptr) bound.instances = {only, 1};
    // Once the call is bound, this only takes away the room for sorted rows.
    if (!may_sort) args_.pipeline = Pipeline::kV2;
    layer_ = std::make_unique<host::Layer>(args_, bound);
    reference::throw_if_error(layer_->choose(0));
  }

  host::SortedMatrices sorted() const {
    return layer_ ? layer_->sorted_matrices() : host::SortedMatrices{};
  }
  std::array<GemmChoice, 2> explain() const {
    return layer_ ? layer_->explain() : std::array<GemmChoice, 2>{};
  }

  // The workspace starts as NaN.
  Status launch(Stream stream = nullptr) const {
    if (!layer_) return {};
    const auto& [data, bytes] = args_.workspace;
    KILN_RETURN_IF_ERROR(runtime::fill_async(data, 0xFF, bytes, stream));
    return layer_->launch(*helpers_, stream);
  }

 private:
  FusedMoeArgs args_;
  const GemmHelpers* helpers_ = nullptr;
  std::unique_ptr<host::Layer> layer_;  // None if the layer has no output.
};

}  // namespace kiln::test
