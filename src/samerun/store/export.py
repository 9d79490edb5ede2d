"""Writes one entry of a checkpoint as a plain safetensors file that says where it came from."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from samerun.errors import SamerunError
from samerun.store import tensors
from samerun.store.backend import make_folder, write_atomically
from samerun.store.capture import RNG, Part
from samerun.store.codec import members
from samerun.store.manifest import Object, split
from samerun.store.reader import Reader
from samerun.store.writer import chunks_of, header_for, widest_first

PROVENANCE = ("id", "run", "parent", "step", "epoch", "time", "versions", "metrics", "environment")


def export(reader: Reader, entry: str, path: Path) -> None:
    manifest, stored = reader.manifest, reader.manifest.objects_of(0)
    tag, body = split(manifest.state.get(entry, [None])[0])
    saved = members(body["state"] if tag == "$live" else {tag: body} if tag else body) or {}
    sources = {str(key): stored[it["$tensor"]] for key, it in saved.items() if split(it)[0] == "$tensor"}
    if not sources:
        entries = ", ".join(key for key in manifest.state if key != RNG)
        raise SamerunError("no-weights", f"{manifest.id} has no weights called {entry}.", f"It has: {entries}.")
    records = sorted((_whole(name, shards) for name, shards in sources.items()), key=widest_first)
    provenance = {field: getattr(manifest, field) for field in PROVENANCE} | {"capability": "weights_only"}

    def pieces() -> Iterator[bytes | memoryview]:
        yield header_for(records, {"format": "pt", "samerun": msgspec.json.encode(provenance).decode()})
        for record in records:
            tensor = tensors.allocate(record)
            tensors.fill(reader, [(sources[record.name], tensor)])
            yield from chunks_of(Part(record, tensor))

    make_folder(path.absolute().parent)
    write_atomically(path, pieces(), path.with_name(f".{path.name}.{os.getpid()}.partial"))


def _whole(name: str, shards: list[Object]) -> Object:
    length = sum(shard.length for shard in shards)
    return msgspec.structs.replace(shards[0], name=name, shape=shards[0].whole, length=length, shard=None)
