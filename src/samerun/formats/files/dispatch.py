"""Recognise one file by its first bytes, and read it as nested dictionaries of lazy tensors."""

import bz2
import gzip
import json
import lzma
import re
from collections.abc import Callable
from typing import Any

from samerun.errors import SamerunError
from samerun.formats.damage import Damaged, parsing, past_limit
from samerun.formats.files.archives import read_members, read_torch, torch_folder, unpacked_blocks
from samerun.formats.files.arrays import read_npy
from samerun.formats.files.reading import Reading
from samerun.formats.files.rebuild import load_pickles
from samerun.formats.files.safetensors import read_safetensors
from samerun.formats.span import Span, Stream

HEAD = 64
MAX_JSON = 100 << 20
DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
# safetensors is first: it starts with a length, which may look like any of the others.
SIGNATURES = re.compile(
    rb"(?P<safetensors>(?![\t\n\r -~]{8}).{8}\{[\s\"}])|(?P<zip>PK\x03\x04)|(?P<pickle>\x80[\x02-\x05])"
    rb"|(?P<npy>\x93NUMPY)|(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9])|(?P<xz>\xfd7zXZ\x00)",
    re.DOTALL,
)


def recognise(head: bytes) -> str | None:
    found = SIGNATURES.match(head)
    return found.lastgroup if found else None


def read_file(span: Span, reading: Reading) -> Any:
    kind = recognise(span.read(0, HEAD))
    if kind is None:
        raise unrecognised(span)
    reading.format = reading.format or kind
    with parsing(span.name, f"{kind} file"):
        match kind:
            case "safetensors":
                return read_safetensors(span, reading)
            case "pickle":
                return load_pickles(span, reading)
            case "npy":
                return read_npy(span, lambda data: load_pickles(data, reading))
            case "zip":
                return _read_zip(span, reading)
            case _:
                return _read_compressed(span, kind, reading)


def read_json(span: Span) -> Any:
    if span.size > MAX_JSON:
        raise past_limit(span.name, "is more than 100 MiB of JSON")
    if not span.size:
        raise unrecognised(span)
    with parsing(span.name, "JSON file"):
        # Not msgspec, which refuses the NaN and Infinity that trainers write.
        return json.loads(span.whole())


def unrecognised(span: Span) -> SamerunError:
    head = span.read(0, HEAD)
    if not head:
        return Damaged("empty-file", f"{span.name} is empty.", "The save or the copy never wrote to it.")
    if head.startswith(b"version https://git-lfs"):
        problem = f"{span.name} is a Git LFS pointer, not the file that it stands for."
        return SamerunError("lfs-pointer", problem, "Run `git lfs pull` in its repository.")
    return _not_a_checkpoint(span, "text" if head.isascii() and head.decode().split() and 0 not in head else "")


def _not_a_checkpoint(span: Span, what: str) -> SamerunError:
    problem = f"{span.name} is {what + ', ' if what else ''}not a checkpoint in any format that samerun reads."
    advice = "It reads torch.save, safetensors, pickle and numpy files, and the folders of common trainers."
    return SamerunError("unknown-format", problem, advice)


def _read_compressed(span: Span, kind: str, reading: Reading) -> Any:
    if not recognise(next(unpacked_blocks(DECOMPRESSORS[kind](Stream(span))), b"")):
        raise _not_a_checkpoint(span, f"some other {kind} file")
    with reading.unwrapping():
        return read_file(reading.unpack(unpacked_blocks(DECOMPRESSORS[kind](Stream(span)))), reading)


def _read_zip(span: Span, reading: Reading) -> Any:
    members = read_members(span, reading)
    if (folder := torch_folder(members)) is not None:
        reading.format = reading.format if reading.wrappers else "torch.save"
        return read_torch(members, folder, reading)
    if not reading.wrappers and all(name.endswith(".npy") for name in members):
        reading.format = "npz"
    heads = {name: member.read(0, HEAD) for name, member in members.items()}
    if not any(map(recognise, heads.values())):
        raise _not_a_checkpoint(span, "a zip archive of other files")
    state = {}
    with reading.unwrapping():
        for name, head in heads.items():
            if recognise(head):
                state[name.removesuffix(".npy")] = read_file(members[name], reading)
            elif re.match(rb'\{\s*"', head) and not name.endswith(".jsonl"):
                state[name] = read_json(members[name])
    return state
