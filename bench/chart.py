"""Draws a report: a line for each shape, with a mark for each contender's speed."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Report

# Kiln's entries come first, and are warm. The marks differ too, for readers without colour.
_STYLES = {
    "kiln": ("o", "#D55E00"),
    "kiln-fmha_fwd": ("x", "#E69F00"),
    "kiln-deterministic": ("x", "#E69F00"),
    "kiln-v2": ("^", "#CC79A7"),
    "kiln-general": ("v", "#882255"),
    "kiln-plain": ("+", "#000000"),
    "kiln-paged": ("x", "#E69F00"),
    "kiln-fp8": ("^", "#CC79A7"),
    "kiln-even": ("v", "#882255"),
    "kiln-gemms": ("x", "#E69F00"),
    "read": ("+", "#000000"),
    "cudnn": ("s", "#0072B2"),
    "cublas": ("s", "#0072B2"),
    "scaled_mm": ("D", "#7F7F7F"),
    "grouped_mm": ("s", "#0072B2"),
    "fa2": ("D", "#7F7F7F"),
}


def draw(report: Report, path: Path) -> None:
    figure = Figure(figsize=(9, 1.9 + 0.28 * len(report.rows)), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(report.contenders):
        points = [(x, y) for y, row in enumerate(report.rows) if (x := report.figure(row, name))]
        if points:
            marker, colour = _STYLES[name]
            xs, ys = zip(*points, strict=True)
            axes.scatter(xs, ys, marker=marker, color=colour, label=name, zorder=10 - index)

    axes.set_yticks(range(len(report.rows)), [row.shape for row in report.rows])
    axes.set_ylim(len(report.rows) - 0.5, -0.5)
    if report.shows_times:
        axes.set_xscale("log")
    else:
        axes.set_xlim(left=0)
    axes.set_xlabel(f"{report.unit} ({'lower' if report.shows_times else 'higher'} is better)")
    axes.grid(color="#E5E5E5")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(_title(report), loc="left")
    if axes.collections:
        figure.legend(loc="outside lower center", ncols=len(report.contenders), frameon=False)
    figure.savefig(path, dpi=120)


def _title(report: Report) -> str:
    lines = [f"{report.title}, {report.environment['card']}"]
    lines += [
        f"{grid}: {c.contender} over {c.peer}, geometric mean {c.mean:.2f}, worst {c.worst:.2f}"
        for grid, part in report.by_grid().items()
        for c in part.comparisons()[:1]
    ]
    return "\n".join(lines)
