"""The file beside a checkpoint that holds what a repair adds to it, for one rank."""

import contextlib
import hashlib
import os
import re
from typing import Any

import xxhash

from samerun.errors import SamerunError
from samerun.probe.live import values

MAGIC = b"samerun sidecar1"
_HEADER_BYTES = len(MAGIC) + 16
_NAME = re.compile(r"\.(.+)\.samerun-\d+")


def path_for(checkpoint: str, rank: int) -> str:
    """Hidden, and with another ending, so that the job does not take it for a checkpoint."""
    if os.path.isdir(checkpoint):
        return os.path.join(checkpoint, f".samerun-{rank}")
    folder, name = os.path.split(checkpoint)
    return os.path.join(folder, f".{name}.samerun-{rank}")


def _digest(path: str, offset: int = 0) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()


def write(checkpoint: str, rank: int, parts: list[str], contents: dict[str, Any]) -> None:
    """`parts` are the checkpoint's files that it is tied to."""
    tied = {os.path.relpath(part, checkpoint): _digest(part) for part in parts if os.path.isfile(part)}
    path = path_for(checkpoint, rank)
    with open(f"{path}.partial", "wb") as file:
        file.write(MAGIC.ljust(_HEADER_BYTES))
        values.Encoded(contents | {"tied": tied}, records=True).write(file)
        file.seek(len(MAGIC))
        file.write(_digest(file.name, _HEADER_BYTES))
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
    _remove_orphans(os.path.dirname(path))


def _remove_orphans(folder: str) -> None:
    for name in os.listdir(folder):
        if (found := _NAME.fullmatch(name)) and not os.path.lexists(os.path.join(folder, found[1])):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))


def read(checkpoint: str, rank: int) -> dict[str, Any]:
    path = path_for(checkpoint, rank)
    advice = "Resume from a checkpoint that has a sound sidecar, or without `samerun run` to go on without that state."
    if not os.path.exists(path):
        raise SamerunError("sidecar-missing", f"{checkpoint} has no sidecar, so its repair cannot be applied.", advice)
    with open(path, "rb") as file:
        if file.read(_HEADER_BYTES) != MAGIC + _digest(path, _HEADER_BYTES):
            raise SamerunError("sidecar-damaged", f"{path} is damaged.", advice)
    contents: dict[str, Any] = values.read(path, _HEADER_BYTES)
    for name, digest in contents["tied"].items():
        part = os.path.normpath(os.path.join(checkpoint, name))
        if not os.path.isfile(part) or _digest(part) != digest:
            raise SamerunError("sidecar-stale", f"{part} has changed since its sidecar was written.", advice)
    return contents
