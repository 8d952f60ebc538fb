"""Attention shapes, their names, and the grids."""

import re
from dataclasses import dataclass

SHAPE_HELP = 'such as "b4 s4096 h32/8 d128 causal" or "b2 s512/8192 h16 d192/128 full fp16"'

_NUMBER = r"([1-9][0-9]{0,8})"
_PAIR = rf"{_NUMBER}(?:/{_NUMBER})?"
_SHAPE = re.compile(rf"b{_NUMBER} s{_PAIR} h{_PAIR} d{_PAIR}(?: (full|causal))?(?: (bf16|fp16))?")


@dataclass(frozen=True)
class Shape:
    batch: int
    seqlen_q: int
    seqlen_k: int
    heads_q: int
    heads_kv: int
    head_dim_qk: int
    head_dim_v: int
    causal: bool  # Aligned to the bottom right.
    dtype: str

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """Reads a name. Commas may stand for its spaces."""
        match = _SHAPE.fullmatch(" ".join(text.replace(",", " ").split()))
        if not match:
            raise ValueError(f"{text!r} is not a shape, {SHAPE_HELP}")
        b, s_q, s_k, h_q, h_kv, d_qk, d_v, mask, dtype = match.groups()
        sizes = (b, s_q, s_k or s_q, h_q, h_kv or h_q, d_qk, d_v or d_qk)
        b, s_q, s_k, h_q, h_kv, d_qk, d_v = map(int, sizes)
        if h_q % h_kv != 0:
            raise ValueError(f"{text!r}: {h_kv} key heads do not divide {h_q} query heads")
        return cls(b, s_q, s_k, h_q, h_kv, d_qk, d_v, mask == "causal", dtype or "bf16")

    def __str__(self) -> str:
        return (
            f"b{self.batch} s{_pair(self.seqlen_q, self.seqlen_k)} h{self.heads_q}/{self.heads_kv} "
            f"d{_pair(self.head_dim_qk, self.head_dim_v)} {'causal' if self.causal else 'full'}"
            + ("" if self.dtype == "bf16" else f" {self.dtype}")
        )

    @property
    def forward_flops(self) -> float:
        """A causal mask counts as an area, so that it halves a square, as is customary."""
        area: float = self.seqlen_q * self.seqlen_k
        if self.causal:
            rows = min(self.seqlen_q, self.seqlen_k)
            area = rows * self.seqlen_k - rows * rows / 2
        return 2 * self.batch * self.heads_q * area * (self.head_dim_qk + self.head_dim_v)


def _pair(first: int, second: int) -> str:
    return str(first) if first == second else f"{first}/{second}"


# FlashAttention's customary grid (16,384 tokens, 2,048 channels), and one Llama-like layer.
_MAIN = [
    f"b{16384 // seqlen} s{seqlen} h{2048 // head_dim} d{head_dim} {mask}"
    for head_dim in (64, 128, 256)
    for mask in ("full", "causal")
    for seqlen in (1024, 4096, 16384)
] + ["b1 s8192 h32/8 d128 causal"]

# What a kernel tuned for the main grid alone would get wrong.
_ODD = [
    "b3 s3001 h20 d128 causal",
    "b13 s777 h12 d64 full",
    "b128 s128 h16 d64 full",
    "b64 s256 h32/8 d128 causal",
    "b1 s2048 h28/4 d128 causal",
    "b4 s4096 h16 d96 causal",
    "b4 s4096 h16 d192 full",
    "b2 s4096 h16 d192/128 causal",
    "b4 s4096 h16 d128 causal fp16",
    "b8 s4096/77 h16 d64 full fp16",
    "b4 s512/8192 h32/8 d128 causal",
]

GRIDS = {
    "main": [Shape.parse(name) for name in _MAIN],
    "odd": [Shape.parse(name) for name in _ODD],
}
