#include "support/gemm_call.hpp"

#include <type_traits>
#include <utility>

#include "kiln/host/runtime.hpp"
#include "support/planned_layer.hpp"
#include "support/targets.hpp"

namespace kiln::test {
namespace {

template <class Args>
struct Api;

template <>
struct Api<GemmArgs> {
  static constexpr auto kWorkspaceBytes = gemm_workspace_bytes;
  static constexpr auto kExplain = explain_gemm;
  static constexpr auto kReference = reference::gemm;

  static Status launch(const GemmArgs& args, const GemmInstance* instance, Stream stream) {
    return instance != nullptr ? gemm(args, *instance, stream) : gemm(args, stream);
  }
};

template <>
struct Api<MoeGemmArgs> {
  static constexpr auto kWorkspaceBytes = moe_gemm_workspace_bytes;
  static constexpr auto kExplain = explain_moe_gemm;
  static constexpr auto kReference = reference::moe_gemm;

  static Status launch(const MoeGemmArgs& args, const GemmInstance* instance, Stream stream) {
    return instance != nullptr ? moe_gemm(args, *instance, stream) : moe_gemm(args, stream);
  }
};

template <>
struct Api<FusedMoeArgs> {
  static constexpr auto kWorkspaceBytes = fused_moe_workspace_bytes;
  static constexpr auto kExplain = [](const FusedMoeArgs& args) {
    GemmChoice choice = explain_fused_moe(args).front();
    choice.candidates.clear();
    return choice;
  };

  static Status launch(const FusedMoeArgs& args, const GemmInstance* /*instance*/, Stream stream) {
    return fused_moe(args, stream);
  }
};

reference::Arithmetic arithmetic_of(const GemmInstance* instance) {
  const GemmConfig config = instance != nullptr ? instance->config : GemmConfig{};
  // The slim kernel multiplies as the portable one does, in 16 bits.
  return reference::Arithmetic::of(config.family, config.slim ? Pipeline::kV2 : config.pipeline);
}

}  // namespace

template <class Case, class Args>
ProductCall<Case, Args>::ProductCall(const Case& c)
    : case_(c),
      tensors_(c),
      host_args_(tensors_.args(c, Memory::kHost)),
      device_args_(tensors_.args(c, Memory::kDevice)) {
  if (!c.product.workspace && !std::is_same_v<Case, LayerCase>) return;
  Args sized = device_args_;
  if constexpr (std::is_same_v<Case, GemmCase>) {
    if (c.split_k > 1) sized.pipeline = Pipeline::kV2;  // Room for any instance's parts.
  }
  workspace_.emplace(Api<Args>::kWorkspaceBytes(sized), c.product.seed);
  device_args_.workspace = workspace_->view();
}

template <class Case, class Args>
const GemmInstance* ProductCall<Case, Args>::chosen() const {
  const GemmChoice choice = Api<Args>::kExplain(device_args_);
  reference::throw_if_error(choice.status);
  return choice.chosen;
}

template <class Case, class Args>
std::vector<const GemmInstance*> ProductCall<Case, Args>::servers() const {
  std::vector<const GemmInstance*> instances;
  for (const auto& [instance, refusal] : Api<Args>::kExplain(device_args_).candidates) {
    if (refusal == nullptr) instances.push_back(instance);
  }
  return instances;
}

template <class Case, class Args>
Status ProductCall<Case, Args>::launch(const GemmInstance* instance, Stream stream) const {
  if constexpr (std::is_same_v<Case, LayerCase>) {
    if (case_.as_if_large) return PlannedLayer(device_args_).launch(stream);
  }
  return Api<Args>::launch(device_args_, instance, stream);
}

template <class Case, class Args>
const reference::GemmResult& ProductCall<Case, Args>::expected_of(const GemmInstance* instance) {
  if constexpr (std::is_same_v<Case, LayerCase>) {
    const auto [first, second] =
        case_.as_if_large ? PlannedLayer(device_args_).explain() : explain_fused_moe(device_args_);
    const reference::GemmArithmetic up{arithmetic_of(first.chosen), case_.product.exact};
    const reference::Arithmetic down = arithmetic_of(second.chosen);
    auto& expected = expected_[2 * down.fp8_tensor_core + up.fp8_tensor_core];
    if (!expected) expected = reference::fused_moe(host_args_, up, down);
    return *expected;
  } else {
    if (instance == nullptr) instance = Api<Args>::kExplain(device_args_).chosen;
    const reference::GemmArithmetic arithmetic{arithmetic_of(instance), case_.product.exact};
    auto& expected = expected_[arithmetic.fp8_tensor_core];
    if (!expected) expected = Api<Args>::kReference(host_args_, arithmetic);
    return *expected;
  }
}

template <class Case, class Args>
Verdict ProductCall<Case, Args>::check(const GemmInstance* instance) {
  Verdict verdict = tensors_.judge(expected_of(instance));
  if (std::string overrun = workspace_ ? workspace_->overrun() : ""; !overrun.empty()) {
    verdict.failure = std::move(overrun);
  }
  return verdict;
}

template <class Case, class Args>
Verdict ProductCall<Case, Args>::run(const GemmInstance* instance) {
  const ScopedOptions wave_order({.seed = case_.product.seed + runs_++});
  Status status = launch(instance);
  if (status.ok()) status = runtime::synchronize(nullptr);
  if (status.ok()) return check(instance);
  // A GPU that has faulted refuses all further work, so only the emulator can be tidied.
  if (kEmulated) tensors_.poison_outputs();
  return {.failure = status.message()};
}

template <class Case, class Args>
std::string ProductCall<Case, Args>::damage() {
  const std::string overrun = workspace_ ? workspace_->overrun() : "";
  return overrun.empty() ? tensors_.damage() : overrun;
}

template class ProductCall<GemmCase, GemmArgs>;
template class ProductCall<MoeCase, MoeGemmArgs>;
template class ProductCall<LayerCase, FusedMoeArgs>;

}  // namespace kiln::test
