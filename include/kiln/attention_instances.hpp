// The precompiled forward kernels, and why a call gets the one that it gets.
#pragma once

#include <span>
#include <string_view>

#include "kiln/attention.hpp"
#include "kiln/choice.hpp"

namespace kiln {

// Everything that is fixed when an instance is compiled. instances/attention_forward.csv explains
// the tile's fields.
struct ForwardConfig {
  Family family;
  DataType dtype;
  Pipeline pipeline;
  int head_dim_qk;  // The largest that it takes.
  int head_dim_v;
  bool general;  // Takes any alignment, stride, layout, head size and scale.
  Feature group_mode;
  Feature mask;
  Feature lse;
  Feature soft_cap = Feature::kOff;
  Feature bias = Feature::kOff;
  Feature alibi = Feature::kOff;
  Feature dropout = Feature::kOff;
  Feature skip = Feature::kOff;
  int block_m;
  int block_n;
  int waves;
  int stages;
  int blocks_per_cu;
  bool q_in_registers;
  int speed;
  Feature paged = Feature::kOff;  // Every instance takes the rest of a KvCache.
  Feature split = Feature::kOff;
  DataType kv_dtype = dtype;
  // The kernel for few queries, whose tiles are in instances/attention_decode.csv. It takes all
  // that a general instance does, but for dropout.
  bool decode = false;
  bool latent = false;  // It needs V to be the start of K's rows.
};

struct ForwardParams;
struct Device;

struct ForwardInstance {
  const char* name;
  ForwardConfig config;
  Status (*launch)(const ForwardParams&, const Device&, Stream);
  std::string_view variant{};  // Its library's name; empty for a built-in instance.
};

// Every instance of this build, for all of its targets.
std::span<const ForwardInstance> attention_forward_instances();

using ForwardCandidate = Candidate<ForwardInstance>;
using ForwardChoice = Choice<ForwardInstance>;

ForwardChoice explain_attention_forward(const AttentionArgs& args);

// As attention_forward(), on the given instance. One that cannot serve the call is kUnsupported.
Status attention_forward(const AttentionArgs& args, const ForwardInstance& instance,
                         Stream stream = nullptr);

}  // namespace kiln
