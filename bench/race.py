"""The method, for any operation: check each contender, capture it, then time them all in turn."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

import kiln_kernels
from bench.gpu import Gpu, Output, Replay
from bench.results import Entry, Row
from bench.sweep import Draw
from kiln_kernels.testing import Accuracy

ROUNDS = 9
PAUSE_SECONDS = 0.02
ROTATED_BYTES = 200_000_000  # Several times the L2 cache, so that it cannot serve the inputs.
MAX_INPUT_SETS = 1024

Inputs = dict[str, Any]  # By the names of a call's arguments. Each has `nbytes`, as a tensor has.
Call = Callable[..., Output]


class Case(Protocol):
    """One shape of one operation. Equal cases share their inputs."""

    @property
    def name(self) -> str: ...

    @property
    def flops(self) -> float: ...

    def case_for(self, contender: str) -> "Case | None":
        """What the contender runs: this case, one to compare it with, or nothing."""

    def draw_inputs(self, device: str) -> Inputs: ...

    def judge(self, inputs: Inputs) -> Callable[[Any], Accuracy]:
        """A function that checks an output for these inputs."""

    def call(self, contender: str) -> Call:
        """A function from inputs to the output. Either may raise to refuse the shape.

        What it does only at its first call with a set of inputs is not timed.
        """


@dataclass(frozen=True)
class Operation:
    """What the command line needs to know of an operation."""

    title: str
    stem: str  # Of its files.
    contenders: Collection[str]
    pairs: list[tuple[str, str]]  # (contender, peer): what to compare, the headline first.
    grids: Mapping[str, Sequence[Case]]  # The first is the default.
    sweeps: Mapping[str, Draw]  # Grids of random shapes.
    parse: Callable[[str], Case]  # Reads a name, or raises ValueError.
    shows_times: bool = False  # In microseconds, in place of TFLOP/s.

    @property
    def grid_names(self) -> list[str]:
        return [*self.grids, *self.sweeps]


class _Trial:
    """A case's sets of inputs, and the judge of the last one."""

    def __init__(self, case: Case, device: str) -> None:
        first = case.draw_inputs(device)
        set_bytes = sum(tensor.nbytes for tensor in first.values())
        count = min(max(2, math.ceil(ROTATED_BYTES / set_bytes)), MAX_INPUT_SETS)
        self.sets = [first, *(case.draw_inputs(device) for _ in range(count - 1))]
        self.bytes = count * set_bytes
        self.judge = case.judge(self.sets[-1])


def race(case: Case, contenders: list[str], gpu: Gpu, rounds: int = ROUNDS) -> Row:
    cases = {name: own for name in contenders if (own := case.case_for(name))}
    trials = {own: _Trial(own, gpu.device) for own in dict.fromkeys(cases.values())}

    entries = {name: Entry(flops=own.flops) for name, own in cases.items()}
    replays = {}
    for contender, own in cases.items():
        entry, trial = entries[contender], trials[own]
        try:
            replay, out = _prepare(own.call(contender), trial.sets, gpu, entry)
        except (RuntimeError, ValueError) as error:
            entry.problem = "refused: " + str(error).strip().partition("\n")[0]
            continue
        # Check the very graph that is timed. Its output may still hold another contender's answer.
        for tensor in tensors_of(out):
            tensor.fill_(math.nan)
        replay()
        _note_accuracy(trial.judge(out), entry)
        if not entry.wrong:
            replays[contender] = replay

    for _ in range(rounds):
        for contender, replay in replays.items():
            time.sleep(PAUSE_SECONDS)
            count = len(trials[cases[contender]].sets)
            entries[contender].microseconds.append(gpu.microseconds(replay) / count)
    rotated_bytes = min((trial.bytes for trial in trials.values()), default=0)
    return Row(case.name, case.flops, rotated_bytes, entries)


def _prepare(call: Call, sets: list[Inputs], gpu: Gpu, entry: Entry) -> tuple[Replay, Output]:
    """Warms the call up, and captures it over every set. Gives the last set's output too."""

    def call_all() -> Output:
        for inputs in sets[:-1]:
            call(**inputs)
        return call(**sets[-1])

    with warnings.catch_warnings(), kiln_kernels.record_choices() as choices:
        warnings.simplefilter("ignore")  # PyTorch warns at length before it refuses.
        call_all()
        out, peak_bytes = gpu.peak_bytes(lambda: call(**sets[0]))
    entry.extra_bytes = peak_bytes - sum(tensor.nbytes for tensor in tensors_of(out))
    entry.instance = choices[-1].instance if choices else None
    return gpu.capture(call_all)


def tensors_of(out: Output) -> tuple[Tensor, ...]:
    return out if isinstance(out, tuple) else (out,)


def _note_accuracy(accuracy: Accuracy, entry: Entry) -> None:
    entry.error = accuracy.error if math.isfinite(accuracy.error) else None
    if not accuracy.ok:
        entry.wrong = True
        entry.problem = (
            f"WRONG: error {accuracy.error:.3g}, "
            f"where plain PyTorch in the same type has {accuracy.plain_error:.3g}"
        )
