"""Turns the mask that a model of transformers describes into Kiln's terms, once for all layers."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling
from transformers import masking_utils


class Rows(NamedTuple):
    """The real tokens of a batch, as sequences that are packed end to end.

    The padding follows them, so that no shape depends on a value.
    """

    real: Tensor  # [batch, token]
    indices: tuple[Tensor, Tensor]  # Into that.
    starts: Tensor


class Spans(NamedTuple):
    """Each sequence's keys, if they lie side by side up to the newest. Both are [batch]."""

    first: Tensor
    end: Tensor


@dataclass(frozen=True)
class Mask:
    causal: bool
    window: int | None = None  # The keys that a query sees, its own included.
    filled: int | None = None  # The slots that hold a key, if a static cache has more.
    rows: tuple[Rows, Rows] | None = None  # Of the queries and the keys, if not all are attended.
    has_sequences: bool = False  # Whether a row of the batch holds several.
    spans: Spans | None = None  # Says what `filled` and `rows` do, for a call with no gradient.

    # generate() gives a prepared mask back to the model, which must not take it for a padding mask.
    ndim = 4


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor,
    kv_offset: int,
    mask_function: Any,
    attention_mask: Tensor | Mask | None,
    device: torch.device,
    **_: Any,
) -> Mask:
    if isinstance(attention_mask, Mask):
        return attention_mask
    if attention_mask is not None and attention_mask.ndim != 2:
        raise ValueError(f"attention_mask: must be [batch, tokens], not {attention_mask.shape}")

    def everything(length: int) -> Tensor:
        return torch.ones(batch_size, length, dtype=torch.bool, device=device)

    if mask_function is masking_utils.bidirectional_mask_function:
        if attention_mask is None:
            return Mask(causal=False)
        mask = Mask(causal=False, filled=attention_mask.shape[1])
        if _is_full(attention_mask):
            return mask
        return replace(mask, rows=(_rows(everything(q_length)), _rows(attention_mask)))

    window, sequence_ids = _read_causal(mask_function)
    tokens = int(q_offset) + q_length
    mask = Mask(causal=True, window=window, filled=tokens - kv_offset)
    if tokens - kv_offset > kv_length:
        raise ValueError(f"past_key_values: has room for {kv_length} of {tokens} tokens")
    if sequence_ids is not None:
        is_first = everything(q_length)
        is_first[:, 1:] = sequence_ids[:, 1:] != sequence_ids[:, :-1]
        firsts = is_first.flatten().nonzero()[:, 0]
        starts = torch.nn.functional.pad(firsts, (0, 1), value=is_first.numel()).int()
        packed = _rows(everything(q_length))._replace(starts=starts)
        return replace(mask, rows=(packed, packed), has_sequences=True)
    real = None
    if attention_mask is not None:
        if attention_mask.shape[1] < tokens:
            raise ValueError(f"attention_mask: covers {attention_mask.shape[1]} of {tokens} tokens")
        real = attention_mask[:, kv_offset:tokens]
    if real is not None and not _is_full(real):
        return _padded(mask, real, q_length)
    if isinstance(q_offset, Tensor) or tokens - kv_offset < kv_length:  # A static cache.
        return replace(mask, spans=_spans(everything(tokens - kv_offset)))
    return mask


def _padded(mask: Mask, real: Tensor, q_length: int) -> Mask:
    if mask.window is not None and real.shape[1] > mask.window and _has_gaps(real):
        raise NotImplementedError(
            "attention_mask: has padding between tokens, which a sliding window would count. "
            "Pad on the left"
        )
    mask = replace(mask, rows=(_rows(real[:, -q_length:]), _rows(real)))
    if is_compiling() or torch.is_grad_enabled() or (real[:, :-1] & ~real[:, 1:]).any():
        return mask
    return replace(mask, spans=_spans(real))


def _is_full(real: Tensor) -> bool:
    """A compiled graph cannot ask, and is right for any padding."""
    return not is_compiling() and bool(real.all())


def _read_causal(function: Any) -> tuple[int | None, Tensor | None]:
    """A causal mask's window, and each token's sequence. transformers gives only closures."""
    if function is masking_utils.causal_mask_function:
        return None, None
    window = sequence_ids = None
    is_causal, parts = False, [function]
    while parts:
        part = parts.pop()
        is_theirs = inspect.isfunction(part) and part.__module__ == masking_utils.__name__
        maker = part.__qualname__.partition(".")[0] if is_theirs else repr(part)
        if maker == "causal_mask_function":
            is_causal = True
        elif maker == "and_masks":
            parts += _captured(part, "mask_functions")
        elif maker == "sliding_window_overlay" and window is None:
            window = _captured(part, "sliding_window")
        elif maker == "packed_sequence_mask_function" and sequence_ids is None:
            sequence_ids = _captured(part, "packed_sequence_mask")
        else:
            raise NotImplementedError(f"attention_mask: the model's {maker} is not supported")
    if not is_causal:
        raise NotImplementedError("attention_mask: a window or packing needs a causal model")
    return window, sequence_ids


def _captured(function: Any, name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals[name]


def _rows(real: Tensor) -> Rows:
    starts = torch.nn.functional.pad(real.sum(1).cumsum(0), (1, 0)).int()
    order = (~real).flatten().to(torch.uint8).argsort(stable=True)
    return Rows(real, (order // real.shape[1], order % real.shape[1]), starts)


def _spans(real: Tensor) -> Spans:
    first = (~real).sum(1, dtype=torch.int32)
    return Spans(first, torch.full_like(first, real.shape[1]))


def _has_gaps(real: Tensor) -> bool:
    runs = real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(1)
    return bool((runs > 1).any())
