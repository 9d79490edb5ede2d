"""What the parsers of one file share: room for unpacked bytes, and the checksums that they pass by."""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from samerun.formats.damage import past_limit
from samerun.formats.span import Span

MAX_WRAPPERS = 4
UNPACKED_ALLOWANCE = 1 << 30
UNPACKED_RATIO = 100


class Checksum(NamedTuple):
    member: str
    span: Span
    crc: int


class Spool:
    """A nameless temporary file, which lives as long as a tensor points into it."""

    def __init__(self, name: str) -> None:
        import tempfile

        self.name, self.size = name, 0
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, offset)


class Reading:
    def __init__(self, file: Span) -> None:
        self.name = file.name
        self.room = UNPACKED_ALLOWANCE + UNPACKED_RATIO * file.size
        self.wrappers = 0
        self.format = ""
        self.checksums: list[Checksum] = []
        self.metadata: dict[str, str] = {}

    @cached_property
    def spool(self) -> Spool:
        return Spool(self.name)

    def unpack(self, blocks: Iterable[bytes]) -> Span:
        """Put decoded bytes on disk, where they can be read at random and take no memory."""
        spool, start = self.spool, self.spool.size
        for block in blocks:
            spool.size += spool.file.write(block)
            self.need_room(spool.size)
        spool.file.flush()
        return Span(spool, start, spool.size - start)

    def need_room(self, size: int) -> None:
        if size > self.room:
            raise past_limit(self.name, f"unpacks to more than 1 GiB plus {UNPACKED_RATIO} times its size")

    @contextmanager
    def unwrapping(self) -> Iterator[None]:
        if self.wrappers == MAX_WRAPPERS:
            raise past_limit(self.name, f"has files within files more than {MAX_WRAPPERS} deep")
        self.wrappers += 1
        try:
            yield
        finally:
            self.wrappers -= 1
