"""The command line: chooses shapes and contenders, races them, and writes the files."""

import argparse
from pathlib import Path

import torch

import kiln_kernels
from bench import attention_forward, report
from bench.attention_shapes import GRIDS, SHAPE_HELP, Shape
from bench.gpu import Gpu
from bench.race import ROUNDS, race
from bench.results import Report

_STEM = "attention_forward"
_SUFFIXES = (".md", ".json", ".png")


def main(argv: list[str] | None = None) -> int:
    """Returns 1 if one of Kiln's entries was wrong or did not run."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        shapes = _choose_shapes(options)
        _check_output(options.out, options.overwrite)
        gpu = open_gpu()
        options.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, RuntimeError, OSError) as error:
        parser.error(str(error))

    found = Report(
        attention_forward.TITLE,
        {**gpu.describe(), "library": str(kiln_kernels.library_info().path.name)},
        list(dict.fromkeys(options.contenders)),
        attention_forward.PAIRS,
    )
    try:
        _race_all(shapes, found, gpu, options.rounds)
    finally:  # After a device fault or Ctrl-C, the finished shapes are still worth having.
        if found.rows:
            _write(found, options.out)
    ours = (e for row in found.rows for name, e in row.entries.items() if name.startswith("kiln"))
    return int(any(entry.problem for entry in ours))


def open_gpu() -> Gpu:
    library = kiln_kernels.library_info()
    if library.device_type != "cuda":
        raise RuntimeError(f"{library.path} is an emulator build; set KILN_LIBRARY to a GPU build")
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch finds no GPU")
    return Gpu()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Races Kiln against PyTorch's attention back ends."
    )
    contenders = list(attention_forward.CONTENDERS)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FOLDER", help="for the table, JSON and chart")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--grid", nargs="+", choices=GRIDS, help="default: main, unless --shape is given")
    add("--shape", nargs="+", action="extend", default=[], help=f"further shapes, {SHAPE_HELP}")
    add("--only", default="", metavar="WORDS", help='keep shapes with these words: "d64 causal"')
    add("--contenders", nargs="+", choices=contenders, default=contenders, help="default: all")
    add("--rounds", type=int, default=ROUNDS, help="timings of each entry (default: %(default)s)")
    return parser


def _choose_shapes(options: argparse.Namespace) -> dict[Shape, str]:
    """The shapes to race, each with the name of its grid."""
    if options.rounds < 1:
        raise ValueError(f"--rounds: must be at least 1, not {options.rounds}")
    grids = options.grid or ([] if options.shape else ["main"])
    shapes = {shape: grid for grid in grids for shape in GRIDS[grid]}
    try:
        shapes = shapes | {s: "shapes" for s in map(Shape.parse, options.shape) if s not in shapes}
    except ValueError as error:
        raise ValueError(f"--shape: {error}") from None
    words = set(options.only.replace(",", " ").split())
    shapes = {shape: grid for shape, grid in shapes.items() if words <= set(str(shape).split())}
    if not shapes:
        raise ValueError(f"--only: no shape has all the words {options.only!r}")
    for shape in shapes:
        if not any(map(attention_forward.ForwardCase(shape).case_for, options.contenders)):
            raise ValueError(f"--contenders: none of them is for {shape}")
    return shapes


def _check_output(folder: Path, overwrite: bool) -> None:
    for suffix in _SUFFIXES:
        path = folder / (_STEM + suffix)
        if path.exists() and not overwrite:
            raise ValueError(f"--out: {path} exists; choose another folder, or pass --overwrite")


def _race_all(shapes: dict[Shape, str], found: Report, gpu: Gpu, rounds: int) -> None:
    with gpu.session():
        for shape, grid in shapes.items():
            torch.manual_seed(0)
            row = race(attention_forward.ForwardCase(shape), found.contenders, gpu, rounds)
            row.grid = grid
            found.rows.append(row)
            speeds = ", ".join(f"{name} {report.speed(row, name)}" for name in row.entries)
            print(f"{row.shape}: {speeds}", flush=True)
            gpu.release_memory()


def _write(found: Report, folder: Path) -> None:
    table, data, picture = (folder / (_STEM + suffix) for suffix in _SUFFIXES)
    table.write_text(report.to_markdown(found))
    data.write_text(report.to_json(found))
    print(f"\n{report.results(found)}", flush=True)
    from bench import chart  # Last, so that a missing matplotlib loses no measurement.

    chart.draw(found, picture)
