"""Steers and reports the choice of kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kiln_kernels._library import CChoice

_PIPELINES = {"auto": 0, "v2": 2, "v3": 3, "general": 100}


@dataclass(frozen=True)
class Choice:
    """The kernel that a call got."""

    instance: str
    pipeline: str  # "v2" or "v3"
    general: bool  # Whether it is an instance that takes any call, at some cost in speed.
    explanation: str  # Why each better instance lost.
    workspace_bytes: int


forced_pipeline: ContextVar[int] = ContextVar("forced_pipeline", default=_PIPELINES["auto"])
recorders: ContextVar[tuple[list[Choice], ...]] = ContextVar("recorders", default=())


@contextmanager
def force_pipeline(pipeline: str) -> Iterator[None]:
    """Gives this thread's calls "v2" or "v3" inside the block. "auto" is the default.

    "general" is v2 on the instance that takes any call, as in a build that has no better one. A
    backward pass obeys the block that its forward call ran in.
    """
    if pipeline not in _PIPELINES:
        raise ValueError(f"pipeline: must be one of {', '.join(_PIPELINES)}, not {pipeline!r}")
    token = forced_pipeline.set(_PIPELINES[pipeline])
    try:
        yield
    finally:
        forced_pipeline.reset(token)


@contextmanager
def record_choices() -> Iterator[list[Choice]]:
    """Gives a list that gains a Choice for each kernel that this thread calls inside the block.

    The backward passes of those calls add theirs, whenever they run.
    """
    choices: list[Choice] = []
    token = recorders.set((*recorders.get(), choices))
    try:
        yield choices
    finally:
        recorders.reset(token)


def record(found: CChoice, workspace_bytes: int) -> None:
    choice = Choice(
        instance=found.instance.decode(),
        pipeline=f"v{found.pipeline}",
        general=bool(found.general),
        explanation=found.explanation.decode(),
        workspace_bytes=workspace_bytes,
    )
    for choices in recorders.get():
        choices.append(choice)
