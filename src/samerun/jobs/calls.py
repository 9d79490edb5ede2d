"""What a system call is about to do to the job's files."""

import functools
import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from samerun.jobs.tracer import SystemCall
from samerun.probe.naming import is_bystander

PAGE, BLOCK = 4096, 1 << 20
TEMPORARY = "$TMPDIR"
"""Stands in a name for the job's temporary folder, in which a save may begin."""
_WORKING_FOLDER, _NO_OFFSET = -100, (1 << 64) - 1
_EXCHANGE, _KEEP_SIZE, _FOLLOW = 2, 1, 0x400
_MAY_BE_STATE = (".txt", ".lock")

Kind = Literal["create", "mkdir", "symlink", "link", "rename", "exchange", "remove", "resize", "write", "sync"]


@dataclass(frozen=True)
class Call:
    kind: Kind
    name: str
    """In the job's tree. A `sync` of no name is of everything."""
    other: str = ""
    """The new name, or what a symbolic link holds."""
    offset: int = 0
    size: int = 0
    read: Callable[[], Iterator[bytes]] | None = None
    """A write's bytes, for as long as the caller is stopped."""
    is_synced: bool = False

    @property
    def is_temporary(self) -> bool:
        return self.name.startswith(TEMPORARY)

    @property
    def sort(self) -> tuple[str, bool]:
        """Calls are counted by this, to find the same one in another run."""
        return self.kind, self.is_temporary

    @property
    def torn_size(self) -> int:
        """How much of it a kill may leave written: the kernel looks for one only between pages."""
        middle = max((self.offset + self.size // 2) // PAGE, self.offset // PAGE + 1) * PAGE
        return middle - self.offset if self.kind == "write" and middle < self.offset + self.size else 0


def is_log(name: str) -> bool:
    return "__pycache__" in name or (is_bystander(name) and not name.endswith(_MAY_BE_STATE))


@dataclass(frozen=True)
class Places:
    scratch: Path
    mounts: tuple[Path, ...] = ()
    """Real folders that a mount of the job's own covers."""

    @functools.cached_property
    def roots(self) -> dict[str, str]:
        return {f"{TEMPORARY}/": f"{self.scratch}/tmp/", "": f"{self.scratch}/files/"}

    def path_of(self, name: str) -> str:
        return next(root + name.removeprefix(start) for start, root in self.roots.items() if name.startswith(start))

    def unaliased(self, path: str) -> str:
        is_covered = any(f"{path}/".startswith(f"{real}/") for real in self.mounts)
        return f"{self.scratch}/files/root{path}" if is_covered else path


def decode(places: Places, call: SystemCall) -> Call | None:
    """None if it changes nothing in the job's tree but a log, or is bound to fail."""
    try:
        found = _Caller(places, call.thread).decode(call.name, *call.arguments)
    except (_Elsewhere, FileNotFoundError, ProcessLookupError):
        return None
    return None if found is None or (is_log(found.name) and is_log(found.other or found.name)) else found


class _Elsewhere(Exception):
    pass


class _Caller:
    def __init__(self, places: Places, thread: int) -> None:
        self.places, self.proc = places, f"/proc/{thread}"

    def decode(self, name: str, a: int, b: int, c: int, d: int, e: int, _: int) -> Call | None:
        here = _WORKING_FOLDER
        match name:
            case "write" | "pwrite":
                return self.write(a, d if name == "pwrite" else None, lambda: ("mem", [(b, c)]))
            case "writev" | "pwritev" | "pwritev2":
                offset = None if name == "writev" or d == _NO_OFFSET else d
                return self.write(a, offset, lambda: ("mem", list(struct.iter_unpack("QQ", self.memory(b, 16 * c)))))
            case "sendfile":
                return self.write(a, None, lambda: self.part_of(b, self.number_at(c), d))
            case "copy_file_range":
                return self.write(c, self.number_at(d), lambda: self.part_of(a, self.number_at(b), e))
            case "open" | "creat":
                return self.open(here, a, b if name == "open" else os.O_CREAT | os.O_TRUNC)
            case "openat" | "openat2":
                return self.open(a, b, c if name == "openat" else self.number_at(c) or 0)
            case "truncate":
                return Call("resize", self.named(self.path(here, a, follow=True)), size=b)
            case "ftruncate":
                return Call("resize", self.file(a), size=b)
            case "fallocate":
                grows = not b & _KEEP_SIZE and c + d > os.stat(f"{self.proc}/fd/{a}").st_size
                return Call("resize", self.file(a), size=c + d) if grows else None
            case "fsync" | "fdatasync" | "msync":
                return Call("sync", self.mapped(a) if name == "msync" else self.file(a))
            case "sync" | "syncfs":
                return Call("sync", "")
            case "mkdir" | "mkdirat":
                path = self.path(here, a) if name == "mkdir" else self.path(a, b)
                return None if os.path.lexists(path) else Call("mkdir", self.named(path))
            case "unlink" | "rmdir" | "unlinkat":
                path = self.path(a, b) if name == "unlinkat" else self.path(here, a)
                is_full = os.path.isdir(path) and not os.path.islink(path) and os.listdir(path)
                return Call("remove", self.named(path)) if os.path.lexists(path) and not is_full else None
            case "symlink" | "symlinkat":
                path = self.path(here, b) if name == "symlink" else self.path(b, c)
                return None if os.path.lexists(path) else Call("symlink", self.named(path), self.text(a))
        follow = name == "linkat" and bool(e & _FOLLOW)
        old = self.path(here, a) if name in ("link", "rename") else self.path(a, b, follow)
        new = self.path(here, b) if name in ("link", "rename") else self.path(c, d)
        if name == "renameat2" and e & _EXCHANGE:
            return Call("exchange", self.named(old), self.named(new))
        is_in_the_way = os.path.isdir(new) and not os.path.islink(new) and os.listdir(new)
        if not os.path.lexists(old) or is_in_the_way or (name.startswith("link") and os.path.lexists(new)):
            return None
        return Call("link" if name.startswith("link") else "rename", self.named(old), self.named(new))

    def open(self, folder: int, address: int, flags: int) -> Call | None:
        path = self.path(folder, address, follow=True)
        name = self.named(path)
        if not os.path.exists(path):
            return Call("create", name) if flags & os.O_CREAT and os.path.isdir(os.path.dirname(path)) else None
        return Call("resize", name) if flags & os.O_TRUNC and not flags & os.O_EXCL and os.path.getsize(path) else None

    def write(
        self, descriptor: int, offset: int | None, source: Callable[[], tuple[str, list[tuple[int, ...]]]]
    ) -> Call | None:
        name, (position, flags) = self.file(descriptor), self.status(descriptor)
        if flags & os.O_APPEND:
            offset = os.stat(f"{self.proc}/fd/{descriptor}").st_size
        origin, ranges = source()

        def read() -> Iterator[bytes]:
            with open(f"{self.proc}/{origin}", "rb", buffering=0) as file:
                for start, size in ranges:
                    for at in range(start, start + size, BLOCK):
                        yield os.pread(file.fileno(), min(BLOCK, start + size - at), at)

        size, is_synced = sum(size for _, size in ranges), bool(flags & os.O_DSYNC)
        return Call("write", name, "", position if offset is None else offset, size, read, is_synced) if size else None

    def part_of(self, descriptor: int, offset: int | None, most: int) -> tuple[str, list[tuple[int, ...]]]:
        start = self.status(descriptor)[0] if offset is None else offset
        size = os.stat(f"{self.proc}/fd/{descriptor}").st_size
        return f"fd/{descriptor}", [(start, max(0, min(most, size - start)))]

    def status(self, descriptor: int) -> tuple[int, int]:
        with open(f"{self.proc}/fdinfo/{descriptor}", "rb") as file:
            _, position, _, flags, *_ = file.read().split()
        return int(position), int(flags, 8)

    def memory(self, address: int, size: int) -> bytes:
        with open(f"{self.proc}/mem", "rb", buffering=0) as file:
            try:
                return os.pread(file.fileno(), size, address)
            except OSError:  # The job's own bad pointer.
                raise _Elsewhere from None

    def number_at(self, address: int) -> int | None:
        return int.from_bytes(self.memory(address, 8), "little") if address else None

    def text(self, address: int) -> str:
        return os.fsdecode(self.memory(address, PAGE).partition(b"\0")[0])

    def path(self, folder: int, address: int, follow: bool = False) -> str:
        is_relative_to_cwd = folder & 0xFFFFFFFF == _WORKING_FOLDER & 0xFFFFFFFF
        path = re.sub("^/(proc/self|dev(?=/fd/|/std))", self.proc, self.text(address)).rstrip("/")
        if not path.startswith("/"):
            path = os.path.join(os.readlink(f"{self.proc}/{'cwd' if is_relative_to_cwd else f'fd/{folder}'}"), path)
        above, name = os.path.split(self.places.unaliased(path))
        return os.path.realpath(os.path.join(above, name)) if follow else os.path.join(os.path.realpath(above), name)

    def file(self, descriptor: int) -> str:
        return self.named(self.places.unaliased(os.readlink(f"{self.proc}/fd/{descriptor}")))

    def mapped(self, address: int) -> str:
        with open(f"{self.proc}/maps", errors="surrogateescape") as maps:
            for span, *_, path in (line.rstrip("\n").split(maxsplit=5) for line in maps):
                start, end = (int(edge, 16) for edge in span.split("-"))
                if start <= address < end:
                    return self.named(self.places.unaliased(path))
        raise _Elsewhere

    def named(self, path: str) -> str:
        for prefix, root in self.places.roots.items():
            if path.startswith(root) and not path.endswith(" (deleted)"):
                return prefix + path.removeprefix(root)
        raise _Elsewhere
