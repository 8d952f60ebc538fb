// The precompiled forward kernels, and why a call gets the one that it gets.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/attention.hpp"

namespace kiln {

// A feature that is kOff or kOn costs the kernel no test; a kDynamic one serves both kinds of call.
enum class Feature { kOff, kOn, kDynamic };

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

template <class Instance>
struct Candidate {
  const Instance* instance;
  const char* refusal;  // Null if the instance can serve the call.
};

template <class Instance>
struct Choice {
  Status status;  // What the call would say before it launched.
  const Instance* chosen = nullptr;
  // The instances of the device's family that take the call's data type and head sizes, best first.
  std::vector<Candidate<Instance>> candidates{};
  // If sequences are routed by their lengths, it takes those of few queries from the chosen one.
  const Instance* for_short_sequences = nullptr;

  // The chosen instance, and why each better one lost: a line each.
  std::string describe() const {
    if (status.ok() && chosen == nullptr) return "the call has no rows, so nothing is launched\n";
    std::string text = (chosen != nullptr ? chosen->name : status.message()) + "\n";
    if (for_short_sequences != nullptr) {
      text += std::string("  for sequences of few queries, ") + for_short_sequences->name + "\n";
    }
    for (const auto& [instance, refusal] : candidates) {
      if (refusal == nullptr) break;
      text += std::string("  not ") + instance->name + ": " + refusal + "\n";
    }
    return text;
  }
};

using ForwardCandidate = Candidate<ForwardInstance>;
using ForwardChoice = Choice<ForwardInstance>;

ForwardChoice explain_attention_forward(const AttentionArgs& args);

// As attention_forward(), on the given instance. One that cannot serve the call is kUnsupported.
Status attention_forward(const AttentionArgs& args, const ForwardInstance& instance,
                         Stream stream = nullptr);

}  // namespace kiln
