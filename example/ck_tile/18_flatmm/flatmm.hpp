// Composable Kernel's products on shuffled weights. Link tile_flatmm_instances to use them.
//
// What upstream gives a kernel as template arguments, these calls take as traits. Each returns 0
// once it is enqueued, or its mean milliseconds if config.time_kernel_ is set. It returns −1 if it
// is refused or fails; kiln::last_error() then names the field and the reason.
#pragma once

#include <cstddef>
#include <string>

#include "ck_tile/flatmm_calls.hpp"
#include "ck_tile/host/stream_config.hpp"
#include "ck_tile/ops/flatmm.hpp"
#include "kiln/moe.hpp"
#include "kiln/status.hpp"

struct flatmm_traits {
  std::string data_type{};
  // Upstream's flag, from 0 to 3. It says how B is shuffled. MX types take 0 or 1, with one
  // shuffle; for MX × MX on gfx1250, 1 asks for the tensor data mover.
  int warp_tile = 0;
  bool persistent = false;
  // For MX types: B has kiln::fastest_layout(), and all scales are in kTiles4.
  bool native_layout = false;
};

struct grouped_flatmm_traits {
  std::string data_type{};
  int warp_tile = 0;
  // The matrices in B. The contiguous form needs it; in the others it is 0, or the arguments' own.
  int group_count = 0;
};

struct moe_flatmm_traits {
  std::string data_type{};
  int warp_tile = 0;
  ck_tile::MoeFlatmmKind kind = ck_tile::MoeFlatmmKind::kFFN_gemm1_gate_only;
  int block_m = 64;  // The sort's block: the rows that one of p_sorted_expert_ids stands for.
  kiln::Activation activation{};  // Of gate_only and gate_up.
  bool native_layout = false;
};

template <class ScaleM, class ScaleN>
float flatmm(const flatmm_traits& traits, const ck_tile::ScaleFlatmmHostArgs<ScaleM, ScaleN>& args,
             const ck_tile::stream_config& config, kiln::Workspace workspace = {}) {
  return kiln::upstream::run_flatmm(traits, kiln::upstream::call_of(args), config, workspace);
}

// `Args` is any of the three grouped structs.
template <class Args>
  requires requires(Args args) { args.b_shuffle_ptr; }
float grouped_flatmm(const grouped_flatmm_traits& traits, const Args& args,
                     const ck_tile::stream_config& config, kiln::Workspace workspace = {}) {
  return kiln::upstream::run_flatmm(traits, kiln::upstream::call_of(args), config, workspace);
}

template <class ScaleM, class ScaleN, class ExpertBias>
float moe_flatmm(const moe_flatmm_traits& traits,
                 const ck_tile::MoeFlatmmHostArgs<ScaleM, ScaleN, ExpertBias>& args,
                 const ck_tile::stream_config& config, kiln::Workspace workspace = {}) {
  return kiln::upstream::run_flatmm(traits, kiln::upstream::call_of(args), config, workspace);
}

// The workspace that lets any of the three calls use its fastest schedule. Only a k_batch over 1
// needs it. A list that the device could write is read once the config's stream is idle.
template <class Traits, class Args>
std::size_t flatmm_workspace_bytes(const Traits& traits, const Args& args,
                                   const ck_tile::stream_config& config = {}) {
  return kiln::upstream::workspace_bytes_of(traits, kiln::upstream::call_of(args),
                                            config.stream_id_);
}
