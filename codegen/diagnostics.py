"""How the generator complains."""

import sys


class GeneratorError(Exception):
    """A request or a tile table that cannot be served. Its text is for the user."""


def report(kind: str, message: str) -> None:
    print(f"generate.py: {kind}: {message}", file=sys.stderr)
