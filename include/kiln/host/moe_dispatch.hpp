// The launches of a product on sorted routes, and of a whole layer of experts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kiln/host/gemm_dispatch.hpp"
#include "kiln/host/helper_dispatch.hpp"
#include "kiln/host/moe_layer_validation.hpp"

namespace kiln::host {

// A valid call, and all that its launches need.
class RoutedProduct {
 public:
  // `bound` has the device and its instances.
  RoutedProduct(const MoeGemmArgs& args, const GemmCall& bound)
      : args_(args),
        layout_(args.workspace.data, count_routes(args), args.c.dtype, args.weight.n),
        call_(bound) {
    call_.params = {.m = args.sorted.capacity,
                    .a = args.a,
                    .a_scales = args.a_scales,
                    .weight = args.weight,
                    .c = combines() ? layout_.terms : args.c,
                    .bias = args.bias,
                    .routed = {.sorted = args.sorted,
                               .tokens = args.tokens,
                               .top_k = args.top_k,
                               .stage = args.stage,
                               .activation = args.activation,
                               .only_slot = goes_by_slots() ? 0 : -1}};
  }

  // Leaves the choice to the selector, if `instance` is null.
  Status choose(const GemmInstance* instance) {
    return has_no_output(args_) ? Status{} : host::choose(call_, instance, selection_);
  }
  const GemmInstance* chosen() const { return selection_.instance; }
  GemmChoice explain() const { return has_no_output(args_) ? GemmChoice{} : host::explain(call_); }

  double nanoseconds() const { return selection_.plan.nanoseconds; }
  bool takes_sorted_rows() const {
    return chosen() != nullptr && host::takes_sorted_rows(chosen()->config);
  }

  void end_experts_at(const std::int32_t* ends) { call_.params.groups = {Grouping::kEnds, ends}; }

  // For these two, takes_sorted_rows() must hold, and still does afterwards.
  void read_sorted(const MatrixView<void>& a) {
    call_.params.a = as_input(a);
    call_.params.routed.a_is_sorted = true;
    selection_ = select(call_);
  }
  void write_sorted() { call_.params.routed.c_is_sorted = true; }

  // Where the combine kernel learns which routes were taken, or null if it needs not.
  std::uint8_t* taken() const { return combines() ? layout_.taken : nullptr; }

  // For the next two, the call's device must be the current one.
  // Sets taken() from the sorted routes. A layer's sort does that itself.
  Status mark_routes(const GemmHelpers& helpers, Stream stream) const {
    if (!combines()) return {};
    KILN_RETURN_IF_ERROR(runtime::fill_async(taken(), 0, count_routes(args_), stream));
    return start(helpers.mark,
                 MarkParams{args_.sorted, args_.tokens, args_.top_k, args_.weight.groups, taken()},
                 call_.device, stream);
  }

  Status launch(const GemmHelpers& helpers, Stream stream) const {
    if (has_no_output(args_)) return {};
    if (!goes_by_slots()) {
      KILN_RETURN_IF_ERROR(multiply(-1, stream));
      return combines() ? combine(helpers, args_.top_k, stream) : Status{};
    }
    KILN_RETURN_IF_ERROR(combine(helpers, 0, stream));
    for (int slot = 0; slot < args_.top_k; ++slot) KILN_RETURN_IF_ERROR(multiply(slot, stream));
    return {};
  }

 private:
  bool combines() const { return args_.stage == MoeStage::kDown && args_.workspace.bytes > 0; }
  // No two routes of one slot share a token, so each launch may add to C in any order.
  bool goes_by_slots() const { return args_.stage == MoeStage::kDown && !combines(); }

  Status multiply(int only_slot, Stream stream) const {
    if (args_.sorted.capacity == 0) return {};
    GemmCall call = call_;
    call.params.routed.only_slot = only_slot;
    return host::launch(selection_, call, stream);
  }

  Status combine(const GemmHelpers& helpers, int slots, Stream stream) const {
    return start(helpers.combine,
                 CombineParams{args_.tokens, slots, args_.weight.n, as_input(layout_.terms),
                               taken(), args_.c},
                 call_.device, stream);
  }

  MoeGemmArgs args_;
  DownLayout layout_;
  GemmCall call_;
  GemmSelection selection_;
};

// A valid layer that has an output. It keeps a reference to the arguments.
class Layer {
 public:
  Layer(const FusedMoeArgs& args, const GemmCall& bound)
      : args_(args),
        layout_(args),
        bound_(bound),
        first_(gate_up(), bound),
        second_(down(), bound) {
    first_.end_experts_at(layout_.ends);
    second_.end_experts_at(layout_.ends);
  }

  Status choose() { return choose(copy_ns(args_)); }

  // As if a copy of x took so long.
  Status choose(double copying_ns) {
    KILN_RETURN_IF_ERROR(first_.choose(nullptr));
    KILN_RETURN_IF_ERROR(second_.choose(nullptr));
    choose_row_order(copying_ns);
    return {};
  }

  SortedMatrices sorted_matrices() const { return is_sorted_; }

  std::array<GemmChoice, 2> explain() const { return {first_.explain(), second_.explain()}; }

  // The call's device must be the current one.
  Status launch(const GemmHelpers& helpers, Stream stream) const {
    SortParams sort =
        sort_params({args_.routes, args_.down.groups, layout_.sorted, layout_.for_sort});
    sort.ends = layout_.ends;
    sort.taken = second_.taken();
    if (is_sorted_.x) sort.places = layout_.places;
    KILN_RETURN_IF_ERROR(start(helpers.sort, sort, bound_.device, stream));
    if (is_sorted_.x) KILN_RETURN_IF_ERROR(start(helpers.spread, spread(), bound_.device, stream));
    KILN_RETURN_IF_ERROR(first_.launch(helpers, stream));
    if (quantizes_hidden(args_)) {
      KILN_RETURN_IF_ERROR(start(helpers.quantize, layout_.quantized, bound_.device, stream));
    }
    return second_.launch(helpers, stream);
  }

 private:
  void choose_row_order(double copying_ns) {
    if (!first_.takes_sorted_rows()) return;
    if (layout_.has_room.x) {
      RoutedProduct copied = first_;
      copied.read_sorted(layout_.sorted_x);
      is_sorted_.x = copying_ns + copied.nanoseconds() < first_.nanoseconds();
      if (is_sorted_.x) first_ = copied;
    }
    is_sorted_.hidden = layout_.has_room.hidden && second_.takes_sorted_rows();
    if (is_sorted_.hidden) {
      first_.write_sorted();
      second_.read_sorted(layout_.hidden);
    }
  }

  // The first product's instance has accepted x, so its rows are whole, aligned vectors.
  SpreadParams spread() const {
    const int elements = static_cast<int>(sizeof(Vector)) / bytes_of(args_.x.dtype);
    return {.tokens = args_.routes.tokens,
            .top_k = args_.routes.top_k,
            .row_vectors = args_.gate_up.k / elements,
            .source = static_cast<const Vector*>(args_.x.data),
            .source_stride = args_.x.row_stride / elements,
            .sorted_stride = layout_.sorted_x.row_stride / elements,
            .sorted = static_cast<Vector*>(layout_.sorted_x.data),
            .taken = second_.taken(),
            .places = layout_.places};
  }

  MoeGemmArgs product(MoeStage stage) const {
    const auto& [block, capacity, rows, experts, used_rows, weights] = layout_.sorted;
    return {.stage = stage,
            .tokens = args_.routes.tokens,
            .top_k = args_.routes.top_k,
            .sorted = {block, capacity, rows, experts, used_rows, weights},
            .activation = args_.activation};
  }

  MoeGemmArgs gate_up() const {
    MoeGemmArgs call =
        product(args_.gate_up.n == args_.down.k ? MoeStage::kGateOnly : MoeStage::kGateUp);
    call.a = args_.x;
    call.a_scales = args_.x_scales;
    call.weight = args_.gate_up;
    call.c = layout_.hidden;
    call.bias = args_.gate_up_bias;
    return call;
  }

  MoeGemmArgs down() const {
    MoeGemmArgs call = product(MoeStage::kDown);
    call.a = as_input(quantizes_hidden(args_) ? layout_.quantized.values : layout_.hidden);
    call.a_scales = as_input(layout_.quantized.scales);
    call.weight = args_.down;
    call.c = args_.out;
    call.bias = args_.down_bias;
    call.workspace = layout_.for_down;
    return call;
  }

  const FusedMoeArgs& args_;
  LayerLayout layout_;
  GemmCall bound_;
  RoutedProduct first_;
  RoutedProduct second_;
  SortedMatrices is_sorted_;
};

// Validates a product or a layer and, if it has an output, finds its device and kernels.
template <class Args>
Status bind_routed(const Args& args, GemmCall& bound, const GemmHelpers*& helpers) {
  KILN_RETURN_IF_ERROR(validate(args));
  if (has_no_output(args)) return {};
  KILN_RETURN_IF_ERROR(bind_to_device(pointers_of(args), args.pipeline, bound));
  return find_helpers(bound.device, helpers);
}

}  // namespace kiln::host
