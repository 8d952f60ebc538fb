"""Reads a table of tiles from instances/."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from codegen.diagnostics import GeneratorError

TABLES = Path(__file__).resolve().parents[1] / "instances"

Tile = TypeVar("Tile")


@dataclass(frozen=True)
class Row:
    """Its cells, by column. One that does not hold what is asked of it raises ValueError."""

    cells: Mapping[str, str]

    def text(self, column: str) -> str:
        if column not in self.cells:
            names = ", ".join(self.cells)[:60]
            raise ValueError(f"the header has no column {column}; its columns start {names!r}")
        return self.cells[column]

    def choice(self, column: str, *values: str) -> str:
        if (text := self.text(column)) not in values:
            raise ValueError(f"{column} must be one of {', '.join(values)}, not {text!r}")
        return text

    def number(self, column: str) -> int:
        if not (text := self.text(column)).isdecimal() or int(text) == 0:
            raise ValueError(f"{column} must be a positive integer, not {text!r}")
        return int(text)

    def flag(self, column: str) -> bool:
        return self.choice(column, "0", "1") == "1"


def _lines_of(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, but for comments and rows with nothing in them."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        cells = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
        if any(cells) and not cells[0].startswith("#"):
            yield number, cells


def read_table(
    path: Path, parse: Callable[[Row], Tile], rules: Callable[[Tile], Iterable[tuple[bool, str]]]
) -> list[Tile]:
    """`rules` gives whether each rule holds for a tile, and what it asks."""
    lines = list(_lines_of(path))
    if len(lines) < 2:
        raise GeneratorError(f"{path}: the table needs a header and at least one row")
    (number, header), *rows = lines
    if len(header) == 1:
        raise GeneratorError(f"{path}:{number}: the header must name the columns, between commas")
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise GeneratorError(f"{path}:{number}: the header has {repeated[0]} twice")
    tiles = []
    for number, cells in rows:
        try:
            if len(cells) != len(header):
                raise ValueError(f"the row has {len(cells)} columns, not {len(header)}")
            tile = parse(Row(dict(zip(header, cells, strict=True))))
            if broken := [rule for holds, rule in rules(tile) if not holds]:
                raise ValueError("; ".join(broken))
            tiles.append(tile)
        except ValueError as error:
            raise GeneratorError(f"{path}:{number}: {error}") from None
    return tiles
