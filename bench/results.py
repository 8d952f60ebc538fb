"""What a race finds, for any operation, and the summary drawn from it."""

import statistics
from dataclasses import dataclass, field, replace

CLIFF = 0.85  # A ratio under this names its shape in the report.


@dataclass
class Entry:
    """One contender on one shape. It has either times or a problem."""

    microseconds: list[float] = field(default_factory=list)  # Of one call, for each round.
    problem: str | None = None  # Why it was not timed.
    wrong: bool = False  # The problem is a wrong output, not a refusal.
    error: float | None = None  # The largest, against float64.
    extra_bytes: int | None = None  # A call's peak memory beyond its inputs and output.
    instance: str | None = None
    flops: float | None = None  # Of the case that it ran. None means the row's.

    @property
    def median(self) -> float | None:
        return statistics.median(self.microseconds) if self.microseconds else None


@dataclass
class Row:
    shape: str
    flops: float
    rotated_bytes: int
    entries: dict[str, Entry]  # Of the contenders that the shape is for.
    grid: str = ""

    def tflops(self, contender: str) -> float | None:
        entry = self.entries.get(contender)
        if entry is None or entry.median is None:
            return None
        return (entry.flops or self.flops) / entry.median / 1e6

    def ratio(self, contender: str, peer: str) -> float | None:
        """The contender's rate per visible score, over the peer's."""
        ours, theirs = self.tflops(contender), self.tflops(peer)
        return ours / theirs if ours and theirs else None


@dataclass(frozen=True)
class Comparison:
    """A contender's speed over a peer's, on the shapes that both ran."""

    contender: str
    peer: str
    shapes: int
    mean: float  # Geometric.
    worst: float
    worst_shape: str
    cliffs: dict[str, float]  # The ratios under CLIFF by shape, the worst first.


@dataclass
class Report:
    title: str
    environment: dict[str, str]
    contenders: list[str]
    pairs: list[tuple[str, str]]  # (contender, peer): what to compare, the headline first.
    rows: list[Row] = field(default_factory=list)
    shows_times: bool = False  # In microseconds, in place of TFLOP/s.

    @property
    def unit(self) -> str:
        return "µs" if self.shows_times else "TFLOP/s"

    def figure(self, row: Row, contender: str) -> float | None:
        if self.shows_times and contender in row.entries:
            return row.entries[contender].median
        return row.tflops(contender)

    def by_grid(self) -> dict[str, "Report"]:
        """A report of each grid's rows, with only the contenders that took part."""
        reports = {}
        for grid in dict.fromkeys(row.grid for row in self.rows):
            rows = [row for row in self.rows if row.grid == grid]
            names = [name for name in self.contenders if any(name in row.entries for row in rows)]
            reports[grid] = replace(self, contenders=names, rows=rows)
        return reports

    def comparisons(self) -> list[Comparison]:
        found = []
        for contender, peer in self.pairs:
            if contender not in self.contenders or peer not in self.contenders:
                continue
            ratios = [(r, row.shape) for row in self.rows if (r := row.ratio(contender, peer))]
            if ratios:
                mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
                cliffs = {shape: ratio for ratio, shape in sorted(ratios) if ratio < CLIFF}
                found.append(Comparison(contender, peer, len(ratios), mean, *min(ratios), cliffs))
        return found
