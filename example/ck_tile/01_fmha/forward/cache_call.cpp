#include "forward/cache_call.hpp"

#include <limits>
#include <stdexcept>
#include <vector>

#include "kiln/host/runtime.hpp"

namespace kiln::example {

namespace {

AttentionTensor make_partials(const ForwardOptions& options, int columns) {
  if (options.cache.route != Route::kSplitKv) return {};
  const AttentionShape& shape = options.shape;
  if (shape.num_heads_q > std::numeric_limits<int>::max() / options.cache.num_splits) {
    throw std::runtime_error("-h and -num_splits: their product overflows a 32-bit stride");
  }
  return {Element::of(DataType::kFp32),
          {shape.group_mode, shape.queries, shape.num_heads_q * options.cache.num_splits, columns}};
}

// The append writes through pointers that attention only reads.
void* writable(const void* pointer) { return const_cast<void*>(pointer); }

}  // namespace

CacheCall::CacheCall(const ForwardOptions& options, const ForwardTensors& tensors,
                     const fmha_fwd_args& plain)
    : options_(options),
      tensors_(tensors),
      plain_(plain),
      partial_o_(make_partials(options, options.shape.head_dim_v)),
      partial_lse_(make_partials(options, 1)),
      k_new_(tensors.cache.k_new.bytes()),
      v_new_(tensors.cache.v_new.bytes()),
      cos_(tensors.cache.cos.bytes()),
      sin_(tensors.cache.sin.bytes()),
      o_acc_(partial_o_.bytes()),
      lse_acc_(partial_lse_.bytes()),
      block_table_(tensors.cache.block_table),
      slots_(tensors.cache.slots),
      old_lengths_(std::vector(plain.batch, plain.seqlen_k - options.cache.new_keys)) {
  if (options.cache.appends()) lengths_ = reference::DeviceBuffer<int>(options.shape.keys.lengths);
}

AppendKvCall CacheCall::appendkv() const {
  const CacheOptions& options = options_.cache;
  const CacheTensors& cache = tensors_.cache;
  const rope_enum pairs = options.interleaved ? rope_enum::interleaved : rope_enum::half_rotated;
  return {{.hdim_q = plain_.hdim_q,
           .hdim_v = plain_.hdim_v,
           .data_type = options_.data_type,
           .is_v_rowmajor = options_.row_major_v,
           .rope_type = options.rotary_dim > 0 ? pairs : rope_enum::none},
          {.q_ptr = writable(plain_.q_ptr),
           .k_ptr = writable(plain_.k_ptr),
           .knew_ptr = k_new_.data(),
           .v_ptr = writable(plain_.v_ptr),
           .vnew_ptr = v_new_.data(),
           .seqlen_k_ptr = old_lengths_.data(),
           .seqlen_q = plain_.seqlen_q,
           .seqlen_knew = options.new_keys,
           .batch = plain_.batch,
           .hdim_q = plain_.hdim_q,
           .hdim_v = plain_.hdim_v,
           .nhead_q = plain_.nhead_q,
           .nhead_k = plain_.nhead_k,
           .rotary_cos_ptr = cos_.data(),
           .rotary_sin_ptr = sin_.data(),
           .rotary_dim = options.rotary_dim,
           .has_mask = options_.mask.type != mask_enum::no_mask,
           .block_table_ptr = block_table_.data(),
           .batch_stride_block_table = cache.table_width,
           .page_block_size = options.page_size,
           .cache_batch_idx = slots_.data(),
           .stride_q = plain_.stride_q,
           .stride_k = plain_.stride_k,
           .stride_knew = cache.k_new.stride(),
           .stride_v = plain_.stride_v,
           .stride_vnew = cache.v_new.stride(),
           .nhead_stride_q = plain_.nhead_stride_q,
           .nhead_stride_k = plain_.nhead_stride_k,
           .nhead_stride_knew = cache.k_new.head_stride(),
           .nhead_stride_v = plain_.nhead_stride_v,
           .nhead_stride_vnew = cache.v_new.head_stride(),
           .batch_stride_q = plain_.batch_stride_q,
           .batch_stride_k = plain_.batch_stride_k,
           .batch_stride_knew = cache.k_new.batch_stride(),
           .batch_stride_v = plain_.batch_stride_v,
           .batch_stride_vnew = cache.v_new.batch_stride()}};
}

// These entry points take no descales, so the host's scales stand in for them.
template <class Call>
Call CacheCall::attention() const {
  const fmha_fwd_traits traits = traits_of(options_);
  const float descale = tensors_.descale.empty() ? 1 : tensors_.descale.front();
  return {{.hdim_q = traits.hdim_q,
           .hdim_v = traits.hdim_v,
           .data_type = traits.data_type,
           .is_group_mode = traits.is_group_mode,
           .is_v_rowmajor = traits.is_v_rowmajor,
           .has_logits_soft_cap = traits.has_logits_soft_cap,
           .mask_type = traits.mask_type,
           .bias_type = traits.bias_type,
           .has_lse = traits.has_lse,
           .do_fp8_static_quant = !tensors_.descale.empty(),
           .has_sink = traits.has_sink},
          {.q_ptr = plain_.q_ptr,
           .k_ptr = plain_.k_ptr,
           .v_ptr = plain_.v_ptr,
           .bias_ptr = plain_.bias_ptr,
           .lse_ptr = plain_.lse_ptr,
           .o_ptr = plain_.o_ptr,
           .block_table_ptr = block_table_.data(),
           .batch_stride_block_table = tensors_.cache.table_width,
           .page_block_size = options_.cache.page_size,
           .cache_batch_idx = slots_.data(),
           .seqstart_q_ptr = plain_.seqstart_q_ptr,
           .seqstart_k_ptr = plain_.seqstart_k_ptr,
           .seqlen_k_ptr = lengths_.data(),
           .seqlen_q = plain_.seqlen_q,
           .seqlen_k = plain_.seqlen_k,
           .batch = plain_.batch,
           .max_seqlen_q = plain_.max_seqlen_q,
           .hdim_q = plain_.hdim_q,
           .hdim_v = plain_.hdim_v,
           .nhead_q = plain_.nhead_q,
           .nhead_k = plain_.nhead_k,
           .scale_s = plain_.scale_s * descale * descale,
           .scale_p = 1,
           .scale_o = descale,
           .logits_soft_cap = plain_.logits_soft_cap,
           .stride_q = plain_.stride_q,
           .stride_k = plain_.stride_k,
           .stride_v = plain_.stride_v,
           .stride_bias = plain_.stride_bias,
           .stride_o = plain_.stride_o,
           .nhead_stride_q = plain_.nhead_stride_q,
           .nhead_stride_k = plain_.nhead_stride_k,
           .nhead_stride_v = plain_.nhead_stride_v,
           .nhead_stride_bias = plain_.nhead_stride_bias,
           .nhead_stride_lse = plain_.nhead_stride_lse,
           .nhead_stride_o = plain_.nhead_stride_o,
           .batch_stride_q = plain_.batch_stride_q,
           .batch_stride_k = plain_.batch_stride_k,
           .batch_stride_v = plain_.batch_stride_v,
           .batch_stride_bias = plain_.batch_stride_bias,
           .batch_stride_lse = plain_.batch_stride_lse,
           .batch_stride_o = plain_.batch_stride_o,
           .window_size_left = plain_.window_size_left,
           .window_size_right = plain_.window_size_right,
           .mask_type = plain_.mask_type,
           .sink_size = plain_.sink_size,
           .sink_ptr = plain_.sink_ptr}};
}

PagedKvCall CacheCall::pagedkv() const {
  auto call = attention<PagedKvCall>();
  call.traits.use_pagedkv = options_.cache.page_size > 0;
  call.traits.skip_min_seqlen_q = options_.min_seqlen_q > 0;
  call.args.min_seqlen_q = options_.min_seqlen_q;
  return call;
}

SplitKvCall CacheCall::splitkv() const {
  auto call = attention<SplitKvCall>();
  fmha_fwd_splitkv_args& args = call.args;
  args.num_splits = options_.cache.num_splits;
  args.o_acc_ptr = o_acc_.data();
  args.stride_o_acc = partial_o_.stride();
  args.split_stride_o_acc = partial_o_.head_stride();
  args.nhead_stride_o_acc = partial_o_.head_stride() * args.num_splits;
  args.batch_stride_o_acc = partial_o_.batch_stride();
  args.lse_acc_ptr = lse_acc_.data();
  args.split_stride_lse_acc = partial_lse_.head_stride();
  args.nhead_stride_lse_acc = partial_lse_.head_stride() * args.num_splits;
  args.batch_stride_lse_acc = partial_lse_.batch_stride();
  return call;
}

void CacheCall::restore_queries() const {
  const std::vector<std::uint8_t>& bytes = tensors_.cache.q.bytes();
  reference::throw_if_error(runtime::copy(writable(plain_.q_ptr), bytes.data(), bytes.size()));
}

}  // namespace kiln::example
