"""Trains a small transformer on Kiln's own headers, with PyTorch's attention and with Kiln's.

It passes if Kiln's loss follows PyTorch's, and two deterministic runs agree bit for bit. All runs
start from the same seeded weights and see the same batches, so it needs no network.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

import kiln_kernels
from transformer import Attention, Transformer

_HEADERS = Path(__file__).parents[2] / "include" / "kiln"
_STRETCHES = 10  # The curve is judged by its mean over each of so many equal stretches.
_TOLERANCE = 0.005
_LEAST_PROGRESS = 0.1  # Flat curves would agree too.
_LEARNING_RATE = 1e-3


class Run(NamedTuple):
    losses: Tensor
    weights: Tensor
    seconds: float

    @property
    def curve(self) -> Tensor:
        return self.losses.view(_STRETCHES, -1).mean(1)


def pytorch_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)


def kiln_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out: Tensor = kiln_kernels.flash_attn_func(q, k, v, causal=True)
    return out


def draw_batches(options: argparse.Namespace) -> Tensor:
    """[step, batch, context + 1] bytes."""
    text = b"".join(path.read_bytes() for path in sorted(_HEADERS.rglob("*.hpp")))
    if len(text) <= options.context:
        raise ValueError(f"--context: {_HEADERS} holds only {len(text)} bytes")
    windows = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, options.context + 1, 1)
    generator = torch.Generator().manual_seed(options.seed)
    return windows[torch.randint(len(windows), (options.steps, options.batch), generator=generator)]


def train(attention: Attention, batches: Tensor, options: argparse.Namespace) -> Run:
    start = time.monotonic()
    torch.manual_seed(options.seed)
    model = Transformer(options.layers, options.heads, options.context, attention)
    model.to(batches.device)
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=options.steps // 10)
    losses = []
    for tokens in batches.long():
        with torch.autocast(batches.device.type, torch.bfloat16):
            logits = model(tokens[:, :-1])
        loss = cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        warm_up.step()
        losses.append(loss.detach())
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return Run(torch.stack(losses).cpu(), weights, time.monotonic() - start)


def train_deterministically(batches: Tensor, options: argparse.Namespace) -> Run:
    torch.use_deterministic_algorithms(True)
    try:
        return train(kiln_attention, batches, options)
    finally:
        torch.use_deterministic_algorithms(False)


def judge(pytorch: Run, kiln: Run, first: Run, second: Run) -> bool:
    """Prints the curves and a line for each check. The last two runs are the deterministic ones."""
    runs = pytorch, kiln, first
    steps = len(kiln.losses) // _STRETCHES
    print("mean loss up to step   PyTorch      Kiln  deterministic")
    for stretch, losses in enumerate(zip(*(run.curve for run in runs), strict=True), 1):
        print(f"{stretch * steps:20}", *(f"{loss:9.4f}" for loss in losses))
    print(f"{'seconds':>20}", *(f"{run.seconds:9.1f}" for run in runs))

    distance = (torch.stack([kiln.curve, first.curve]) / pytorch.curve - 1).abs().max().item()
    progress = 1 - (kiln.curve[-1] / kiln.losses[0]).item()
    same = torch.equal(first.losses, second.losses) and torch.equal(first.weights, second.weights)
    checks = {
        f"the curves are {distance:.2%} apart, of {_TOLERANCE:.1%} allowed": distance <= _TOLERANCE,
        f"the loss fell by {progress:.0%}": progress >= _LEAST_PROGRESS,
        "two deterministic runs have the same losses and weights, bit for bit": same,
    }
    for check, passed in checks.items():
        print("ok:" if passed else "FAILED:", check)
    return all(checks.values())


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"steps": 200, "layers": 4, "heads": 4, "context": 512, "batch": 16, "seed": 1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(argv)
    multiples = {"steps": _STRETCHES, "layers": 1, "heads": 2, "context": 1, "batch": 1}
    for name, multiple in multiples.items():
        if (value := getattr(options, name)) <= 0 or value % multiple:
            parser.error(f"--{name}: must be a positive multiple of {multiple}, not {value}")
    return options


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # For deterministic runs.
    try:
        batches = draw_batches(options).to(kiln_kernels.library_info().device_type)
        target = kiln_kernels.current_target()
    except (RuntimeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"{options.steps} steps on {target} ({kiln_kernels.library_info().backend})")
    runs = [train(attention, batches, options) for attention in (pytorch_attention, kiln_attention)]
    runs += [train_deterministically(batches, options) for _ in range(2)]
    return 0 if judge(*runs) else 1


if __name__ == "__main__":
    sys.exit(main())
