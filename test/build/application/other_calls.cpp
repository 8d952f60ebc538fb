// flash-attention's other three calls. Each is refused before it needs a device.
#include <cstdio>

#include "fmha_bwd.hpp"
#include "fmha_fwd.hpp"
#include "kiln/attention_backward_instances.hpp"
#include "kiln/attention_instances.hpp"
#include "mask.hpp"
#include "rotary.hpp"

int main() {
  for (const auto& instance : kiln::attention_forward_instances()) std::puts(instance.name);
  for (const auto& instance : kiln::attention_backward_instances()) std::puts(instance.name);

  const auto report = [](const char* call, float result) {
    std::printf("%s gave %g: %s\n", call, result, kiln::last_error().message().c_str());
  };
  const mask_enum mask = mask_info::decode("0", 1, 1).type;
  const bias_enum bias = bias_enum::no_bias;
  const ck_tile::stream_config stream{nullptr};
  report("appendkv", fmha_fwd_appendkv({32, 32, "fp64", true, rope_enum::none}, {}, stream));
  report("splitkv", fmha_fwd_splitkv({32, 32, "fp64", false, true, false, mask, bias, true, false},
                                     {}, stream));
  report("bwd",
         fmha_bwd({32, 32, "fp64", false, mask, bias, false, false, false, false}, {}, stream));
}
