"""A generator of blobs that each add a number to a total, and of a main() that prints it."""

import json
import sys
from pathlib import Path

values = json.loads(Path(sys.argv[1]).read_text())
blobs = {
    f"{name}.cpp": f"extern long total;\nlong {name} = total += {value};\n"
    for name, value in values.items()
}
blobs["main.cpp"] = 'long total;\nint main() { __builtin_printf("%ld", total); }\n'

flag, _, destination = sys.argv[2].partition("=")
if flag == "--list_blobs":
    listing = Path(destination)
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text("".join(f"{listing.parent / name}\n" for name in blobs))
else:
    for name, text in blobs.items():
        path = Path(destination, name)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
