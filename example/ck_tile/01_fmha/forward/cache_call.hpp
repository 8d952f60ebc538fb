// The calls on a cache: each is the plain call's arguments, and what its own entry point adds.
#pragma once

#include <cstdint>

#include "fmha_fwd.hpp"
#include "forward/options.hpp"
#include "forward/tensors.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace kiln::example {

template <class Traits, class Args>
struct UpstreamCall {
  Traits traits;
  Args args;
};

using AppendKvCall = UpstreamCall<fmha_fwd_appendkv_traits, fmha_fwd_appendkv_args>;
using PagedKvCall = UpstreamCall<fmha_fwd_pagedkv_traits, fmha_fwd_pagedkv_args>;
using SplitKvCall = UpstreamCall<fmha_fwd_splitkv_traits, fmha_fwd_splitkv_args>;

// It refers to its constructor's arguments.
class CacheCall {
 public:
  CacheCall(const ForwardOptions& options, const ForwardTensors& tensors,
            const fmha_fwd_args& plain);

  AppendKvCall appendkv() const;
  PagedKvCall pagedkv() const;
  SplitKvCall splitkv() const;

  // Undoes rotary, which turns Q in place.
  void restore_queries() const;

 private:
  template <class Call>
  Call attention() const;

  const ForwardOptions& options_;
  const ForwardTensors& tensors_;
  const fmha_fwd_args& plain_;
  AttentionTensor partial_o_, partial_lse_;  // Each head's splits lie together.
  reference::DeviceBuffer<std::uint8_t> k_new_, v_new_, cos_, sin_, o_acc_, lse_acc_;
  reference::DeviceBuffer<int> block_table_, slots_, old_lengths_, lengths_;
};

}  // namespace kiln::example
