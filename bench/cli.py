"""The command line: chooses shapes and contenders, races them, and writes the files."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path

import torch

import kiln_kernels
from bench import (
    attention_backward,
    attention_decode,
    attention_forward,
    gemm_dense,
    gemm_experts,
    report,
    sweep,
)
from bench.attention_shapes import SHAPE_HELP
from bench.gpu import Gpu
from bench.race import ROUNDS, Case, Operation, race
from bench.results import Report

OPERATIONS = {
    "forward": attention_forward.OPERATION,
    "backward": attention_backward.OPERATION,
    "decode": attention_decode.OPERATION,
    "gemm": gemm_dense.OPERATION,
    "experts": gemm_experts.OPERATION,
}
_SUFFIXES = (".md", ".json", ".png")


def main(argv: list[str] | None = None) -> int:
    """Returns 1 if one of Kiln's entries was wrong or did not run."""
    parser = _parser()
    options = parser.parse_args(argv)
    operation = OPERATIONS[options.operation]
    files = [options.out / (operation.stem + suffix) for suffix in _SUFFIXES]
    try:
        contenders = _choose("--contenders", options.contenders, operation.contenders)
        contenders = contenders or list(operation.contenders)
        shapes = _choose_shapes(options, operation, contenders)
        _check_output(files, options.overwrite)
        gpu = open_gpu()
        options.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, RuntimeError, OSError) as error:
        parser.error(str(error))

    found = Report(
        operation.title,
        {**gpu.describe(), "library": str(kiln_kernels.library_info().path.name)},
        contenders,
        operation.pairs,
        shows_times=operation.shows_times,
    )
    try:
        _race_all(shapes, found, gpu, options.rounds)
    finally:  # After a device fault or Ctrl-C, the finished shapes are still worth having.
        if found.rows:
            _write(found, *files)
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
        prog="python -m bench", description="Races Kiln against PyTorch's own kernels."
    )
    grids = "; ".join(f"{name}: {', '.join(each.grid_names)}" for name, each in OPERATIONS.items())
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FOLDER", help="for the table, JSON and chart")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--operation", choices=OPERATIONS, default="forward", help="default: %(default)s")
    add(
        "--grid",
        nargs="+",
        default=[],
        help=f"or all. Default: the first, or only --shape ({grids})",
    )
    shapes = f"{SHAPE_HELP}; gemm: {gemm_dense.SHAPE_HELP}; experts: {gemm_experts.SHAPE_HELP}"
    add("--shape", nargs="+", action="extend", default=[], help=f"further shapes, {shapes}")
    add("--seed", type=int, help=f"of the random grids (default: {sweep.SEED})")
    add("--count", type=int, help=f"shapes drawn for each random grid (default: {sweep.COUNT})")
    add("--only", default="", metavar="WORDS", help='keep shapes with these words: "d64 causal"')
    add("--contenders", nargs="+", default=[], help="default: all of the operation's")
    add("--rounds", type=int, default=ROUNDS, help="timings of each entry (default: %(default)s)")
    return parser


def _choose(flag: str, names: list[str], known: Collection[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise ValueError(f"{flag}: {name!r} is not one of {', '.join(known)}")
    return list(dict.fromkeys(names))


def _choose_grids(options: argparse.Namespace, operation: Operation) -> dict[str, Sequence[Case]]:
    """A random grid's title has its seed."""
    names = _choose("--grid", options.grid, [*operation.grid_names, "all"])
    if "all" in names:
        names = operation.grid_names
    if not names and not options.shape:
        names = operation.grid_names[:1]
    for flag, value in (("--seed", options.seed), ("--count", options.count)):
        if value is not None and not operation.sweeps.keys() & names:
            raise ValueError(f"{flag}: needs a random --grid: {', '.join(operation.sweeps)}")
    seed = sweep.SEED if options.seed is None else options.seed
    count = sweep.COUNT if options.count is None else options.count
    if count < 1:
        raise ValueError(f"--count: must be at least 1, not {count}")

    grids: dict[str, Sequence[Case]] = {}
    for name in names:
        if draw := operation.sweeps.get(name):
            drawn = sweep.names(name, draw, seed, count)
            grids[f"{name}, seed {seed}"] = list(map(operation.parse, drawn))
        else:
            grids[name] = operation.grids[name]
    return grids


def _choose_shapes(
    options: argparse.Namespace, operation: Operation, contenders: list[str]
) -> dict[Case, str]:
    """The shapes to race, each with the name of its grid."""
    if options.rounds < 1:
        raise ValueError(f"--rounds: must be at least 1, not {options.rounds}")
    grids = _choose_grids(options, operation)
    shapes = {shape: grid for grid, cases in grids.items() for shape in cases}
    try:
        shapes |= {s: "shapes" for s in map(operation.parse, options.shape) if s not in shapes}
    except ValueError as error:
        raise ValueError(f"--shape: {error}") from None
    words = set(options.only.replace(",", " ").split())
    shapes = {shape: grid for shape, grid in shapes.items() if words <= set(shape.name.split())}
    if not shapes:
        raise ValueError(f"--only: no shape has all the words {options.only!r}")
    for shape in shapes:
        if not any(map(shape.case_for, contenders)):
            raise ValueError(f"--contenders: none of them is for {shape.name}")
    return shapes


def _check_output(files: list[Path], overwrite: bool) -> None:
    for path in files:
        if path.exists() and not overwrite:
            raise ValueError(f"--out: {path} exists; choose another folder, or pass --overwrite")


def _race_all(shapes: dict[Case, str], found: Report, gpu: Gpu, rounds: int) -> None:
    with gpu.session():
        for shape, grid in shapes.items():
            torch.manual_seed(0)
            row = race(shape, found.contenders, gpu, rounds)
            row.grid = grid
            found.rows.append(row)
            speeds = ", ".join(f"{name} {report.speed(found, row, name)}" for name in row.entries)
            print(f"{row.shape}: {speeds}", flush=True)
            gpu.release_memory()


def _write(found: Report, table: Path, data: Path, picture: Path) -> None:
    table.write_text(report.to_markdown(found))
    data.write_text(report.to_json(found))
    print(f"\n{report.results(found)}", flush=True)
    from bench import chart  # Last, so that a missing matplotlib loses no measurement.

    chart.draw(found, picture)
