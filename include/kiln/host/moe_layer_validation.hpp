// Checks a whole layer of experts. Every refusal starts with the name of the field at fault.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "kiln/host/moe_validation.hpp"

namespace kiln::host {

// A product's refusal, with its operands called what the layer calls them.
inline Status renamed(const Status& status,
                      std::initializer_list<std::pair<std::string, std::string>> names) {
  if (status.ok()) return {};
  std::string message = ' ' + status.message();
  for (const auto& [own, layers] : names) {
    const std::string word = ' ' + own + '.';
    for (std::size_t at = 0; (at = message.find(word, at)) != std::string::npos;) {
      message.replace(++at, own.size(), layers);
    }
  }
  return {status.code(), message.substr(1)};
}

// Runs a check on each product's operands. The activations between them are not the caller's, and
// have no rows here.
template <class Check>
Status check_both_products(const FusedMoeArgs& args, Check check) {
  const GemmOperands first{.a = args.x,
                           .a_scales = args.x_scales,
                           .weight = args.gate_up,
                           .c = {hidden_type(args)},
                           .bias = args.gate_up_bias,
                           .workspace = args.workspace,
                           .a_rows = args.routes.tokens};
  const GemmOperands second{.a = {hidden_type(args)},
                            .weight = args.down,
                            .c = args.out,
                            .bias = args.down_bias,
                            .workspace = args.workspace,
                            .c_rows = args.routes.tokens,
                            .c_columns = args.down.n};
  KILN_RETURN_IF_ERROR(renamed(
      check(first),
      {{"a", "x"}, {"a_scales", "x_scales"}, {"weight", "gate_up"}, {"bias", "gate_up_bias"}}));
  return renamed(check(second), {{"weight", "down"}, {"bias", "down_bias"}, {"c", "out"}});
}

inline bool has_no_output(const FusedMoeArgs& args) {
  return args.routes.tokens == 0 || args.down.n == 0;
}

inline std::array<NamedPointer, 15> pointers_of(const FusedMoeArgs& args) {
  return joined<2, 13>(pointers_of(args.routes, true),
                       {{{"x.data", args.x.data, 1, false},
                         {"x_scales.data", args.x_scales.data, 1, false},
                         {"x_scales.mx_data", args.x_scales.mx_data, 1, false},
                         {"gate_up.data", args.gate_up.data, 1, false},
                         {"gate_up.scales", args.gate_up.scales, 1, false},
                         {"gate_up.mx_scales", args.gate_up.mx_scales, 1, false},
                         {"down.data", args.down.data, 1, false},
                         {"down.scales", args.down.scales, 1, false},
                         {"down.mx_scales", args.down.mx_scales, 1, false},
                         {"gate_up_bias.data", args.gate_up_bias.data, 1, false},
                         {"down_bias.data", args.down_bias.data, 1, false},
                         {"out.data", args.out.data, 1, false},
                         {"workspace.data", args.workspace.data, 1, false}}});
}

inline Status check_weights_fit(const PackedWeight& gate_up, const PackedWeight& down) {
  if (gate_up.groups != down.groups) {
    return invalid_argument("down.groups", "is " + std::to_string(down.groups) +
                                               ", but gate_up has " +
                                               std::to_string(gate_up.groups) + " experts");
  }
  if (gate_up.n != down.k && gate_up.n != std::int64_t{2} * down.k) {
    return invalid_argument("gate_up.n", "is " + std::to_string(gate_up.n) +
                                             ", but must be down.k (" + std::to_string(down.k) +
                                             ") or twice that");
  }
  const DataType first = gate_up.format.dtype;
  const DataType second = down.format.dtype;
  if (mixes_ocp_and_fnuz(first, second)) {
    return invalid_argument("down.format.dtype", "is " + name_and_kind(second) +
                                                     ", but gate_up is " + name_and_kind(first));
  }
  return check_limit("down.groups", down.groups, kMaxExperts);
}

// All that fused_moe_workspace_bytes() needs to be right.
inline Status validate_shape(const FusedMoeArgs& args) {
  KILN_RETURN_IF_ERROR(within("routes", check_route_count(args.routes)));
  KILN_RETURN_IF_ERROR(check_both_products(args, check_types_and_shape));
  KILN_RETURN_IF_ERROR(check_weights_fit(args.gate_up, args.down));
  const std::int64_t routes = count_routes(args.routes);
  if (sorted_capacity(routes, args.down.groups, kSortBlockUnit) > kMaxGemmRows ||
      routes * std::max(args.gate_up.n, args.down.n) > kMaxSpan) {
    return {StatusCode::kUnsupported, "routes.tokens: " + std::to_string(args.routes.tokens) +
                                          " are too many for one call with these weights"};
  }
  return {};
}

// `out` may be x's own memory: the first product has ended before it is written.
inline Status validate(const FusedMoeArgs& args) {
  KILN_RETURN_IF_ERROR(validate_shape(args));
  KILN_RETURN_IF_ERROR(check_routes(args.routes, true));
  KILN_RETURN_IF_ERROR(check_activation(args.activation));
  KILN_RETURN_IF_ERROR(check_pipeline(args.pipeline));
  KILN_RETURN_IF_ERROR(check_scale_rule(args.scale_rule, has_mx_hidden(args)));
  KILN_RETURN_IF_ERROR(check_both_products(args, check_operands));
  if (has_no_output(args)) return {};
  KILN_RETURN_IF_ERROR(check_room(args.workspace, LayerLayout(args).bytes, true));
  const Region out = matrix_region("out.data", args.out, args.routes.tokens, args.down.n);
  KILN_RETURN_IF_ERROR(check_keeps_routes(out, args.routes, true));
  KILN_RETURN_IF_ERROR(check_keeps_routes(workspace_region(args.workspace), args.routes, true));
  const PackedWeight& gate_up = args.gate_up;
  return check_apart(
      out, {data_region("gate_up.data", gate_up),
            scales_region("gate_up.scales", "gate_up.mx_scales", gate_up),
            matrix_region("gate_up_bias.data", args.gate_up_bias, gate_up.groups, gate_up.n)});
}

}  // namespace kiln::host
