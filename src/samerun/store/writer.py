"""Writes one rank's tensors as safetensors files, hashing them on the way, and skips the unchanged."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from samerun.store.backend import DATA, Backend
from samerun.store.capture import Part
from samerun.store.manifest import CHUNK, DTYPES, HASHES, File, Manifest, Object
from samerun.store.memory import copy_of, view_of
from samerun.store.pace import run_all
from samerun.store.problems import Damaged, warn
from samerun.store.reader import Reader

FILE_LENGTH = 256 << 20
HINT_LENGTH = 256
# Depending on an old file keeps all of it on disk, and shares its fate, so a few bytes are not worth it.
LEAST_REUSE, LEAST_REUSED_SHARE = 64 << 10, 1 / 16


class NewFile(NamedTuple):
    name: str
    record: File
    header: bytes
    parts: list[Part]


def chunks_of(part: Part) -> Iterable[memoryview]:
    length, view = part.record.length, view_of(part.tensor)
    if view is None:
        return (copy_of(part.tensor, at, min(at + CHUNK, length)) for at in range(0, length, CHUNK))
    return [view] if 0 < length <= CHUNK else [view[at : at + CHUNK] for at in range(0, length, CHUNK)]


def hash_parts(parts: list[Part]) -> None:
    def digest(part: Part) -> None:
        hasher = HASHES[part.record.algorithm]
        part.record.digests = [hasher(chunk).hexdigest() for chunk in chunks_of(part)]

    unhashed = [part for part in parts if not part.record.digests]
    run_all(digest, unhashed, [part.record.length for part in unhashed])


def reuse(backend: Backend, parts: list[Part], base: Manifest | None, read_back: bool) -> dict[str, File]:
    """Point the parts whose bytes `base` already holds at those bytes. Returns the files they are in."""
    for record, tensor in parts:
        view = view_of(tensor)
        head = copy_of(tensor, 0, min(HINT_LENGTH, record.length)) if view is None else view[:HINT_LENGTH]
        record.hint = zlib.crc32(head)
    if base is None or base.chunk != CHUNK:
        return {}
    # The hint spares changed tensors a hashing pass before the write. Only digests decide.
    hints = {(old.length, old.hint) for old in base.objects}
    likely = [part for part in parts if (part.record.length, part.record.hint) in hints]
    hash_parts(likely)
    stored = {(old.algorithm, *old.digests): old for old in base.objects} if likely else {}
    by_file: dict[str, list[tuple[Object, Object]]] = {}
    for record, _ in likely:
        if old := stored.get((record.algorithm, *record.digests)):
            by_file.setdefault(old.file, []).append((record, old))
    reader, files = Reader(backend, base), {}
    for name, pairs in by_file.items():
        if sum(old.length for _, old in pairs) < max(LEAST_REUSE, base.files[name].length * LEAST_REUSED_SHARE):
            continue
        try:
            reader.check_files([name])
            reader.fill({old.offset: (old, None) for _, old in pairs if read_back}.values())
        except Damaged as damage:
            warn("damaged", f"Checkpoint {base.id} is damaged: {damage.problem}. Writing those tensors anew.")
            continue
        files[name] = base.files[name]
        for record, old in pairs:
            record.file, record.offset = name, old.offset
    return files


def header_for(records: Iterable[Object], metadata: Mapping[str, str]) -> bytes:
    """A safetensors header for objects laid end to end."""
    table: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for record in records:
        start, end = end, end + record.length
        table[record.name] = {"dtype": record.dtype, "shape": record.shape, "data_offsets": (start, end)}
    text = msgspec.json.encode(table)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def widest_first(record: Object) -> int:
    """A sort key that keeps each tensor aligned for readers that map the file."""
    return -DTYPES[record.dtype][1]


def lay_out(parts: list[Part], checkpoint: str, rank: int) -> list[NewFile]:
    """Give a file and an offset to each part that has none."""
    groups: list[list[Part]] = []
    room = 0
    for part in sorted((part for part in parts if not part.record.file), key=lambda it: widest_first(it.record)):
        if part.record.length > room or not groups:
            groups.append([])
            room = FILE_LENGTH
        groups[-1].append(part)
        room -= part.record.length
    files = []
    for number, group in enumerate(groups):
        name = f"{checkpoint}-r{rank}-{number}.safetensors"
        header = header_for([part.record for part in group], {"format": "pt", "samerun.id": checkpoint})
        offset = len(header)
        for record, _ in group:
            record.file, record.offset = name, offset
            offset += record.length
        digest = HASHES[group[0].record.algorithm](header).hexdigest()
        files.append(NewFile(name, File(offset, len(header), digest), header, group))
    return files


def write(backend: Backend, files: list[NewFile]) -> None:
    def pieces(file: NewFile) -> Iterator[bytes | memoryview]:
        yield file.header
        for part in file.parts:
            digests, hasher = part.record.digests, HASHES[part.record.algorithm]
            hashed = bool(digests)
            for chunk in chunks_of(part):
                if not hashed:
                    digests.append(hasher(chunk).hexdigest())
                yield chunk

    lengths = [part.record.length for file in files for part in file.parts]
    run_all(lambda file: backend.write(f"{DATA}/{file.name}", pieces(file)), files, lengths)
    if files:
        backend.sync(DATA)
