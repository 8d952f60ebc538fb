#include "advice.hpp"

namespace kiln::program {
namespace {

// An instance's name has `name` for a feature that is on, and `nname` for one that is off.
std::string part(const std::string& name, bool on) { return (on ? "_" : "_n") + name; }

std::string bias_part(const AttentionQuestion& call) {
  return call.alibi && !call.bias ? "_alibi" : part("bias", call.bias);
}

std::string type_and_mode(const AttentionQuestion& call) {
  return "*_" + test::print_value(call.dtype) + "_" + test::print_value(call.mode) + "_*";
}

std::string generator_options(const std::string& prefix, const AttentionQuestion& call,
                              const std::string& filter) {
  const char* receipt = call.dtype == DataType::kFp32 ? "800" : "0";
  return prefix + "RECEIPT=" + receipt + " " + prefix + "OPTDIM=-1 " + prefix + "FILTER='" +
         filter + "'";
}

std::string operand_name(DataType type, Scaling scaling) {
  if (scaling == Scaling::kMx) return "mxfp" + std::to_string(bits_of(type));
  if (bytes_of(type) > 1) return std::string(name_of(type));
  const bool is_e4m3 = type == DataType::kE4m3 || type == DataType::kE4m3Fnuz;
  return std::string(is_e4m3 ? "fp8" : "bf8") + (is_fnuz(type) ? "fnuz" : "");
}

std::string gemm_options(const std::string& a, const OperandTypes& types, const char* routing) {
  const auto [dtype, scaling] = types.w_format();
  return "-DFLATMM_RECEIPT=0 -DFLATMM_FILTER='*_" + a + "x" + operand_name(dtype, scaling) + "_*" +
         routing + "_*'";
}

}  // namespace

std::string options_for(const ForwardQuestion& question, bool decodes) {
  const AttentionQuestion& call = question.call;
  const std::string any = type_and_mode(call);
  const bool serving =
      decodes || question.page_size != 0 || question.kv_dtype.value_or(call.dtype) != call.dtype;
  if (serving && bytes_of(call.dtype) > 1) {  // Only fwd has instances for 8-bit queries.
    // A pattern for each of fwd, fwd_splitkv, fwd_appendkv and pagedkv_prefill.
    return "-DFMHA_FWD_ENABLE_APIS=all " +
           generator_options("-DFMHA_FWD_", call, any + ",*@" + any + ",*," + any);
  }
  return "-DFMHA_FWD_ENABLE_APIS=fwd " +
         generator_options("-DFMHA_FWD_", call,
                           any + part("logits", call.soft_cap != 0) + bias_part(call) +
                               part("mask", call.masked()) + part("lse", question.lse) +
                               part("dropout", call.dropout != 0) + "_nskip_*");
}

std::string options_for(const BackwardQuestion& question) {
  const AttentionQuestion& call = question.call;
  return generator_options("-DFMHA_BWD_", call,
                           type_and_mode(call) + bias_part(call) + "_ndbias" +
                               part("mask", call.masked()) + part("dropout", call.dropout != 0) +
                               "*" + part("deterministic", question.deterministic) + "_*");
}

std::string options_for(const GemmQuestion& question) {
  const OperandTypes& types = question.types;
  return gemm_options(operand_name(types.a_dtype, types.a_scaling), types, "_nrouted");
}

// The second product's A may have another type than the first's.
std::string options_for(const ExpertsQuestion& question) {
  return gemm_options("*", question.types, "_routed");
}

}  // namespace kiln::program
