"""Decoding from a cache: its cases and its contenders.

Kiln always reads the lengths from the device, as in a server. PyTorch's back ends know them on the
host.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import kiln_kernels
from bench import attention_forward, attention_inputs, sweep
from bench.attention_shapes import Shape
from bench.race import Call, Inputs, Operation
from kiln_kernels.testing import Accuracy, Reference, cached_rows

_PAGES = "pages:16"
_ONE_LONG = "one-long"  # The first sequence has so many times the others' keys:
_LONG_FACTOR = 128
_MAX_HEAD_DIM = 512  # A wider K is latent: V is the start of its rows.


@dataclass(frozen=True)
class DecodeCase:
    """The shape's type is that of the cache. Against an 8-bit one the queries are bf16."""

    shape: Shape
    one_long: bool = False

    @classmethod
    def parse(cls, text: str) -> "DecodeCase":
        words = text.replace(",", " ").split()
        shape = Shape.parse(" ".join(word for word in words if word != _ONE_LONG))
        if any(not word.startswith("pages:") for word in shape.features):
            raise ValueError(f"{text!r}: decode's only features are pages:N and {_ONE_LONG}")
        if _ONE_LONG in words and not shape.features:
            raise ValueError(f"{text!r}: {_ONE_LONG} needs pages")
        return cls(shape, _ONE_LONG in words)

    @property
    def name(self) -> str:
        return f"{self.shape} {_ONE_LONG}" if self.one_long else str(self.shape)

    @property
    def lengths(self) -> list[int]:
        keys = self.shape.seqlen_k
        return [keys * _LONG_FACTOR if self.one_long else keys] + [keys] * (self.shape.batch - 1)

    @property
    def flops(self) -> float:
        s = self.shape
        return 2 * s.heads_q * s.seqlen_q * sum(self.lengths) * (s.head_dim_qk + s.head_dim_v)

    @property
    def is_latent(self) -> bool:
        return self.shape.head_dim_qk > _MAX_HEAD_DIM

    def case_for(self, contender: str) -> "DecodeCase | None":
        shape = self.shape
        if contender == "kiln":
            return self
        if contender == "read":
            return _ReadCase(shape, self.one_long)
        if contender == "kiln-even":
            even = replace(shape, seqlen_k=sum(self.lengths) // shape.batch)
            return DecodeCase(even) if self.one_long else None
        if shape != shape.plain:
            return None
        if contender == "kiln-paged":
            return DecodeCase(replace(shape, features=(_PAGES,)))
        if contender == "kiln-fp8":
            return DecodeCase(replace(shape, dtype="e4m3"))
        return None if self.is_latent else self

    def draw_inputs(self, device: str) -> Inputs:
        s = self.shape
        draw = functools.partial(torch.randn, dtype=attention_inputs.DTYPES[s.plain.dtype])
        inputs = {
            "q": draw(s.batch, s.seqlen_q, s.heads_q, s.head_dim_qk, device=device),
            "cache_seqlens": torch.tensor(self.lengths, dtype=torch.int32, device=device),
        }
        entries, rows = s.batch, s.seqlen_k
        if page_size := s.number("pages:", 0):
            counts = [math.ceil(length / page_size) for length in self.lengths]
            entries, rows = sum(counts), page_size
            pages = torch.randperm(entries, dtype=torch.int32, device=device).split(counts)
            inputs["block_table"] = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True)
        widths = {"k": s.head_dim_qk} | ({} if self.is_latent else {"v": s.head_dim_v})
        for name, width in widths.items():
            cache = draw(entries, rows, s.heads_kv, width, device=device)
            if s.is_quantized:
                dtype = attention_inputs.DTYPES[s.dtype]
                cache, inputs[f"{name}_descale"] = attention_inputs.quantize(cache, dtype)
            inputs[f"{name}_cache"] = cache
        return inputs

    def _with_values(self, inputs: Inputs) -> Inputs:
        if not self.is_latent:
            return inputs
        descale = {"v_descale": inputs["k_descale"]} if "k_descale" in inputs else {}
        return inputs | descale | {"v_cache": inputs["k_cache"][..., : self.shape.head_dim_v]}

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        """Checks the first, the middle and the last sequence, and that the others are finite."""
        inputs = self._with_values(inputs)

        def reference(sequence: int) -> Reference:
            length, table = self.lengths[sequence], inputs.get("block_table")
            k, v = (
                cached_rows(inputs[name], sequence, length, block_table=table)
                for name in ("k_cache", "v_cache")
            )
            return Reference(
                inputs["q"][None, sequence],
                k,
                v,
                causal=self.shape.causal,
                k_descale=inputs.get("k_descale"),
                v_descale=inputs.get("v_descale"),
            )

        batch = self.shape.batch
        references = {each: reference(each) for each in {0, batch // 2, batch - 1}}

        def judge(out: Tensor) -> Accuracy:
            each = (ref.judge(out[None, sequence]) for sequence, ref in references.items())
            worst = max(each, key=lambda accuracy: (not accuracy.ok, accuracy.error))
            return replace(worst, ok=worst.ok and bool(out.isfinite().all()))

        return judge

    def call(self, contender: str) -> Call:
        causal = self.shape.causal

        def kiln(**inputs: Tensor) -> Tensor:
            call: Call = kiln_kernels.flash_attn_with_kvcache
            out = call(**self._with_values(inputs), causal=causal)
            assert isinstance(out, Tensor)
            return out

        def pytorch(q: Tensor, k_cache: Tensor, v_cache: Tensor, **_: Tensor) -> Tensor:
            out = attention_forward.CONTENDERS[contender](q, k_cache, v_cache, causal=causal)
            assert isinstance(out, Tensor)
            return out

        return kiln if contender.startswith("kiln") else pytorch


@dataclass(frozen=True)
class _ReadCase(DecodeCase):
    """A kernel that only reads as many bytes as the cache has."""

    def draw_inputs(self, device: str) -> Inputs:
        s = self.shape
        row = s.heads_kv * (s.head_dim_qk + (0 if self.is_latent else s.head_dim_v))
        words = sum(self.lengths) * row // (4 if s.is_quantized else 2)
        return {"words": torch.empty(words, dtype=torch.int32, device=device).random_()}

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        expected = int(inputs["words"].sum()) % 2**16

        def judge(out: Tensor) -> Accuracy:
            ok = bool(out.isfinite().all()) and int(out.long().sum()) % 2**16 == expected
            return Accuracy(float(not ok), 0, ok)

        return judge

    def call(self, contender: str) -> Call:
        try:
            from bench.plain_read import checksums
        except ImportError as error:
            raise RuntimeError(f"the read kernel needs Triton: {error}") from None
        return checksums


_MAIN = [
    "b1 s1/2048 h32/8 d128",
    "b1 s1/32768 h32/8 d128",
    "b1 s1/131072 h32/8 d128",
    "b16 s1/1024 h32/8 d128",
    "b16 s1/8192 h32/8 d128",
    "b128 s1/4096 h32/8 d128",
    "b32 s1/8192 h64/8 d64",
    "b32 s1/8192 h8/1 d128",
]

# What a kernel tuned for the main grid alone would get wrong.
_ODD = [
    "b13 s1/3001 h40/8 d128",
    "b5 s1/20000 h28/4 d128",
    "b256 s1/300 h32/8 d128",
    "b7 s1/5000 h32 d128 fp16",
    "b24 s1/6000 h16/8 d256",
    "b9 s1/7000 h32/8 d96",
    "b16 s4/8192 h32/8 d128 causal",
    "b16 s8/8192 h64/8 d128 causal",
]

_NAMES = {
    "main": _MAIN,
    "odd": _ODD,
    "uneven": [f"b64 s1/1024 h32/8 d128 {_PAGES} {_ONE_LONG}"],
    "latent": [f"b64 s1/4096 h{heads}/1 d576/512" for heads in (16, 32, 128)],
}

OPERATION = Operation(
    title="Decoding",
    stem="attention_decode",
    contenders=("kiln", "kiln-paged", "kiln-fp8", "kiln-even", "cudnn", "fa2", "read"),
    pairs=[
        ("kiln", "cudnn"),
        ("kiln-paged", "cudnn"),
        ("kiln-paged", "kiln"),
        ("kiln-fp8", "kiln"),
        ("kiln", "kiln-even"),
        ("kiln", "read"),
        ("kiln", "fa2"),
    ],
    grids={grid: list(map(DecodeCase.parse, names)) for grid, names in _NAMES.items()},
    sweeps={"random": sweep.decode},
    parse=DecodeCase.parse,
    shows_times=True,
)
