"""Random shapes of real models' layers, which no kernel was tuned for.

Each function draws one shape's name. Lengths and batches are uniform in their logarithm.
"""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Draw = Callable[[Random], str]

SEED = 0
COUNT = 24
LENGTHS = (100, 20_000)

# These bound the memory and the time of a race.
_MAX_TOKENS = 32_768  # Of an attention batch.
_MAX_CHECKED_SCORES = 2**29  # Of one key head, which backward's check holds in float64.
_MAX_DECODE_BATCH = 256
_MAX_CACHE_BYTES = 2**30
_MAX_OUTPUTS = 2**28  # Of a product, each of which is checked.


class _Heads(NamedTuple):
    queries: int
    keys: int
    width_qk: int
    width_v: int

    def __str__(self) -> str:
        return f"h{self.queries}/{self.keys} d{self.width_qk}/{self.width_v}"


_DECODERS = [
    _Heads(32, 8, 128, 128),  # Llama 3 8B
    _Heads(64, 8, 128, 128),  # Llama 3 70B
    _Heads(8, 1, 128, 128),  # The same over eight GPUs
    _Heads(32, 32, 128, 128),  # Llama 2 7B
    _Heads(28, 4, 128, 128),  # Qwen2.5 7B
    _Heads(40, 8, 128, 128),  # Qwen2.5 32B
    _Heads(32, 8, 64, 64),  # Llama 3.2 1B
    _Heads(64, 8, 64, 64),  # gpt-oss
    _Heads(32, 32, 96, 96),  # Phi-3 mini
    _Heads(16, 8, 256, 256),  # Gemma 2 9B
]
_LATENT_PREFILL = _Heads(16, 16, 192, 128)  # DeepSeek-V2 Lite
_ENCODERS = [
    _Heads(12, 12, 64, 64),  # BERT base
    _Heads(20, 20, 64, 64),  # Whisper large
    _Heads(16, 16, 72, 72),  # SigLIP so400m
    _Heads(16, 16, 80, 80),  # ViT-H
    _Heads(24, 24, 128, 128),  # FLUX.1
]
_MASKED_HEADS = [
    *((heads, "causal") for heads in [*_DECODERS, _LATENT_PREFILL]),
    *((heads, "full") for heads in _ENCODERS),
]

# Channels, the feed-forward's channels, and the outputs of the fused QKV projection.
_DENSE_MODELS = [
    (2048, 8192, 3072),  # Llama 3.2 1B
    (4096, 14336, 6144),  # Llama 3 8B
    (8192, 28672, 10240),  # Llama 3 70B
    (4096, 11008, 12288),  # Llama 2 7B
    (3584, 18944, 4608),  # Qwen2.5 7B
    (5120, 27648, 7168),  # Qwen2.5 32B
    (3072, 8192, 9216),  # Phi-3 mini
]
_LAYERS = [  # (n, k): QKV, attention's output, gates with up values, and down.
    layer
    for width, hidden, qkv in _DENSE_MODELS
    for layer in ((qkv, width), (width, width), (2 * hidden, width), (width, hidden))
]

# Experts, those of a token, channels, and an expert's channels.
_SPARSE_MODELS = [
    (8, 2, 4096, 14336),  # Mixtral 8×7B
    (128, 8, 2048, 768),  # Qwen3 30B-A3B
    (32, 4, 2880, 2880),  # gpt-oss 20b
    (64, 6, 2048, 1408),  # DeepSeek-V2 Lite
    (60, 4, 2048, 1408),  # Qwen1.5 MoE
    (64, 8, 2048, 1024),  # OLMoE
]
_EXPERT_LAYERS = [  # (experts, top_k, n, k)
    (experts, top_k, *layer)
    for experts, top_k, width, hidden in _SPARSE_MODELS
    for layer in ((2 * hidden, width), (width, hidden))
]


def names(grid: str, draw: Draw, seed: int, count: int) -> list[str]:
    """A larger count only adds to the end. A name may come twice."""
    random = Random(f"{grid} {seed}")
    return [draw(random) for _ in range(count)]


def forward(random: Random) -> str:
    return _attention(random, _between(random, *LENGTHS), _MASKED_HEADS)


def forward_fp8(random: Random) -> str:
    """Heads of 128 and 256, as in the grid fp8."""
    models = [each for each in _MASKED_HEADS if each[0].width_qk in (128, 256)]
    return _attention(random, _between(random, *LENGTHS), models) + " e4m3"


def backward(random: Random) -> str:
    length = _between(random, *LENGTHS)
    max_group = _MAX_CHECKED_SCORES // length**2
    models = [each for each in _MASKED_HEADS if each[0].queries // each[0].keys <= max_group]
    return _attention(random, length, models)


def decode(random: Random) -> str:
    length, heads = _between(random, *LENGTHS), _one_of(random, _DECODERS)
    cache_bytes = 2 * length * heads.keys * (heads.width_qk + heads.width_v)
    batch = _between(random, 1, min(_MAX_DECODE_BATCH, _MAX_CACHE_BYTES // cache_bytes))
    return f"b{batch} s1/{length} {heads}"


def gemm(rows: tuple[int, int], format: str = "bf16") -> Draw:
    def draw(random: Random) -> str:
        m = _between(random, *rows)
        n, k = _one_of(random, [(n, k) for n, k in _LAYERS if m * n <= _MAX_OUTPUTS])
        return f"m{m} n{n} k{k} {format}"

    return draw


def experts(tokens: tuple[int, int], format: str = "bf16") -> Draw:
    def draw(random: Random) -> str:
        t = _between(random, *tokens)
        layers = [each for each in _EXPERT_LAYERS if t * each[1] * each[2] <= _MAX_OUTPUTS]
        count, top_k, n, k = _one_of(random, layers)
        return f"e{count} top{top_k} t{t} n{n} k{k} {format}"

    return draw


def _attention(random: Random, length: int, models: Sequence[tuple[_Heads, str]]) -> str:
    heads, mask = _one_of(random, models)
    return f"b{_between(random, 1, _MAX_TOKENS // length)} s{length} {heads} {mask}"


# Of Random's methods, only random() gives the same numbers in every version of Python.
def _between(random: Random, low: int, high: int) -> int:
    return min(math.floor(low * ((high + 1) / low) ** random.random()), high)


def _one_of(random: Random, choices: Sequence[T]) -> T:
    return choices[int(random.random() * len(choices))]
