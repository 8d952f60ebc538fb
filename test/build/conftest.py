"""Runs CMake as a user would, on Kiln and on projects that use it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_program(*command, succeeds=True, env=None):
    """Gives all that the program printed, on one line: CMake wraps its messages."""
    result = subprocess.run(
        [str(part) for part in command],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert (result.returncode == 0) == succeeds, result.stdout[-8000:]
    return " ".join(result.stdout.split())


class BuildFolder:
    def __init__(self, path, source=ROOT, generator="Ninja", **options):
        self.path = path
        self._first_flags = ["-S", source, "-G", generator]
        self._options = {
            "Python3_EXECUTABLE": sys.executable,
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
            **options,
        }

    def configure(self, succeeds=True, env=None, **options):
        flags = [f"-D{name}={value}" for name, value in (self._options | options).items()]
        command = ["cmake", "-B", self.path, *self._first_flags, *flags]
        return run_program(*command, succeeds=succeeds, env=env)

    def build(self, *targets):
        command = ["cmake", "--build", self.path, "--parallel", len(os.sched_getaffinity(0))]
        # With paths that count from the folder, ccache serves it with what others compiled.
        return run_program(*command, "--target", *targets, env={"CCACHE_BASEDIR": str(self.path)})

    def compile_commands(self, file_name_part):
        entries = json.loads((self.path / "compile_commands.json").read_text())
        return [each["command"].split() for each in entries if file_name_part in each["file"]]

    def blobs(self, direction="fwd"):
        (listing,) = self.path.rglob(f"tile_fmha_{direction}_instances/blobs/blobs.txt")
        return [Path(line).stem for line in listing.read_text().splitlines()]

    def kernels(self):
        return [blob for blob in self.blobs() + self.blobs("bwd") if not blob.endswith("_api")]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def run():
    return run_program


@pytest.fixture(scope="session")
def build_folder():
    return BuildFolder


@pytest.fixture
def application(tmp_path):
    """A project that uses Kiln, outside the checkout."""
    source = shutil.copytree(ROOT / "test/build/application", tmp_path / "application")
    return BuildFolder(tmp_path / "application-build", source, LANGUAGE="CXX")
