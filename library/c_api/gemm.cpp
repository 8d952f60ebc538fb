// The C ABI's packing, quantising and GEMM: each function converts its struct and calls the native
// API.
#include "kiln/gemm.hpp"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "convert.hpp"
#include "gemm_call.hpp"
#include "kiln/host/pack_validation.hpp"
#include "kiln/host/runtime.hpp"

namespace kiln::c_api {
namespace {

static_assert(KILN_SCALING_NONE == static_cast<int>(Scaling::kNone));
static_assert(KILN_SCALING_PER_ROW == static_cast<int>(Scaling::kPerRow));
static_assert(KILN_SCALING_PER_BLOCK == static_cast<int>(Scaling::kPerBlock));
static_assert(KILN_SCALING_MX == static_cast<int>(Scaling::kMx));
static_assert(KILN_SCALE_BLOCK == kScaleBlock && KILN_MX_BLOCK == kMxBlock);
static_assert(KILN_DTYPE_E2M3 == static_cast<int>(DataType::kE2m3));
static_assert(KILN_DTYPE_E2M1 == static_cast<int>(DataType::kE2m1));
static_assert(KILN_MX_SCALES_STRIDED == static_cast<int>(MxScaleLayout::kStrided));
static_assert(KILN_MX_SCALES_TILES_4 == static_cast<int>(MxScaleLayout::kTiles4));
static_assert(KILN_MX_SCALES_TILES_8 == static_cast<int>(MxScaleLayout::kTiles8));
static_assert(KILN_MX_RULE_OCP == static_cast<int>(MxScaleRule::kOcp));
static_assert(KILN_MX_RULE_ROUND_UP == static_cast<int>(MxScaleRule::kRoundUp));
static_assert(KILN_WEIGHT_STRIPES_16 == static_cast<int>(WeightLayout::kStripes16));
static_assert(KILN_WEIGHT_STRIPES_32 == static_cast<int>(WeightLayout::kStripes32));
static_assert(KILN_WEIGHT_STRIPES_16_INTERLEAVED ==
              static_cast<int>(WeightLayout::kStripes16Interleaved));
static_assert(KILN_WEIGHT_STRIPES_16_NARROW == static_cast<int>(WeightLayout::kStripes16Narrow));
static_assert(KILN_WEIGHT_STRIPES_16_GATE_UP == static_cast<int>(WeightLayout::kStripes16GateUp));
static_assert(KILN_WEIGHT_STRIPES_16_PAIRED == static_cast<int>(WeightLayout::kStripes16Paired));
static_assert(KILN_WEIGHT_LAYOUT_VERSION == kWeightLayoutVersion);
static_assert(KILN_GROUPING_NONE == static_cast<int>(Grouping::kNone));
static_assert(KILN_GROUPING_ENDS == static_cast<int>(Grouping::kEnds));
static_assert(KILN_GROUPING_ROW_INDICES == static_cast<int>(Grouping::kRowIndices));
static_assert(KILN_GROUPING_MASKED == static_cast<int>(Grouping::kMasked));
static_assert(KILN_GROUP_ALIGNMENT == kGroupAlignment);
static_assert(KILN_SCHEDULE_AUTO == static_cast<int>(GemmSchedule::kAuto));
static_assert(KILN_SCHEDULE_TILE_PER_BLOCK == static_cast<int>(GemmSchedule::kTilePerBlock));
static_assert(KILN_SCHEDULE_PERSISTENT == static_cast<int>(GemmSchedule::kPersistent));

constexpr std::size_t kFirstPackSize = 104;
static_assert(offsetof(kiln_pack_args, packed) + sizeof(kiln_packed_weight) == kFirstPackSize,
              "released fields have moved: append to kiln_pack_args, and change nothing else");
constexpr std::size_t kFirstQuantizeSize = 96;
static_assert(offsetof(kiln_quantize_args, scales) + sizeof(kiln_activation_scales) ==
                  kFirstQuantizeSize,
              "released fields have moved: append to kiln_quantize_args, and change nothing else");
constexpr std::size_t kFirstGemmSize = 216;
static_assert(offsetof(kiln_gemm_args, workspace) + sizeof(kiln_workspace) == kFirstGemmSize,
              "released fields have moved: append to kiln_gemm_args, and change nothing else");

using GemmCall = Call<GemmArgs>;

// Runs `body` on the native form of the caller's two weights, and whether they are on the host.
template <class Data, class Body>
kiln_status with_weights(const kiln_pack_args* given, const Body& body) noexcept {
  return guarded([&]() -> Status {
    kiln_pack_args c;
    PackedWeight packed;
    KILN_RETURN_IF_ERROR(read_struct(given, kFirstPackSize, c));
    KILN_RETURN_IF_ERROR(to_weight("packed", c.packed, packed));
    PlainWeight<Data> plain{.dtype = static_cast<DataType>(c.plain.dtype),
                            .data = c.plain.data,
                            .row_stride = c.plain.row_stride,
                            .column_stride = c.plain.column_stride,
                            .group_stride = c.plain.group_stride,
                            .interleaved_gates = c.interleaved_gates != 0,
                            .scale_rule = static_cast<MxScaleRule>(c.mx_scale_rule)};
    if (const kiln_plain_mx_scales& scales = c.plain_mx_scales; scales.data != nullptr) {
      plain.mx_scales = {static_cast<std::uint8_t*>(scales.data), scales.row_stride,
                         scales.block_stride, scales.group_stride};
    }
    return body(plain, packed, c.on_host != 0);
  });
}

// Of the target with that name, or with none, of the current device.
Status find_family(const char* name, Family& family) {
  Device device;
  if (name == nullptr) {
    int index = 0;
    KILN_RETURN_IF_ERROR(runtime::current_device(index));
    KILN_RETURN_IF_ERROR(runtime::describe_device(index, device));
  } else if (const auto target = parse_target(name)) {
    device.target = *target;
  } else {
    return invalid_argument("target", '"' + std::string(name) + "\" is not one of Kiln's");
  }
  family = family_of(device.target);
  return {};
}

}  // namespace

Status convert(const kiln_gemm_args* given, GemmCall& call) {
  kiln_gemm_args c;
  KILN_RETURN_IF_ERROR(read_struct(given, kFirstGemmSize, c));
  KILN_RETURN_IF_ERROR(check_no_rule(c.mx));
  call.general_only = c.pipeline == KILN_PIPELINE_GENERAL;
  call.args = {.m = c.m,
               .a = to_matrix(c.a),
               .a_scales = to_scales(c.a_scales, c.mx),
               .c = to_matrix(c.c),
               .bias = to_matrix(c.bias),
               .groups = {static_cast<Grouping>(c.groups.grouping), c.groups.indices},
               .split_k = c.split_k,
               .schedule = static_cast<GemmSchedule>(c.schedule),
               .workspace = to_workspace(c.workspace),
               .pipeline = to_pipeline(c.pipeline)};
  return to_weight("weight", c.weight, call.args.weight);
}

namespace {

GemmChoice choose(const GemmCall& call) {
  const GemmChoice choice = explain_gemm(call.args);
  return call.general_only ? among_general(choice) : choice;
}

Status launch(const GemmCall& call, Stream stream) {
  if (!call.general_only) return gemm(call.args, stream);
  const GemmChoice choice = choose(call);
  if (choice.chosen == nullptr) return choice.status;
  return gemm(call.args, *choice.chosen, stream);
}

Status launch_list(std::span<const kiln_gemm_args* const> given, Stream stream) {
  std::vector<GemmArgs> calls;
  for (const kiln_gemm_args* args : given) {
    GemmCall call;
    Status status = convert(args, call);
    if (status.ok() && call.general_only) status = refuse_general("a list");
    if (!status.ok()) {
      return {status.code(), "calls[" + std::to_string(calls.size()) + "]." + status.message()};
    }
    calls.push_back(call.args);
  }
  return gemm_list(calls, stream);
}

}  // namespace
}  // namespace kiln::c_api

namespace c_api = kiln::c_api;

kiln_status kiln_packed_weight_bytes(const kiln_packed_weight* weight, size_t* data_bytes,
                                     size_t* scale_bytes) {
  return c_api::guarded([&]() -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(weight, "weight"));
    KILN_RETURN_IF_ERROR(c_api::require(data_bytes, "data_bytes"));
    KILN_RETURN_IF_ERROR(c_api::require(scale_bytes, "scale_bytes"));
    kiln::PackedWeight native;
    KILN_RETURN_IF_ERROR(c_api::to_weight("weight", *weight, native));
    KILN_RETURN_IF_ERROR(kiln::host::check_weight_shape("weight", native));
    *data_bytes = kiln::packed_bytes(native);
    *scale_bytes =
        kiln::scale_count(native) * (weight->scaling == KILN_SCALING_MX ? 1 : sizeof(float));
    return {};
  });
}

kiln_status kiln_fastest_weight_layout(const kiln_packed_weight* weight, const char* target,
                                       int32_t* layout) {
  return c_api::guarded([&]() -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(weight, "weight"));
    KILN_RETURN_IF_ERROR(c_api::require(layout, "layout"));
    kiln::PackedWeight native;
    kiln::Family family{};
    KILN_RETURN_IF_ERROR(c_api::to_weight("weight", *weight, native));
    KILN_RETURN_IF_ERROR(kiln::host::check_weight_shape("weight", {.format = native.format}));
    KILN_RETURN_IF_ERROR(c_api::find_family(target, family));
    *layout = static_cast<int32_t>(kiln::fastest_layout(native.format, family));
    return {};
  });
}

kiln_status kiln_pack_weight(const kiln_pack_args* args, void* stream) {
  return c_api::with_weights<const void>(
      args, [&](const auto& plain, const kiln::PackedWeight& packed, bool on_host) {
        return on_host ? kiln::pack_weight_on_host(plain, packed)
                       : kiln::pack_weight(plain, packed, stream);
      });
}

kiln_status kiln_unpack_weight(const kiln_pack_args* args, void* stream) {
  return c_api::with_weights<void>(
      args, [&](const auto& plain, const kiln::PackedWeight& packed, bool on_host) {
        return on_host ? kiln::unpack_weight_on_host(packed, plain)
                       : kiln::unpack_weight(packed, plain, stream);
      });
}

kiln_status kiln_quantize(const kiln_quantize_args* args, void* stream) {
  return c_api::guarded([&]() -> kiln::Status {
    kiln_quantize_args c;
    KILN_RETURN_IF_ERROR(c_api::read_struct(args, c_api::kFirstQuantizeSize, c));
    return kiln::quantize({.m = c.m,
                           .k = c.k,
                           .source = c_api::to_matrix(c.source),
                           .values = c_api::to_matrix(c.values),
                           .scales = c_api::to_scales<float>(c.scales, c.mx),
                           .scale_rule = static_cast<kiln::MxScaleRule>(c.mx.scale_rule)},
                          stream);
  });
}

kiln_status kiln_gemm_workspace_bytes(const kiln_gemm_args* args, size_t* bytes) {
  return c_api::with_native<c_api::GemmCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(bytes, "bytes"));
    *bytes = kiln::gemm_workspace_bytes(call.args);
    return {};
  });
}

kiln_status kiln_gemm(const kiln_gemm_args* args, void* stream) {
  return c_api::with_native<c_api::GemmCall>(
      args, [&](const auto& call) { return c_api::launch(call, stream); });
}

kiln_status kiln_gemm_list(const kiln_gemm_args* const* calls, size_t count, void* stream) {
  return c_api::guarded([&]() -> kiln::Status {
    if (count > 0) KILN_RETURN_IF_ERROR(c_api::require(calls, "calls"));
    return c_api::launch_list({calls, count}, stream);
  });
}

kiln_status kiln_explain_gemm(const kiln_gemm_args* args, const kiln_choice** choice) {
  c_api::Explanation& explanation = c_api::Explanation::start(choice);
  return c_api::with_native<c_api::GemmCall>(args, [&](const auto& call) -> kiln::Status {
    KILN_RETURN_IF_ERROR(c_api::require(choice, "choice"));
    return explanation.finish(c_api::choose(call));
  });
}
