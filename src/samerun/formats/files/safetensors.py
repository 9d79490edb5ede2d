"""The safetensors format: a length, a JSON header, and the tensors end to end."""

import msgspec

from samerun.formats.damage import Damaged, Malformed
from samerun.formats.dtypes import SAFETENSORS
from samerun.formats.files.reading import Reading
from samerun.formats.span import Span
from samerun.formats.tensors import Stored

MAX_HEADER = 100_000_000  # the library's own limit


class Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def read_safetensors(span: Span, reading: Reading) -> dict[str, Stored]:
    length = int.from_bytes(span.read(0, 8), "little")
    if length > MAX_HEADER:
        raise Malformed(f"it declares a header of {length:,} bytes")
    header = msgspec.json.decode(span.part(8, length).whole(), type=dict[str, msgspec.Raw])
    if "__metadata__" in header:
        reading.metadata |= msgspec.json.decode(header.pop("__metadata__"), type=dict[str, str] | None) or {}
    decode = msgspec.json.Decoder(Entry).decode
    entries = {name: decode(raw) for name, raw in header.items()}
    data, covered, tensors = span.after(8 + length), 0, {}
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, stop = entry.data_offsets
        if start != covered:
            slug, verb = ("overlapping", "overlaps") if start < covered else ("uncovered", "leaves a gap after")
            raise Damaged(f"{slug}-shards", f"In {span.name}, {name} {verb} the tensor before it.")
        if entry.dtype not in SAFETENSORS:
            raise Malformed(f"{name} has the unknown dtype {entry.dtype}")
        if entry.dtype == "F4":
            entry.shape = (*entry.shape[:-1], entry.shape[-1] // 2)  # torch counts pairs
        tensor = tensors[name] = Stored(SAFETENSORS[entry.dtype], entry.shape, data.part(start, stop - start))
        if tensor.nbytes != stop - start:
            raise Malformed(f"the shape of {name} does not match its size")
        covered = stop
    if covered != data.size:
        raise Malformed(f"{data.size - covered:,} bytes follow its last tensor")
    return tensors
