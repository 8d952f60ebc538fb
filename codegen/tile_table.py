"""Reads a table of tiles from instances/."""

import csv
from collections.abc import Callable, Iterable, Mapping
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

    def choice(self, column: str, *values: str) -> str:
        if self.cells.get(column) not in values:
            raise ValueError(f"{column} must be one of {', '.join(values)}")
        return self.cells[column]

    def number(self, column: str) -> int:
        if not self.cells.get(column, "").isdecimal() or int(self.cells[column]) == 0:
            raise ValueError(f"{column} must be a positive integer")
        return int(self.cells[column])

    def flag(self, column: str) -> bool:
        return self.choice(column, "0", "1") == "1"


def read_table(
    path: Path, parse: Callable[[Row], Tile], rules: Callable[[Tile], Iterable[tuple[bool, str]]]
) -> list[Tile]:
    """`rules` gives whether each rule holds for a tile, and what it asks."""
    (_, header), *rows = (
        (number, [cell.strip() for cell in next(csv.reader([line]))])
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1)
        if line.strip() and not line.startswith("#")
    )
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
