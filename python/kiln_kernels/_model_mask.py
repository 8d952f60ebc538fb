"""Turns the mask that a model of transformers describes into Kiln's terms, once for all layers."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils


class Rows(NamedTuple):
    """The real tokens of a batch, as sequences that are packed end to end."""

    indices: tuple[Tensor, ...]  # Into [batch, token].
    starts: Tensor


@dataclass(frozen=True)
class Mask:
    causal: bool
    window: int | None = None  # The keys that a query sees, its own included.
    filled: int | None = None  # The slots that hold a key, if a static cache has more.
    rows: tuple[Rows, Rows] | None = None  # Of the queries and the keys, if not all are attended.
    has_sequences: bool = False  # Whether a row of the batch holds several.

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
        if attention_mask is None or attention_mask.all():
            return Mask(causal=False)
        rows = _rows(everything(q_length)), _rows(attention_mask)
        return Mask(causal=False, filled=attention_mask.shape[1], rows=rows)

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
    if attention_mask is None:
        return mask
    if attention_mask.shape[1] < tokens:
        raise ValueError(f"attention_mask: covers {attention_mask.shape[1]} of {tokens} tokens")
    real = attention_mask[:, kv_offset:tokens]
    if real.all():
        return mask
    if window is not None and real.shape[1] > window and _has_gaps(real):
        raise NotImplementedError(
            "attention_mask: has padding between tokens, which a sliding window would count. "
            "Pad on the left"
        )
    return replace(mask, rows=(_rows(real[:, -q_length:]), _rows(real)))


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
    return Rows(real.nonzero(as_tuple=True), starts)


def _has_gaps(real: Tensor) -> bool:
    runs = real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(1)
    return bool((runs > 1).any())
