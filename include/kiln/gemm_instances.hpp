// The precompiled GEMM kernels, and why a call gets the one that it gets.
#pragma once

#include <array>
#include <span>

#include "kiln/choice.hpp"
#include "kiln/moe.hpp"

namespace kiln {

// In place of an instance's type: its kernel reads from the call which of the 8-bit types it has,
// or in an MX instance which of kMxDataTypes.
inline constexpr DataType kAny8Bit{};

// Everything that is fixed when an instance is compiled. instances/gemm.csv explains the tile's
// fields.
struct GemmConfig {
  Family family;
  DataType a_dtype;
  DataType w_dtype;
  Pipeline pipeline;
  bool general;          // Takes any alignment, stride, size, layout and type of C.
  Feature block_scales;  // Floats, of A or of W.
  Feature routed;        // A's rows or C's follow sorted routes.
  Feature gated;         // MoeStage::kGateUp.
  int block_m;
  int block_n;
  int block_k;
  int waves;
  int stages;
  int blocks_per_cu;
  int speed;
  bool mx;             // W has MX scales, and so has A unless its type has 16 bits.
  bool tensor_copies;  // On gfx1250: the tensor data mover brings A, and not the lanes.
  bool slim;           // On sm_90a: the kernel for dense calls of at most block_m rows.
};

struct GemmParams;
struct Device;

struct GemmInstance {
  const char* name;
  GemmConfig config;
  Status (*launch)(const GemmParams&, const Device&, Stream);
};

// Every instance of this build, for all of its targets.
std::span<const GemmInstance> gemm_instances();

using GemmChoice = Choice<GemmInstance>;
GemmChoice explain_gemm(const GemmArgs& args);
GemmChoice explain_moe_gemm(const MoeGemmArgs& args);
// Of the product with gate_up, and of the one with down.
std::array<GemmChoice, 2> explain_fused_moe(const FusedMoeArgs& args);

// As gemm() and moe_gemm(), on the given instance. One that cannot serve the call is kUnsupported.
Status gemm(const GemmArgs& args, const GemmInstance& instance, Stream stream = nullptr);
Status moe_gemm(const MoeGemmArgs& args, const GemmInstance& instance, Stream stream = nullptr);

}  // namespace kiln
