"""Reading and writing the files that a person names."""

import io
import json
import os
from pathlib import Path


def read_saved(path: Path, most_mib: int = 16) -> str:
    """The same text whether it is UTF-8 or UTF-16, with a BOM or not, and however lines end."""
    with path.open("rb") as file:
        data = file.read((most_mib << 20) + 1)
    if len(data) > most_mib << 20:
        raise ValueError(f"it is larger than {most_mib} MiB")
    return io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).read()


def write(path: Path, contents: bytes) -> None:
    """In place, as it may be a pipe or a mounted file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def replace(path: Path, contents: bytes) -> None:
    """Whole or not at all, and never through a link."""
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        write(partial, contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
