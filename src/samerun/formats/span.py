"""Ranges of bytes that are read only when asked for."""

import functools
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from samerun.errors import SamerunError
from samerun.formats.damage import cut_off

# Small enough that a block is still in the processor's cache when it is compared or hashed.
BLOCK = 256 << 10
PAGE = 32 << 10


class Source(Protocol):
    name: str

    def read(self, offset: int, size: int) -> bytes: ...


class File:
    """Opened anew for each read, since a checkpoint may have more files than a process may hold open."""

    def __init__(self, path: Path) -> None:
        self.name, self.path, self.seen = path.name, os.fspath(path), path.stat()
        if not stat.S_ISREG(self.seen.st_mode):
            raise SamerunError("unknown-format", f"{path} is not a regular file.")

    def read(self, offset: int, size: int) -> bytes:
        number, start = divmod(offset, PAGE)
        if start + size <= PAGE and size <= PAGE // 8:
            return _page(self, number)[start : start + size]
        return self.read_afresh(offset, size)

    def read_afresh(self, offset: int, size: int) -> bytes:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            data, now = os.pread(descriptor, size, offset), os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if len(data) < size or now.st_mtime_ns != self.seen.st_mtime_ns:
            advice = "Wait for the save to finish, or read a copy."
            raise SamerunError("file-changed", f"{self.path} changed while it was being read.", advice)
        return data


@functools.lru_cache(maxsize=16)
def _page(file: File, number: int) -> bytes:
    """Small reads mostly follow each other, as those of many small tensors and their headers do."""
    return file.read_afresh(number * PAGE, min(PAGE, file.seen.st_size - number * PAGE))


class Memory:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


class Span:
    __slots__ = ("offset", "size", "source")

    def __init__(self, source: Source, offset: int, size: int) -> None:
        self.source, self.offset, self.size = source, offset, size

    @classmethod
    def of_file(cls, path: Path) -> "Span":
        file = File(path)
        return cls(file, 0, file.seen.st_size)

    @classmethod
    def of_bytes(cls, data: bytes, name: str = "") -> "Span":
        return cls(Memory(name, data), 0, len(data))

    @property
    def name(self) -> str:
        return self.source.name

    def part(self, start: int, size: int) -> "Span":
        if not 0 <= start <= start + size <= self.size:
            raise cut_off(self.name, f"it declares {start + size:,} bytes where there are {self.size:,}")
        return Span(self.source, self.offset + start, size)

    def after(self, start: int) -> "Span":
        return self.part(start, max(self.size - start, 0))

    def read(self, start: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at the end of the span."""
        return self.source.read(self.offset + start, max(min(size, self.size - start), 0))

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def blocks(self) -> Iterator[bytes]:
        return (self.read(start, BLOCK) for start in range(0, self.size, BLOCK))


class Stream(io.BufferedIOBase):
    """A span as a file object, for the standard library's readers."""

    def __init__(self, span: Span) -> None:
        self.span, self.position = span, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = min(max((0, self.position, self.span.size)[whence] + offset, 0), self.span.size)
        return self.position

    def read(self, size: int | None = -1) -> bytes:
        data = self.span.read(self.position, self.span.size if size is None or size < 0 else size)
        self.position += len(data)
        return data
