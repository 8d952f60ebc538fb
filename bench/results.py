"""What a race finds, for any operation, and the summary drawn from it."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Entry:
    """One contender on one shape. It has either times or a problem."""

    microseconds: list[float] = field(default_factory=list)  # Of one call, for each round.
    problem: str | None = None  # Why it was not timed.
    wrong: bool = False  # The problem is a wrong output, not a refusal.
    error: float | None = None  # The largest, against float64.
    extra_bytes: int | None = None  # A call's peak memory beyond its inputs and output.
    instance: str | None = None

    @property
    def median(self) -> float | None:
        return statistics.median(self.microseconds) if self.microseconds else None


@dataclass
class Row:
    shape: str
    flops: float
    rotated_bytes: int
    entries: dict[str, Entry]

    def tflops(self, contender: str) -> float | None:
        median = self.entries[contender].median
        return None if median is None else self.flops / median / 1e6

    def ratio(self, contender: str, peer: str) -> float | None:
        """The contender's speed over the peer's."""
        ours, theirs = self.entries[contender].median, self.entries[peer].median
        return None if ours is None or theirs is None else theirs / ours


@dataclass(frozen=True)
class Comparison:
    """A contender's speed over a peer's, on the shapes that both ran."""

    contender: str
    peer: str
    shapes: int
    mean: float  # Geometric.
    worst: float
    worst_shape: str


@dataclass
class Report:
    title: str
    environment: dict[str, str]
    contenders: list[str]
    pairs: list[tuple[str, str]]  # (contender, peer): what to compare, the headline first.
    rows: list[Row] = field(default_factory=list)

    def comparisons(self) -> list[Comparison]:
        found = []
        for contender, peer in self.pairs:
            if contender not in self.contenders or peer not in self.contenders:
                continue
            ratios = [(r, row.shape) for row in self.rows if (r := row.ratio(contender, peer))]
            if ratios:
                mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
                found.append(Comparison(contender, peer, len(ratios), mean, *min(ratios)))
        return found
