"""All that a race asks of the GPU: graphs, timing and memory counts."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
Output = torch.Tensor | tuple[torch.Tensor, ...]
Replay = Callable[[], None]


class Gpu:
    device = "cuda"

    def describe(self) -> dict[str, str]:
        cudnn: int | None = torch.backends.cudnn.version()
        return {
            "card": torch.cuda.get_device_name(),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "runtime": str(torch.version.cuda or torch.version.hip),
            "cudnn": str(cudnn),
        }

    @contextmanager
    def session(self) -> Iterator[None]:
        """Graphs cannot be captured on the default stream, so everything runs on another."""
        with torch.cuda.stream(torch.cuda.Stream()):
            yield

    def release_memory(self) -> None:
        """Frees the pools of dead graphs, which the allocator cannot do during a capture."""
        torch.cuda.empty_cache()

    def peak_bytes(self, work: Callable[[], T]) -> tuple[T, int]:
        """Runs the work. Returns its result, and the most that it asked of PyTorch's allocator."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        result = work()
        torch.cuda.synchronize()
        return result, torch.cuda.memory_stats()["requested_bytes.all.peak"] - before

    def capture(self, work: Callable[[], Output]) -> tuple[Replay, Output]:
        """Returns a function that replays the work, and the result that each replay writes."""
        # torch.cuda.graph() would also empty the allocator's cache each time, which is slow.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            result = work()
        finally:
            graph.capture_end()
        return graph.replay, result

    def microseconds(self, replay: Replay) -> float:
        """Times a replay. It queues behind an untimed one, which hides its launch."""
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        replay()
        start.record()
        replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3
