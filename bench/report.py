"""Writes a report as Markdown tables and as JSON."""

import json
from dataclasses import asdict

from bench.results import CLIFF, Report, Row


def to_json(report: Report) -> str:
    rows = [
        {
            **asdict(row),
            "entries": {
                name: {**asdict(entry), "median": entry.median, "tflops": row.tflops(name)}
                for name, entry in row.entries.items()
            },
        }
        for row in report.rows
    ]
    content = {
        "title": report.title,
        "environment": report.environment,
        "comparisons": [
            {"grid": grid, **asdict(comparison)}
            for grid, part in report.by_grid().items()
            for comparison in part.comparisons()
        ],
        "rows": rows,
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def to_markdown(report: Report) -> str:
    environment = ", ".join(f"{key} {value}" for key, value in report.environment.items())
    parts = [f"# {report.title}", environment, results(report), _instance_table(report)]
    return "\n\n".join(part for part in parts if part) + "\n"


def results(report: Report) -> str:
    """For each grid: the speeds, what was not timed and why, the means, and the cliffs."""
    grids = report.by_grid().items()
    return "\n\n".join(f"## {grid}\n\n{_grid_results(part)}" for grid, part in grids)


def _grid_results(report: Report) -> str:
    problems = [
        f"- {row.shape}, {name}: {entry.problem}"
        for row in report.rows
        for name, entry in row.entries.items()
        if entry.problem
    ]
    parts = [_speed_table(report), "\n".join(problems), _comparison_table(report), _cliffs(report)]
    return "\n\n".join(part for part in parts if part)


def speed(report: Report, row: Row, contender: str) -> str:
    figure = report.figure(row, contender)
    if figure is None:
        return "WRONG" if contender in row.entries and row.entries[contender].wrong else "-"
    if report.shows_times:
        return f"{figure:.1f}"
    return f"{figure:.0f}" if figure >= 10 else f"{figure:.2g}"


def _speed_table(report: Report) -> str:
    headline = [(each.contender, each.peer) for each in report.comparisons()[:1]]
    return _table(
        [f"Shape ({report.unit})", *report.contenders, *(" / ".join(pair) for pair in headline)],
        [
            [
                row.shape,
                *(speed(report, row, name) for name in report.contenders),
                *(f"{ratio:.2f}" if (ratio := row.ratio(*pair)) else "-" for pair in headline),
            ]
            for row in report.rows
        ],
    )


def _comparison_table(report: Report) -> str:
    return _table(
        ["Speed ratio", "Shapes", "Geometric mean", "Worst", "Worst shape"],
        [
            [
                f"{c.contender} / {c.peer}",
                str(c.shapes),
                f"{c.mean:.3f}",
                f"{c.worst:.3f}",
                c.worst_shape,
            ]
            for c in report.comparisons()
        ],
    )


def _cliffs(report: Report) -> str:
    """Against other libraries only."""
    return "\n".join(
        f"- Under {CLIFF}: {shape}, {c.contender} / {c.peer} {ratio:.2f}"
        for c in report.comparisons()
        if not c.peer.startswith("kiln") and c.peer != "read"
        for shape, ratio in c.cliffs.items()
    )


def _instance_table(report: Report) -> str:
    return _table(
        ["Shape", "Contender", "Extra bytes", "Instance"],
        [
            [row.shape, name, str(entry.extra_bytes), entry.instance]
            for row in report.rows
            for name, entry in row.entries.items()
            if entry.instance
        ],
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
