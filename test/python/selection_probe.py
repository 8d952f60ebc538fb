"""Builds and asks selection_probe.cpp: the dispatcher of a build that has every instance."""

import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from codegen.backward.instance import instances_of
from codegen.backward.selection import helpers_of
from codegen.backward.tiles import read_tiles as read_backward_tiles
from codegen.candidates import by_symbol
from codegen.forward.decode import DecodeInstance, read_decode_tiles
from codegen.forward.instance import Instance
from codegen.forward.serving import PagedInstance, SplitInstance
from codegen.forward.tiles import read_tiles
from codegen.gemm.instance import Instance as GemmInstance
from codegen.gemm.tiles import read_tiles as read_gemm_tiles

Question = Mapping[str, str | int]


class Answer(NamedTuple):
    line: str  # Of a trace. It is empty if the call is not valid.
    chosen: list[str]


def _every_instance() -> dict[str, list[list[Any]]]:
    """For each call, the lists that the generator narrows apart, in the dispatcher's order."""
    tiles = read_tiles()
    forward = [(Instance, tiles), (PagedInstance, tiles), (SplitInstance, tiles)]
    backward = by_symbol(each for row in read_backward_tiles() for each in instances_of(row, False))
    return {
        "attention": [
            by_symbol(each for row in rows for each in kind.of(row, False))
            for kind, rows in (*forward, (DecodeInstance, read_decode_tiles()))
        ],
        "backward": [helpers_of(backward), backward],
        "gemm": [
            by_symbol(GemmInstance(row, each) for row in read_gemm_tiles() for each in row.types)
        ],
    }


def _table(name: str, lists: list[list[Any]]) -> str:
    rows = (
        f'{{"{each.symbol}", {{{", ".join(map(str, each.config.values()))}}}, nullptr}},\n'
        for instances in lists
        for each in instances
    )
    return f"constexpr {name}Instance k{name}[] = {{\n{''.join(rows)}}};\n"


class Probe:
    def __init__(self, root: Path, folder: Path) -> None:
        self.instances = _every_instance()
        tables = map(_table, ("Forward", "Backward", "Gemm"), self.instances.values())
        (folder / "tables.hpp").write_text(f"namespace kiln {{\n{''.join(tables)}}}\n")
        self._program = folder / "probe"
        flags = ["-std=c++20", "-DKILN_BACKEND_EMULATOR=1", f"-I{root}/include", f"-I{folder}"]
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run(["c++", *flags, source, "-o", self._program], check=True)

    def ask(
        self, questions: Sequence[Question], kept: Sequence[Iterable[str]] | None = None
    ) -> list[Answer]:
        """Each question is answered from its own instances, if `kept` has their names."""
        lines = (
            " ".join([*(f"{name}={value}" for name, value in question.items()), *names]) + "\n"
            for question, names in zip(questions, kept or [()] * len(questions), strict=True)
        )
        output = subprocess.check_output([self._program], input="".join(lines), text=True)
        said = output.splitlines()
        return [Answer(*each) for each in zip(said[::2], map(str.split, said[1::2]), strict=True)]
