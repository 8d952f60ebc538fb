"""The arguments of a shape, as flash_attn_func names them, and the check of an output."""

import functools
import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from bench.attention_shapes import Shape
from bench.race import Inputs
from kiln_kernels.testing import Accuracy, Reference

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}
_CHECKED_ROWS = 64
_DROPOUT = 0.1


def options_of(shape: Shape) -> dict[str, Any]:
    """The arguments that are not tensors."""
    options: dict[str, Any] = {"causal": shape.causal}
    if shape.window_size[0] >= 0:
        options["window_size"] = shape.window_size
        options["sink_tokens"] = shape.number("sink-tokens:", 0)
    if cap := shape.number("softcap:", 0):
        options["softcap"] = float(cap)
    if "dropout" in shape.features:
        options["dropout_p"] = _DROPOUT
    return options


def draw_inputs(shape: Shape, device: str) -> Inputs:
    s = shape
    draw = functools.partial(torch.randn, dtype=DTYPES[s.plain.dtype], device=device)
    inputs = _draw_feature_inputs(shape, device)
    rows_q, rows_k = [s.batch, s.seqlen_q], [s.batch, s.seqlen_k]
    if s.is_packed:
        starts_q, starts_k = ([0, *accumulate(side)] for side in zip(*s.lengths, strict=True))
        rows_q, rows_k = starts_q[-1:], starts_k[-1:]
        inputs["cu_seqlens_q"] = torch.tensor(starts_q, dtype=torch.int32, device=device)
        inputs["cu_seqlens_k"] = torch.tensor(starts_k, dtype=torch.int32, device=device)
    inputs["q"] = draw(*rows_q, s.heads_q, s.head_dim_qk)
    inputs["k"] = draw(*rows_k, s.heads_kv, s.head_dim_qk)
    inputs["v"] = draw(*rows_k, s.heads_kv, s.head_dim_v)
    if s.is_quantized:
        for name in "qkv":
            inputs[name], inputs[f"{name}_descale"] = quantize(inputs[name], DTYPES[s.dtype])
    if page_size := s.number("pages:", 0):
        width = math.ceil(max(keys for _, keys in s.lengths) / page_size)
        table = torch.randperm(s.batch * width, dtype=torch.int32, device=device)
        inputs["block_table"] = table.view(s.batch, width)
        for name in "kv":
            pool = inputs[name].new_empty(len(table), page_size, *inputs[name].shape[1:])
            pool.view(torch.uint8)[_places(s, inputs["block_table"])] = inputs[name].view(
                torch.uint8
            )
            inputs[name] = pool
    return inputs


def _places(shape: Shape, table: Tensor) -> tuple[Tensor, Tensor]:
    """The page and the row of every key, sequence after sequence."""
    page_size = shape.number("pages:", 0)
    keys = [torch.arange(count, device=table.device) for _, count in shape.lengths]
    pages = [row[each // page_size] for row, each in zip(table, keys, strict=True)]
    return torch.cat(pages), torch.cat(keys) % page_size


def _draw_feature_inputs(shape: Shape, device: str) -> Inputs:
    inputs = {}
    heads = shape.heads_q
    if "alibi" in shape.features:
        inputs["alibi_slopes"] = 2 ** (-8 * torch.arange(1, heads + 1, device=device) / heads)
    if "sinks" in shape.features:  # Each weighs about as much as a whole row.
        inputs["sinks"] = torch.randn(heads, device=device) + math.log(shape.seqlen_k)
    if "bias" in shape.features or "head-bias" in shape.features:
        size = (heads if "head-bias" in shape.features else 1, shape.seqlen_q, shape.seqlen_k)
        dtype = torch.float32 if shape.is_quantized else DTYPES[shape.dtype]
        inputs["bias"] = torch.randn(size, dtype=dtype, device=device)
    if "dropout" in shape.features:
        inputs["rng_state"] = torch.empty(2, dtype=torch.int64, device=device).random_()
    return inputs


def quantize(tensor: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Values that fill the type's range, and their descale."""
    descale = tensor.abs().max().float() / torch.finfo(dtype).max
    return (tensor.float() / descale).to(dtype), descale


def make_judge(shape: Shape, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
    """Checks the first, the last and some random rows, of every sequence and head."""
    arguments: dict[str, Any] = options_of(shape) | inputs
    if not shape.is_packed:
        return Reference(**arguments, rows=_pick_rows(shape.seqlen_q)).judge

    if (table := arguments.pop("block_table", None)) is not None:
        for name in "kv":
            pool = arguments[name]
            arguments[name] = pool.view(torch.uint8)[_places(shape, table)].view(pool.dtype)
    spans_q, spans_k = (
        [slice(*span) for span in pairwise(arguments.pop(name).tolist())]
        for name in ("cu_seqlens_q", "cu_seqlens_k")
    )
    q, k, v = (arguments.pop(name)[None] for name in "qkv")
    references = [
        Reference(
            q[:, queries],
            k[:, keys],
            v[:, keys],
            **arguments,
            rows=_pick_rows(queries.stop - queries.start),
            first_sequence=sequence,
        )
        for sequence, (queries, keys) in enumerate(zip(spans_q, spans_k, strict=True))
    ]

    def judge(out: Tensor) -> Accuracy:
        each = (ref.judge(out[None, span]) for ref, span in zip(references, spans_q, strict=True))
        return max(each, key=lambda accuracy: (not accuracy.ok, accuracy.error))

    return judge


def _pick_rows(count: int) -> Tensor:
    last = count - 1
    return torch.cat([torch.tensor([0, last]), torch.randperm(last)[: _CHECKED_ROWS - 2]])
