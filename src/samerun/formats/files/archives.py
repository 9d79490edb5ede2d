"""Zip archives: torch.save's own format, and any other that holds checkpoints."""

import struct
import zipfile
from collections.abc import Iterator
from typing import Any

from samerun.errors import SamerunError
from samerun.formats.damage import Malformed, cut_off
from samerun.formats.files.reading import Checksum, Reading
from samerun.formats.files.rebuild import load_pickle
from samerun.formats.span import BLOCK, Span, Stream

LOCAL_HEADER = struct.Struct("<4s22xHH")
SIGNATURE = b"PK\x03\x04"
ENCRYPTED = 1


def read_members(span: Span, reading: Reading) -> dict[str, Span]:
    # A small archive is parsed in memory: DCP writes one for each piece of each tensor.
    headers = Span.of_bytes(span.whole(), span.name) if span.size <= BLOCK else span
    try:
        archive = zipfile.ZipFile(Stream(headers))
    except zipfile.BadZipFile:
        if zipfile.is_zipfile(Stream(headers)):
            raise
        raise cut_off(span.name, "the index at the end of its zip archive is missing") from None
    entries = archive.infolist()
    reading.need_room(sum(entry.file_size for entry in entries))
    # torch can be told to write no checksums, and then writes zeros.
    has_checksums = any(entry.CRC for entry in entries)
    members = {}
    for entry in entries:
        if entry.flag_bits & ENCRYPTED:
            raise SamerunError("unknown-format", f"{span.name} is an encrypted zip archive.")
        if entry.compress_type != zipfile.ZIP_STORED:
            members[entry.filename] = reading.unpack(unpacked_blocks(archive.open(entry)))
            continue
        header = headers.part(entry.header_offset, LOCAL_HEADER.size).whole()
        signature, name_size, extra_size = LOCAL_HEADER.unpack(header)
        if signature != SIGNATURE:
            raise Malformed(f"the header of {entry.filename} is not where the index says")
        start = entry.header_offset + LOCAL_HEADER.size + name_size + extra_size
        members[entry.filename] = span.part(start, entry.file_size)
        if has_checksums:
            reading.checksums.append(Checksum(entry.filename, members[entry.filename], entry.CRC))
    return members


def unpacked_blocks(stream: Any) -> Iterator[bytes]:
    try:
        while block := stream.read(BLOCK):
            yield block
    except OSError as error:
        # gzip and bz2 report bad data as an OSError with no number.
        if error.errno is not None:
            raise
        raise Malformed("its compressed data are corrupt") from error


def torch_folder(members: dict[str, Span]) -> str | None:
    """The folder in which torch.save put its records, if it wrote this archive."""
    folder = next(iter(members), "").partition("/")[0]
    return folder if f"{folder}/data.pkl" in members else None


def read_torch(members: dict[str, Span], folder: str, reading: Reading) -> Any:
    def locate(key: str, size: int) -> Span:
        record = members.get(f"{folder}/data/{key}")
        if record is None or record.size < size:
            raise Malformed(f"storage {key} should have {size:,} bytes but has {record.size if record else 0:,}")
        return record

    if (order := members.get(f"{folder}/byteorder")) and order.read(0, 8) == b"big":
        raise SamerunError("unsupported", f"{reading.name} was saved on a big-endian machine.")
    return load_pickle(members[f"{folder}/data.pkl"], reading, locate)[0]
