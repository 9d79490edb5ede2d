"""Make a checkpoint's checksums match a file that was changed, so that the loader behind them is put to the test."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import blake3
import msgspec

from samerun.drills.edits import Target, text_of
from samerun.formats.span import Span
from samerun.jobs.snapshots import Snapshot, Tree
from samerun.store.manifest import CHUNK
from samerun.store.seal import rehashed

_HEX = re.compile(r"\b[0-9a-f]{32,128}\b")
_SIGNED = re.compile(r'(signature|hmac|sig)"?\s*[:=]\s*"?[\w+/]{32}', re.I)
_HASHES: dict[int, list[Callable[[], Any]]] = {
    32: [hashlib.md5],
    40: [hashlib.sha1],
    64: [hashlib.sha256, blake3.blake3],
    128: [hashlib.sha512, hashlib.blake2b],
}


def altered(tree: Tree, files: Snapshot, name: str, edit: Callable[[Path], object]) -> Snapshot:
    copy = tree.copy_of(files[name])
    edit(copy)
    return files | {name: files[name]._replace(source=str(copy), size=copy.stat().st_size)}


def rewritten(tree: Tree, files: Snapshot, name: str, data: bytes) -> Snapshot:
    (path := tree.new_file()).write_bytes(data)
    return files | {name: files[name]._replace(source=str(path), size=len(data))}


def has_digests(text: str) -> bool:
    return _HEX.search(text) is not None


def is_signed(files: Snapshot, names: list[str]) -> bool:
    texts = (text_of(Path(files[name].source)) or "" for name in names)
    return any(name.endswith((".sig", ".asc", ".hmac")) for name in names) or any(map(_SIGNED.search, texts))


def matched(
    tree: Tree, before: Snapshot, files: Snapshot, name: str, manifests: list[str], tensor: Target | None = None
) -> Snapshot:
    """With the hex digests of `name`, or of the tensor in it, replaced wherever the `manifests` give them."""
    if name in manifests:
        with contextlib.suppress(msgspec.DecodeError):
            sealed = rehashed(data := Path(files[name].source).read_bytes())
            files = files if sealed == data else rewritten(tree, files, name, sealed)
    others = [other for other in manifests if other != name]
    old, new = (Span.of_file(Path(state[name].source)) for state in (before, files))
    pairs = [(old, new)]
    for size in {tensor.size, min(tensor.size, CHUNK)} if tensor else ():
        pairs.append((old.part(tensor.start, size), new.part(tensor.start, size)))  # type: ignore[union-attr]
    for other in others:
        text = edited = Path(files[other].source).read_bytes().decode()
        for algorithm in (a for length in set(map(len, _HEX.findall(text))) for a in _HASHES.get(length, [])):
            for was, now in pairs:
                edited = edited.replace(_digest(algorithm, was), _digest(algorithm, now))
        if edited != text:
            changed = rewritten(tree, files, other, edited.encode())
            files = matched(tree, files, changed, other, others)
    return files


def _digest(algorithm: Callable[[], Any], span: Span) -> str:
    state = algorithm()
    for block in span.blocks():
        state.update(block)
    return str(state.hexdigest())
