"""The method, for any operation: check each contender, capture it, then time them all in turn."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Protocol

from torch import Tensor

import kiln_kernels
from bench.gpu import Gpu, Replay
from bench.results import Entry, Row
from kiln_kernels.testing import Accuracy

ROUNDS = 9
PAUSE_SECONDS = 0.02
ROTATED_BYTES = 200_000_000  # Several times the L2 cache, so that it cannot serve the inputs.
MAX_INPUT_SETS = 1024

Inputs = tuple[Tensor, ...]
Call = Callable[..., Tensor]


class Case(Protocol):
    """One shape of one operation."""

    @property
    def name(self) -> str: ...

    @property
    def flops(self) -> float: ...

    def draw_inputs(self, device: str) -> Inputs: ...

    def judge(self, inputs: Inputs) -> Callable[[Tensor], Accuracy]:
        """A function that checks an output for these inputs."""

    def call(self, contender: str) -> Call:
        """A function from inputs to the output. Either may raise to refuse the shape."""


def race(case: Case, contenders: list[str], gpu: Gpu, rounds: int = ROUNDS) -> Row:
    first = case.draw_inputs(gpu.device)
    set_bytes = sum(tensor.nbytes for tensor in first)
    count = min(max(2, math.ceil(ROTATED_BYTES / set_bytes)), MAX_INPUT_SETS)
    sets = [first, *(case.draw_inputs(gpu.device) for _ in range(count - 1))]
    judge = case.judge(sets[-1])

    entries = {contender: Entry() for contender in contenders}
    replays = {}
    for contender, entry in entries.items():
        try:
            replay, out = _prepare(case.call(contender), sets, gpu, entry)
        except (RuntimeError, ValueError) as error:
            entry.problem = "refused: " + str(error).strip().partition("\n")[0]
            continue
        # Check the very graph that is timed. Its output may still hold another contender's answer.
        out.fill_(math.nan)
        replay()
        _note_accuracy(judge(out), entry)
        if not entry.wrong:
            replays[contender] = replay

    for _ in range(rounds):
        for contender, replay in replays.items():
            time.sleep(PAUSE_SECONDS)
            entries[contender].microseconds.append(gpu.microseconds(replay) / count)
    return Row(case.name, case.flops, count * set_bytes, entries)


def _prepare(call: Call, sets: list[Inputs], gpu: Gpu, entry: Entry) -> tuple[Replay, Tensor]:
    """Warms the call up, and captures it over every set. Gives the last set's output too."""
    with warnings.catch_warnings(), kiln_kernels.record_choices() as choices:
        warnings.simplefilter("ignore")  # PyTorch warns at length before it refuses.
        out, peak_bytes = gpu.peak_bytes(lambda: call(*sets[0]))
    entry.extra_bytes = peak_bytes - out.nbytes
    entry.instance = choices[0].instance if choices else None

    def call_all() -> Tensor:
        for inputs in sets[:-1]:
            call(*inputs)
        return call(*sets[-1])

    return gpu.capture(call_all)


def _note_accuracy(accuracy: Accuracy, entry: Entry) -> None:
    entry.error = accuracy.error if math.isfinite(accuracy.error) else None
    if not accuracy.ok:
        entry.wrong = True
        entry.problem = (
            f"WRONG: error {accuracy.error:.3g}, "
            f"where plain PyTorch in the same type has {accuracy.plain_error:.3g}"
        )
