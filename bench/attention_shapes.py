"""Attention shapes, their names, and the grids."""

import re
from dataclasses import dataclass, replace

SHAPE_HELP = 'such as "b4 s4096 h32/8 d128 causal e4m3" or "b2 s512/8192 h16 d192/128 full alibi"'

# In the order that a name has them. Those with a colon take a number.
FEATURES = (
    "group",
    "pages:",
    "window:",
    "sink-tokens:",
    "sinks",
    "softcap:",
    "alibi",
    "bias",
    "head-bias",
    "dropout",
)

_NUMBER = r"([1-9][0-9]{0,8})"
_PAIR = rf"{_NUMBER}(?:/{_NUMBER})?"
_SHAPE = re.compile(
    rf"b{_NUMBER} s{_PAIR} h{_PAIR} d{_PAIR}(?: (full|causal))?(?: (bf16|fp16|e4m3|e5m2))?( .*)?"
)
_FEATURE = re.compile(rf"([a-z-]+:?)(?:(?<=:){_NUMBER}|(?<!:))")
_GOLDEN_RATIO = (1 + 5**0.5) / 2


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
    features: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """Reads a name. Commas may stand for its spaces."""
        match = _SHAPE.fullmatch(" ".join(text.replace(",", " ").split()))
        if not match:
            raise ValueError(f"{text!r} is not a shape, {SHAPE_HELP}")
        b, s_q, s_k, h_q, h_kv, d_qk, d_v, mask, dtype, words = match.groups()
        sizes = (b, s_q, s_k or s_q, h_q, h_kv or h_q, d_qk, d_v or d_qk)
        b, s_q, s_k, h_q, h_kv, d_qk, d_v = map(int, sizes)
        if h_q % h_kv != 0:
            raise ValueError(f"{text!r}: {h_kv} key heads do not divide {h_q} query heads")
        features = _parse_features((words or "").split())
        return cls(b, s_q, s_k, h_q, h_kv, d_qk, d_v, mask == "causal", dtype or "bf16", features)

    def __str__(self) -> str:
        sizes = (
            f"b{self.batch} s{_pair(self.seqlen_q, self.seqlen_k)} h{self.heads_q}/{self.heads_kv} "
            f"d{_pair(self.head_dim_qk, self.head_dim_v)} {'causal' if self.causal else 'full'}"
        )
        return " ".join((sizes, *(() if self.dtype == "bf16" else (self.dtype,)), *self.features))

    @property
    def is_quantized(self) -> bool:
        return self.dtype in ("e4m3", "e5m2")

    @property
    def is_packed(self) -> bool:
        """Whether it takes the varlen call."""
        return "group" in self.features or self.number("pages:", 0) > 0

    @property
    def plain(self) -> "Shape":
        """The same sizes and causal mask in a 16-bit type, with no feature."""
        return replace(self, dtype="bf16" if self.is_quantized else self.dtype, features=())

    def number(self, feature: str, default: int) -> int:
        found = (int(word[len(feature) :]) for word in self.features if word.startswith(feature))
        return next(found, default)

    @property
    def window_size(self) -> tuple[int, int]:
        """A window reaches both ways, unless the mask is causal."""
        reach = self.number("window:", -1)
        return reach, 0 if self.causal else reach

    @property
    def lengths(self) -> list[tuple[int, int]]:
        """Each sequence's queries and keys. A group's lie from 1/4 to 7/4 of the shape's."""
        if "group" not in self.features:
            return [(self.seqlen_q, self.seqlen_k)] * self.batch
        factors = (0.25 + 1.5 * ((i + 1) * _GOLDEN_RATIO % 1) for i in range(self.batch))
        return [(1 + int(f * self.seqlen_q), 1 + int(f * self.seqlen_k)) for f in factors]

    @property
    def forward_flops(self) -> float:
        """Of the visible scores only."""
        scores = sum(self._visible_scores(queries, keys) for queries, keys in self.lengths)
        return 2 * self.heads_q * scores * (self.head_dim_qk + self.head_dim_v)

    def _visible_scores(self, queries: int, keys: int) -> float:
        left, right = self.window_size
        if (
            left < 0
        ):  # A causal mask counts as an area, so that it halves a square, as is customary.
            rows = min(queries, keys)
            return rows * keys - rows * rows / 2 if self.causal else queries * keys
        sink_tokens = self.number("sink-tokens:", 0)
        count = 0
        for diagonal in range(keys - queries, keys):
            first, end = (min(max(key, 0), keys) for key in (diagonal - left, diagonal + right + 1))
            count += end - first + min(sink_tokens, first)
        return count


def _parse_features(words: list[str]) -> tuple[str, ...]:
    found: dict[str, str] = {}
    for word in words:
        match = _FEATURE.fullmatch(word)
        if not match or match[1] not in FEATURES:
            known = ", ".join(name.replace(":", ":N") for name in FEATURES)
            raise ValueError(f"{word!r} is not a feature: they are {known}")
        if found.setdefault(match[1], word) != word:
            raise ValueError(f"{word!r} contradicts {found[match[1]]!r}")
    if "sink-tokens:" in found and "window:" not in found:
        raise ValueError("sink tokens need a window")
    if len(found.keys() & {"group", "bias", "head-bias"}) > 1:
        raise ValueError("a shape may have only one of group, bias and head-bias")
    if "pages:" in found and found.keys() & {"bias", "head-bias"}:
        raise ValueError("a shape with pages may have no bias")
    return tuple(found[name] for name in FEATURES if name in found)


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

# The shapes of the main grid that FP8 is for: large heads and long sequences.
_FP8 = [
    f"{shape} e4m3"
    for shape in map(Shape.parse, _MAIN)
    if shape.head_dim_qk >= 128 and shape.seqlen_q >= 4096
]

# Long enough that the tensor cores are the limit of plain attention.
_FEATURES = [
    *(
        f"b2 s8192 h16 d128 causal {features}"
        for features in (
            "window:1024",
            "window:4096",
            "window:4096 sink-tokens:4",
            "sinks",
            "softcap:30",
            "softcap:3",
            "alibi",
            "bias",
            "dropout",
        )
    ),
    *(
        f"b4 s4096 h16 d128 full {features}"
        for features in ("window:1024", "softcap:30", "alibi", "bias", "head-bias", "dropout")
    ),
    "b8 s4096 h16 d128 causal group",
    "b8 s4096 h16 d128 full group",
    *(
        name
        for heads in ("h32 d64", "h8 d256")
        for name in (
            f"b2 s8192 {heads} causal window:4096",
            f"b2 s8192 {heads} causal sinks",
            f"b2 s8192 {heads} causal softcap:30",
            f"b2 s8192 {heads} causal alibi",
            f"b8 s4096 {heads} causal group",
        )
    ),
]

# Prefill from a shuffled pool: whole prompts, and a chunk of a long one.
_PAGED = [
    "b16 s1024 h16 d128 causal pages:16",
    "b4 s4096 h16 d128 full pages:16",
    "b4 s4096 h16 d128 causal pages:16",
    "b1 s16384 h16 d128 causal pages:16",
    "b4 s512/8192 h32/8 d128 causal pages:16",
    "b4 s4096 h32 d64 causal pages:16",
    "b4 s4096 h8 d256 causal pages:16",
    *(f"b1 s8192 h32/8 d128 causal pages:{rows}" for rows in (1, 8, 16, 48, 256)),
]

# Tiles that fill the device's last round badly: few queries or heads, and image models' layers.
_FEW_TILES = [
    "b1 s256/32768 h8/1 d128 full",
    "b1 s512/8192 h8/1 d128 full",
    "b1 s128/4096 h32/8 d128 full",
    "b1 s64/16384 h32/8 d128 full",
    "b1 s4096 h1 d128 full",
    "b1 s4608 h24 d128 full",
    "b1 s6674 h20 d64 full",
    "b1 s256/32768 h8/1 d128 full e4m3",
]

# Too few blocks of keys for backward to fill the device: cross-attention to a text, and few heads.
_FEW_KEYS = [
    "b1 s16384/77 h8 d64 full",
    "b2 s4096/77 h10 d64 full",
    "b1 s8192/256 h8 d128 full",
    "b2 s4096/512 h24 d128 full",
    "b1 s4096 h4 d128 causal",
    "b1 s2048 h8/1 d128 causal",
]

# Large batches of short sequences, where the start and the end of a tile count most.
_SHORT = [
    "b256 s77 h12 d64 causal",
    "b128 s128 h12 d64 full",
    "b128 s197 h12 d64 full",
    "b64 s257 h16 d80 full",
    "b32 s512 h12 d64 full",
    "b128 s100 h32 d128 causal",
    "b64 s200 h28/4 d128 causal",
    "b32 s512 h32/8 d128 causal",
    "b32 s512 h16/8 d256 causal",
    "b32 s512 h16/8 d256 causal e4m3",
]

_NAMES = {
    "main": _MAIN,
    "odd": _ODD,
    "fp8": _FP8,
    "features": _FEATURES,
    "paged": _PAGED,
    "short": _SHORT,
    "few-tiles": _FEW_TILES,
    "few-keys": _FEW_KEYS,
}
GRIDS = {grid: [Shape.parse(name) for name in names] for grid, names in _NAMES.items()}
