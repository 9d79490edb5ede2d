"""Damage to one stored file. Each edit changes a private copy, and nothing in it is executed."""

import itertools
import json
import mmap
import os
import pickle
import pickletools
import re
import shutil
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from samerun.errors import SamerunError
from samerun.formats.checkpoint import Checkpoint
from samerun.formats.contents import OPTIMIZER_KEY
from samerun.formats.flatten import flatten
from samerun.formats.span import File
from samerun.formats.tensors import Stored, Tensor

MAX_TEXT_BYTES = 64 << 20
_ZIP_MEMBER = b"PK\x03\x04"


class Target(NamedTuple):
    label: str
    start: int
    size: int
    byte: int


def tensor_targets(path: Path, is_many_archives: bool) -> list[Target]:
    """The largest weight and the largest optimizer tensor. In an unknown format, the likeliest bytes to be either."""
    try:
        leaves = {} if is_many_archives else flatten(Checkpoint.of_file(path).state, path.name, 100)
    except SamerunError:
        leaves = {}
    if leaves and not any(isinstance(leaf, Tensor) for leaf in leaves.values()):
        return []
    stored = {k: t for k, t in leaves.items() if isinstance(t, Stored) and isinstance(t.span.source, File) and t.count}
    ranked = sorted(stored, key=lambda key: ("float" in stored[key].dtype, stored[key].nbytes))
    largest = {bool(OPTIMIZER_KEY.search(key.replace("/", "."))): key for key in ranked}
    targets = []
    for key in (largest[is_optimizer] for is_optimizer in sorted(largest)):
        tensor = stored[key]
        start = tensor.span.offset + tensor.first * tensor.itemsize
        element = min(tensor.count // 2, 1000) if tensor.strides is None else 0
        # High in the mantissa: a wrong number, but no NaN that would give itself away.
        targets.append(
            Target(key, start, tensor.nbytes, start + element * tensor.itemsize + max(0, tensor.itemsize - 2))
        )
    if targets or not path.stat().st_size:
        return targets
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        edges = [0, *(found.start() for found in re.finditer(_ZIP_MEMBER + rb".{26}[^/]{1,99}/data/", data, re.S))]
        spans = [(start, data.find(_ZIP_MEMBER, start + 1) % (len(data) + 1)) for start in edges]
    start, end = max(spans, key=lambda span: span[1] - span[0])
    return [Target("its largest part", start, end - start, (start + end) // 2)]


def flip(path: Path, byte: int) -> None:
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, byte)[0] ^ 0x40]), byte)


def text_of(path: Path) -> str | None:
    """For a manifest, a marker or a list of checksums."""
    with open(path, "rb") as file:
        is_binary = b"\0" in file.read(256) or path.stat().st_size > MAX_TEXT_BYTES
    try:
        return None if is_binary else path.read_bytes().decode()
    except UnicodeDecodeError:
        return None


class Item(NamedTuple):
    """Something on a pickle's stack."""

    start: int
    end: int
    """Of the opcode that made it."""
    text: str | None = None
    is_mark: bool = False


class Entry(NamedTuple):
    """A dictionary's entry in a pickle."""

    name: str
    key: Item
    value: Item
    next_name: str | None
    depth: int


def entries(pickled: bytes) -> list[Entry]:
    """Found by following the stack's shape alone."""
    stack: list[Item] = []
    memo: dict[object, str | None] = {}
    found: list[Entry] = []
    for (code, argument, at), (_, _, end) in itertools.pairwise(pickletools.genops(pickled)):
        before, taken = code.stack_before, list[Item]()
        if code.name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            memo[len(memo) if code.name == "MEMOIZE" else argument] = stack[-1].text
            continue
        if pickletools.markobject in before:
            mark = next(number for number in range(len(stack) - 1, -1, -1) if stack[number].is_mark)
            taken, before = stack[mark:], before[: before.index(pickletools.markobject)]
            del stack[mark:]
        taken = [stack.pop() for _ in before][::-1] + taken
        if code.name in ("SETITEM", "SETITEMS"):
            items = [item for item in taken[1:] if not item.is_mark]
            for key, value, following in zip(items[::2], items[1::2], [*items[2::2], None], strict=True):
                found += [Entry(key.text, key, value, following and following.text, len(stack))] if key.text else []
        text = memo.get(argument) if "GET" in code.name else argument if "UNICODE" in code.name else None
        made = Item(taken[0].start if taken else at or 0, end or 0, text, code.name == "MARK")
        stack += [made] * len(code.stack_after)
    return found


def drop_entry(path: Path, entry: Entry) -> None:
    """With only the opcodes that torch's safe loader knows, which has no POP."""
    if entry.next_name and entry.name.endswith("weight"):  # The next entry then overwrites it.
        _splice(path, entry.key.start, entry.key.end, _pickled_text(entry.next_name))
    else:
        _splice(path, entry.value.start, entry.value.start, pickle.TUPLE1)


def set_entry(path: Path, entry: Entry, number: int) -> None:
    value = _pickled_text(f"{number}.0.0") if entry.value.text else pickle.BININT + struct.pack("<i", number)
    _splice(path, entry.value.start, entry.value.end, value)


def _pickled_text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(data := text.encode())) + data


def pickle_in(path: Path) -> bytes | None:
    """That of a torch.save file, or a file that is one pickle."""
    with open(path, "rb") as file:
        head = file.read(4)
    if head == _ZIP_MEMBER:
        with zipfile.ZipFile(path) as archive:
            name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
            return archive.read(name) if name and not archive.infolist()[0].header_offset else None
    return path.read_bytes() if head[:1] == b"\x80" and path.stat().st_size <= MAX_TEXT_BYTES else None


def _splice(path: Path, start: int, end: int, opcodes: bytes) -> None:
    pickled = pickle_in(path)
    assert pickled
    edited = pickled[:start] + opcodes + pickled[end:]
    # Frames give lengths that no longer hold, and may be left out.
    for at in [at or 0 for code, _, at in pickletools.genops(edited) if code.name == "FRAME"][::-1]:
        edited = edited[:at] + edited[at + 9 :]
    if zipfile.is_zipfile(path):
        edit_zip(path, lambda name: edited if name.endswith("/data.pkl") else None)
    else:
        path.write_bytes(edited)


def edit_zip(path: Path, replacement: Callable[[str], bytes | None]) -> None:
    with zipfile.ZipFile(path) as old:
        path.unlink()
        with zipfile.ZipFile(path, "w") as new:
            for member in old.infolist():
                with new.open(member.filename, "w", force_zip64=member.file_size > 1 << 30) as target:
                    if (data := replacement(member.filename)) is None:
                        shutil.copyfileobj(old.open(member), target)
                    else:
                        target.write(data)


def safetensors_header(path: Path) -> dict[str, dict[str, list[int]]]:
    """Empty for a file of any other kind."""
    with open(path, "rb") as file:
        size, is_one = int.from_bytes(file.read(8), "little"), file.peek()[:1] == b"{"
        return dict(json.loads(file.read(size))) if is_one and size < path.stat().st_size else {}


def drop_tensor(path: Path, key: str) -> None:
    header = safetensors_header(path)
    start, end = header.pop(key)["data_offsets"]
    for tensor in (tensor for name, tensor in header.items() if name != "__metadata__"):
        tensor["data_offsets"] = [at - (end - start) * (at >= end) for at in tensor["data_offsets"]]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "rb") as old:
        path.unlink()
        first = old.seek(8 + int.from_bytes(old.read(8), "little"))
        with open(path, "wb") as new:
            new.write(struct.pack("<Q", len(text)) + text)
            shutil.copyfileobj(old, new)
            new.truncate(new.seek(8 + len(text) + start))
            old.seek(first + end)
            shutil.copyfileobj(old, new)
