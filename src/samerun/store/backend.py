"""Where a store's files live: a local folder, or anything that fsspec reaches."""

import contextlib
import errno
import io
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

CHECKPOINTS, DATA, MARKS = "checkpoints", "data", "marks"
Pieces = Iterable[bytes | memoryview]
BUFFER = 1 << 18
STAGE, UPLOADED_PART = 2 << 20, 16 << 20


class Backend(Protocol):
    location: str
    root: Any
    exclusive: bool  # whether `lock` really keeps other writers out

    def names(self, folder: str) -> list[str]: ...
    def size(self, path: str) -> int: ...
    def read(self, path: str) -> bytes: ...
    def read_into(self, path: str, offset: int, views: Sequence[memoryview], once: bool = False) -> None: ...
    def write(self, path: str, pieces: Pieces) -> None: ...
    def publish(self, path: str, pieces: Pieces) -> None: ...
    def delete(self, path: str) -> None: ...
    def sync(self, folder: str) -> None: ...
    def lock(self) -> contextlib.AbstractContextManager[None]: ...


def open_backend(location: str | os.PathLike[str], options: Mapping[str, Any] | None) -> Backend:
    text = os.fspath(location).removeprefix("file://")
    return Remote(text, options or {}) if "://" in text else Local(Path(text))


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a folder to sync it
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def write_synced(path: Path, pieces: Pieces) -> None:
    """Whole stages go past the page cache, which would take more of the processor than hashing them does."""
    stage, filled = _new_stage(), 0
    with open(path, "wb", buffering=0) as file:
        for piece in (memoryview(piece) for piece in pieces):
            while len(piece) >= (room := STAGE - filled):
                stage[filled:], piece, filled = piece[:room], piece[room:], 0
                _write(file, stage, directly=True)
            stage[filled : (filled := filled + len(piece))] = piece
        _write(file, stage[:filled], directly=False)
        os.fsync(file.fileno())


def _new_stage() -> memoryview:
    """Aligned, as a direct write needs, and in one huge page where there are any."""
    memory = mmap.mmap(-1, STAGE, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _write(file: io.FileIO, data: memoryview, directly: bool) -> None:
    try:
        if sys.platform == "linux":
            import fcntl

            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT * directly)
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        if error.errno != errno.EINVAL or not directly:
            raise
        _write(file, data, directly=False)  # Not every file system takes direct writes.


def write_atomically(path: Path, pieces: Pieces, partial: Path) -> None:
    try:
        write_synced(partial, pieces)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


class Local:
    exclusive = sys.platform != "win32"

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.location = str(root)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.root / folder)
        except FileNotFoundError:
            return []

    def size(self, path: str) -> int:
        return (self.root / path).stat().st_size

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def read_into(self, path: str, offset: int, views: Sequence[memoryview], once: bool = False) -> None:
        with open(self.root / path, "rb", buffering=0) as raw, io.BufferedReader(raw, BUFFER) as file:
            file.seek(offset)
            for view in views:
                if file.readinto(view) != len(view):
                    raise EOFError
            if sys.platform == "linux" and once:
                # Growing the page cache by a whole checkpoint can cost more than reading it.
                os.posix_fadvise(file.fileno(), offset, file.tell() - offset, os.POSIX_FADV_DONTNEED)

    def write(self, path: str, pieces: Pieces) -> None:
        write_synced(self.root / path, pieces)

    def publish(self, path: str, pieces: Pieces) -> None:
        target = self.root / path
        make_folder(target.parent)
        write_atomically(target, pieces, self.root / DATA / f"{target.name}.{os.getpid()}.partial")

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def sync(self, folder: str) -> None:
        sync_folder(self.root / folder)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        make_folder(self.root / DATA)
        if sys.platform == "win32":
            yield
            return
        import fcntl

        with open(self.root / "lock", "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # Closing is not enough: a data worker forked meanwhile shares the descriptor.
                fcntl.flock(file, fcntl.LOCK_UN)


class Remote:
    """An object store: each put is atomic and durable, and nothing can be locked."""

    exclusive = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        import fsspec

        self.location = url
        self.files, root = fsspec.url_to_fs(url, **{**options, "use_listings_cache": False})
        self.root = root.rstrip("/")

    def names(self, folder: str) -> list[str]:
        try:
            return [path.rpartition("/")[2] for path in self.files.ls(f"{self.root}/{folder}", detail=False)]
        except FileNotFoundError:
            return []

    def size(self, path: str) -> int:
        return int(self.files.size(f"{self.root}/{path}"))

    def read(self, path: str) -> bytes:
        return bytes(self.files.cat_file(f"{self.root}/{path}"))

    def read_into(self, path: str, offset: int, views: Sequence[memoryview], once: bool = False) -> None:
        length = sum(map(len, views))
        data = memoryview(self.files.cat_file(f"{self.root}/{path}", start=offset, end=offset + length))
        if len(data) != length:
            raise EOFError
        for view in views:
            view[:], data = data[: len(view)], data[len(view) :]

    def write(self, path: str, pieces: Pieces) -> None:
        with self.files.open(f"{self.root}/{path}", "wb", block_size=UPLOADED_PART) as file:
            try:
                for piece in pieces:
                    file.write(piece)
            except BaseException:
                file.discard()  # closing would commit the part written
                file.closed = True
                raise

    publish = write

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.files.rm_file(f"{self.root}/{path}")

    def sync(self, folder: str) -> None:
        """An object is durable once its put returns."""

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
