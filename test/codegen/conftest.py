"""Fixtures that run the generator, and that give it tile tables of the tests' own."""

import pytest

from codegen.cli import main
from codegen.forward.tiles import read_tiles

ROW = {
    "family": "sm90",
    "pipeline": "v2",
    "types": "half",
    "qk": 64,
    "v": 64,
    "mask": "any",
    "features": "plain",
    "m": 128,
    "n": 64,
    "waves": 4,
    "stages": 1,
    "blocks": 1,
    "q_regs": 1,
    "speed": 100,
    "general": 1,
    "lean": 0,
}


@pytest.fixture
def generate(tmp_path):
    """Runs the command line, and gives its exit status."""
    return lambda *flags: main(tmp_path / "default", [str(flag) for flag in flags])


@pytest.fixture
def listed(generate, tmp_path):
    """Gives the instances that the flags list, each as <name>_<family>."""

    def run(*flags):
        assert generate("-l", tmp_path / "list.txt", *flags) == 0
        paths = (tmp_path / "list.txt").read_text().splitlines()
        names = [path.rpartition("/")[2].removesuffix(".cpp") for path in paths]
        return [name for name in names if not name.endswith("_api")]

    return run


@pytest.fixture
def table(tmp_path):
    """Reads a table whose rows are each ROW with some changes."""

    def read(*changes):
        rows = [ROW.keys(), *((ROW | change).values() for change in changes)]
        path = tmp_path / "tiles.csv"
        path.write_text("# Tiles.\n" + "".join(", ".join(map(str, row)) + "\n" for row in rows))
        return read_tiles(path)

    return read
