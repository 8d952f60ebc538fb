"""The public Python API. Programs depend on each name, position and default that is written here.

A new parameter goes at the end, with a default. Any other change to a line breaks its callers.
"""

import importlib
import inspect

MODULES = ("", ".distributed", ".transformers")
SIGNATURES = {
    "Choice": "(instance, pipeline, general, explanation, workspace_bytes)",
    "GptOssExperts": "(gate_up, gate_up_bias, down, down_bias)",
    "GptOssExperts.load": "(checkpoint, layer, device=None)",
    "GptOssExperts.__call__": "(self, x, topk_ids, topk_weights)",
    "LibraryInfo": "(path, backend, targets, device_type)",
    "PackedLinear": "(layer, format)",
    "PackedLinear.packed": "property",
    "PackedLinear.forward": "(self, x)",
    "PackedLinear.extra_repr": "(self)",
    "PackedWeight": "(format, dtype, shape, data, scales, layout='stripes16', layout_version=1)",
    "PackedWeight.device": "property",
    "PackedWeight.nbytes": "property",
    "PackedWeight.to": "(self, device)",
    "PackedWeight.dequantize": "(self, dtype=None)",
    "PackedWeight.to_mx": "(self)",
    "PackedWeight.save": "(self, path)",
    "PackedWeight.load": "(path, device=None)",
    "PackedWeight.from_mx": "(blocks, scales, format, *, interleaved_gates=False, layout=None)",
    "PackedWeight.from_shuffled": (
        "(w, format, *, scales=None, layout='stripes16', scale_layout=None)"
    ),
    "current_target": "()",
    "flash_attn_func": (
        "(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), "
        "softcap=0.0, alibi_slopes=None, deterministic=False, return_attn_probs=False, *, "
        "bias=None, sinks=None, sink_tokens=0, q_descale=None, k_descale=None, v_descale=None, "
        "rng_state=None, softcap_kind='tanh', top_left=False, seqused_q=None, seqused_k=None, "
        "min_seqlen_q=0, batch_invariant=False)"
    ),
    "flash_attn_kvpacked_func": "(q, kv, *options, **named)",
    "flash_attn_qkvpacked_func": "(qkv, *options, **named)",
    "flash_attn_varlen_func": (
        "(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, "
        "deterministic=False, return_attn_probs=False, block_table=None, *, bias=None, "
        "sinks=None, sink_tokens=0, q_descale=None, k_descale=None, v_descale=None, "
        "rng_state=None, softcap_kind='tanh', top_left=False, seqused_q=None, seqused_k=None, "
        "min_seqlen_q=0, batch_invariant=False)"
    ),
    "flash_attn_varlen_kvpacked_func": (
        "(q, kv, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *options, **named)"
    ),
    "flash_attn_varlen_qkvpacked_func": "(qkv, cu_seqlens, max_seqlen, *options, **named)",
    "flash_attn_with_kvcache": (
        "(q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, "
        "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
        "rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False, *, "
        "bias=None, sinks=None, sink_tokens=0, q_descale=None, k_descale=None, v_descale=None, "
        "softcap_kind='tanh', batch_invariant=False, overflows=None)"
    ),
    "flatmm": "(x, packed, x_scale=None, bias=None, *, out_dtype=None, split_k=0, schedule='auto')",
    "force_pipeline": "(pipeline)",
    "fused_moe": (
        "(x, gate_up, down, topk_ids, topk_weights, activation='silu', *, x_scale=None, "
        "gate_up_bias=None, down_bias=None, alpha=None, limit=None, out_dtype=None, "
        "scale_rule='ocp')"
    ),
    "grouped_flatmm": (
        "(x, packed, group_ends=None, x_scale=None, bias=None, *, row_groups=None, "
        "row_counts=None, out_dtype=None)"
    ),
    "library_info": "()",
    "merge_attention_states": "(outs, lses)",
    "pack_linear_layers": "(model, format, *, skip=())",
    "pack_weight": (
        "(w, format, *, scales=None, dtype=None, interleaved_gates=False, scale_rule='ocp', "
        "layout=None)"
    ),
    "quantize": "(x, format, *, dtype=None, scale_rule='ocp')",
    "record_choices": "()",
    "distributed.context_parallel_attention": (
        "(q, k, v, group=None, *, softmax_scale=None, causal=False, softcap=0.0, "
        "deterministic=False)"
    ),
    "distributed.sequence_shard": "(x, group=None, *, dim=1)",
    "distributed.sharded_attention": "(q, k, v, **options)",
    "transformers.attention": (
        "(module, query, key, value, attention_mask, dropout=0.0, scaling=None, softcap=None, "
        "s_aux=None, **options)"
    ),
    "transformers.make_mask": (
        "(batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask, "
        "device, **_)"
    ),
}


def spelled(function):
    """Its parameters, without their annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def public_api():
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"kiln_kernels{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{suffix}.{name}".lstrip(".")
            found[path] = spelled(value)
            for member in vars(value) if inspect.isclass(value) else ():
                attribute = getattr(value, member)
                if member.startswith("_") and member != "__call__":
                    continue
                if isinstance(attribute, property):
                    found[f"{path}.{member}"] = "property"
                elif callable(attribute):
                    found[f"{path}.{member}"] = spelled(attribute)
    return found


def test_the_public_signatures_stay():
    assert public_api() == SIGNATURES
