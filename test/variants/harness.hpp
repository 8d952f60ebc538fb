// Runs a variant against the float64 answer of a call that says the same with built-in options.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "kiln/host/runtime.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "support/attention_call.hpp"
#include "support/targets.hpp"
#include "variants.hpp"

namespace kiln::test {

// Several tiles each way, none of them whole.
inline AttentionCase variant_case() {
  return {.dtype = DataType::kBf16,
          .batch = 2,
          .num_heads_kv = 1,
          .head_ratio = 2,
          .queries = {.lengths = {205}},
          .keys = {.lengths = {290}},
          .lse = true};
}

// Calls test() on each target for which the variant is built.
template <class Variant>
void on_each_target(const auto& test) {
  int count = 0;
  for (const Target target : targets()) {
    const auto is_for_target = [&](const ForwardInstance& instance) {
      return instance.config.family == family_of(target);
    };
    if (std::ranges::none_of(attention_forward_instances<Variant>(), is_for_target)) continue;
    SCOPED_TRACE(name_of(target));
    const auto is_v3 = [&](const ForwardInstance& instance) {
      return is_for_target(instance) && instance.config.pipeline == Pipeline::kV3;
    };
    EXPECT_TRUE(target != Target::kSm90a ||
                std::ranges::any_of(attention_forward_instances<Variant>(), is_v3));
    const ScopedOptions options({.target = target});
    test();
    ++count;
  }
  EXPECT_GT(count, 0);
}

// Calls after(instance) once each instance that serves the call has run.
void run_on_each_instance(const AttentionArgs& args, const auto& variant, const auto& after) {
  const ForwardChoice choice = explain_attention_forward(args, variant);
  ASSERT_EQ(choice.status.message(), "");
  for (const auto& [instance, refusal] : choice.candidates) {
    if (refusal != nullptr) continue;
    SCOPED_TRACE(instance->name);
    ASSERT_EQ(attention_forward(args, variant, *instance).message(), "");
    ASSERT_EQ(runtime::synchronize(nullptr).message(), "");
    after(*instance);
  }
}

// `args` are the call's own, less the options that the variant stands in for.
void expect_same_as(AttentionCall& call, const AttentionArgs& args, const auto& variant) {
  run_on_each_instance(args, variant, [&](const ForwardInstance& instance) {
    EXPECT_EQ(call.check(&instance).failure, "");
  });
}

inline AttentionArgs without_bias(const AttentionCall& call) {
  AttentionArgs args = call.args();
  args.bias = {};
  return args;
}

// Makes the bias of a batch-mode call the mask shows(batch, head, row, key).
void write_mask_as_bias(const AttentionCall& call, const auto& shows) {
  const AttentionArgs& host = call.host_args();
  for (int batch = 0; batch < host.batch; ++batch) {
    for (int head = 0; head < host.num_heads_q; ++head) {
      for (int row = 0; row < host.queries.max_length; ++row) {
        const auto in = [&](const TensorView<const void>& bias) {
          return static_cast<Bf16*>(const_cast<void*>(bias.data)) + batch * bias.batch_stride +
                 head * bias.head_stride + row * bias.row_stride;
        };
        for (int key = 0; key < host.keys.max_length; ++key) {
          in(host.bias)[key] = Bf16::from_float(shows(batch, head, row, key) ? 0.F : -kInfinity);
        }
        reference::throw_if_error(runtime::copy(in(call.args().bias), in(host.bias),
                                                host.keys.max_length * sizeof(Bf16)));
      }
    }
  }
}

}  // namespace kiln::test
