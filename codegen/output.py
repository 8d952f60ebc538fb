"""Renders blobs and puts them on disk."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

try:
    import jinja2
except ModuleNotFoundError:
    raise SystemExit(
        "generate.py: error: this Python lacks Jinja2: pip install jinja2, or apt-get install "
        "python3-jinja2"
    ) from None

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).resolve().parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Blob:
    """A generated source file."""

    file_name: str
    template: str
    values: Mapping[str, object]

    def render(self) -> str:
        return _TEMPLATES.get_template(self.template).render(self.values, template=self.template)


def write_blobs(blobs: Iterable[Blob], folder: Path) -> None:
    """Leaves a file that is already right untouched, so that nothing recompiles it."""
    folder.mkdir(parents=True, exist_ok=True)
    for blob in blobs:
        path, text = folder / blob.file_name, blob.render().encode()
        if not path.is_file() or path.read_bytes() != text:
            path.write_bytes(text)


def write_blob_list(blobs: Iterable[Blob], list_file: Path) -> None:
    list_file.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{list_file.parent / blob.file_name}\n" for blob in blobs)
    list_file.write_bytes(os.fsencode("".join(lines)))
