// The precompiled backward kernels, and why a call gets the ones that it gets.
#pragma once

#include <span>

#include "kiln/attention_backward.hpp"
#include "kiln/attention_instances.hpp"

namespace kiln {

// A call's kernels, in the order that they run.
enum class BackwardKernel {
  kDot,       // D, and zeros in the workspace.
  kExtras,    // If the call has them: padding's zeros, the sinks' gradient, the random bytes.
  kMain,      // dK, dV and dbias; and dQ, or its sums in float.
  kConvert,   // dQ from those sums.
  kSumHeads,  // dK and dV, if the main kernel left them in parts.
};

// Everything that is fixed when an instance is compiled. instances/attention_backward.csv explains
// the tile's fields, which only a main kernel has.
struct BackwardConfig {
  BackwardKernel kernel;
  Family family;
  DataType dtype;
  Pipeline pipeline = Pipeline::kV2;
  int head_dim_qk;  // The largest that it takes.
  int head_dim_v;
  bool general;  // Takes any alignment, stride, layout, head size and scale.
  Feature group_mode = Feature::kDynamic;
  Feature mask = Feature::kDynamic;
  Feature soft_cap = Feature::kDynamic;
  Feature bias = Feature::kDynamic;
  Feature dbias = Feature::kDynamic;
  Feature alibi = Feature::kDynamic;
  Feature dropout = Feature::kDynamic;
  Feature deterministic = Feature::kDynamic;
  int block_m = 0;
  int block_n = 0;
  int waves = 0;
  int stages = 0;
  int blocks_per_cu = 0;
  int held = 0;
  int columns = 0;
  int speed = 0;
};

struct BackwardParams;

struct BackwardInstance {
  const char* name;
  BackwardConfig config;
  Status (*launch)(const BackwardParams&, const Device&, Stream);
};

// Every instance of this build, for all of its targets.
std::span<const BackwardInstance> attention_backward_instances();

// Among the main kernels.
using BackwardChoice = Choice<BackwardInstance>;
BackwardChoice explain_attention_backward(const AttentionBackwardArgs& args);

// As attention_backward(), on the given main kernel. One that cannot serve the call is
// kUnsupported.
Status attention_backward(const AttentionBackwardArgs& args, const BackwardInstance& instance,
                          Stream stream = nullptr);

}  // namespace kiln
