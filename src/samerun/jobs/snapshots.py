"""Snapshots of the folder that a job writes in. A file is copied once for each version of it."""

import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from samerun.errors import SamerunError

SPARE_BYTES = 256 << 20
LEAST_SHARED_BYTES = BLOCK = 1 << 20
MOST_COMPARED = 4

Signature = tuple[int, ...]
Scan = dict[str, Signature]
_FOLDER: Signature = ()


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    source: str
    """Where a file's bytes are kept, or what a link points to."""
    size: int
    mode: int
    modified: int


Snapshot = dict[str, Entry]
"""By path within the tree."""


class Tree:
    def __init__(self, root: Path, store: Path) -> None:
        self.root, self._store = root, store
        self._numbers = itertools.count()
        self._scan: Scan = {}
        self._entries: Snapshot = {}
        """With `_scan`, the files as of the last snapshot or restore."""
        self._own_links: Scan = {}
        self._by_glimpse: dict[int, list[str]] = {}
        self.stored_bytes = 0
        self.base = self.snapshot()
        self._own_links = {name: self._scan[name] for name, entry in self.base.items() if entry.kind == "link"}

    def scan(self) -> Scan:
        found: Scan = {}
        folders = [""]
        for folder in folders:
            try:
                descriptor = os.open(f"{self.root}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
            except (FileNotFoundError, NotADirectoryError):
                continue
            try:  # By descriptor, so that the kernel does not walk the whole path for each file.
                for item in os.scandir(descriptor):
                    name = folder + item.name
                    if item.is_dir(follow_symlinks=False):
                        if item.name != "__pycache__":
                            found[name] = _FOLDER
                            folders.append(name + "/")
                    elif item.is_symlink() and (own := self._own_links.get(name)) and own[0] == item.inode():
                        found[name] = own
                    elif item.is_file(follow_symlinks=False) or item.is_symlink():
                        try:  # noqa: SIM105
                            found[name] = _signature(item.stat(follow_symlinks=False))
                        except FileNotFoundError:
                            pass
            finally:
                os.close(descriptor)
        return found

    def changes(self, scan: Scan) -> list[str]:
        """The files and links that are new or altered since the last snapshot or restore."""
        return sorted(name for name, sign in scan.items() - self._scan.items() if sign)

    def snapshot(self, scan: Scan | None = None) -> Snapshot:
        scan = scan or self.scan()
        new, gone = [name for name, _ in scan.items() - self._scan.items()], self._scan.keys() - scan.keys()
        self._need(sum(scan[name][1] for name in new if scan[name]))
        entries = self._entries.copy()
        for name in gone:
            del entries[name]
        folders = {name.rpartition("/")[0] for name in (*new, *gone)} & scan.keys()  # For their times.
        for name in sorted(folders.union(new)):
            try:
                entries[name] = self._keep(self.root / name)
            except FileNotFoundError:
                del scan[name]
                entries.pop(name, None)
        for name in gone.union(new):  # Another link may come to have the same inode.
            self._own_links.pop(name, None)
        self._scan, self._entries = scan, entries
        return entries

    def _keep(self, path: Path) -> Entry:
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", "", 0, status.st_mode, status.st_mtime_ns)
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", os.readlink(path), 0, 0, 0)
        return Entry("file", self._stored(path, status.st_size), status.st_size, status.st_mode, status.st_mtime_ns)

    def _stored(self, path: Path, size: int) -> str:
        """A resume mostly writes what its control did, and a large file is then kept once."""
        alike = self._by_glimpse.setdefault(_glimpse(path, size), []) if size >= LEAST_SHARED_BYTES else []
        alike[:] = filter(os.path.exists, alike[:MOST_COMPARED])
        for earlier in alike:
            if same_bytes(earlier, path):
                return earlier
        alike.append(str(shutil.copyfile(path, self.new_file())))
        self.stored_bytes += size
        return alike[-1]

    def new_file(self) -> Path:
        """A path in the store, for a file that a snapshot may hold."""
        return self._store / str(next(self._numbers))

    def copy_of(self, entry: Entry) -> Path:
        self._need(entry.size)
        return shutil.copyfile(entry.source, self.new_file())

    @contextlib.contextmanager
    def temporarily(self) -> Iterator[None]:
        """What is stored meanwhile is deleted at the end."""
        first, stored = next(self._numbers), self.stored_bytes
        try:
            yield
        finally:
            for number in range(first, next(self._numbers)):
                (self._store / str(number)).unlink(missing_ok=True)
            self.stored_bytes = stored

    def restore(self, snapshot: Snapshot) -> None:
        scan = self.scan()
        intact = {
            name
            for name, sign in scan.items()
            if name in snapshot
            and (
                (self._scan.get(name), self._entries.get(name)) == (sign, snapshot[name])
                if sign
                else snapshot[name].kind == "folder"
            )
        }
        for name in sorted(scan.keys() - intact, reverse=True):
            (os.unlink if scan[name] else shutil.rmtree)(self.root / name)
            self._own_links.pop(name, None)
        missing = sorted(snapshot.keys() - intact)
        self._need(sum(snapshot[name].size for name in missing))
        for name in missing:
            entry, path = snapshot[name], self.root / name
            if entry.kind == "folder":
                path.mkdir()
            elif entry.kind == "link":
                path.symlink_to(entry.source)
            else:
                shutil.copyfile(entry.source, path)
                path.chmod(stat.S_IMODE(entry.mode))
        # Jobs pick the newest checkpoint by its times. An old access time shows later whether it was read.
        touched = (name for name in {*missing, *self.written(snapshot)} if snapshot[name].kind != "link")
        for name in sorted(touched, key=lambda name: snapshot[name].modified):
            os.utime(self.root / name, ns=(0, snapshot[name].modified))
        self._scan = self.scan()
        self._entries = {name: snapshot[name] for name in self._scan}

    def written(self, snapshot: Snapshot) -> list[str]:
        """What in a snapshot is the job's doing."""
        return [name for name, entry in snapshot.items() if self.base.get(name) != entry]

    def was_read(self, name: str) -> bool:
        """Since the last restore, by any reader, unless the file system keeps no access times."""
        try:
            status = (self.root / name).lstat()
        except FileNotFoundError:
            return False
        return self._scan.get(name) == _signature(status) and status.st_atime_ns > 0

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._store).free - SPARE_BYTES

    def _need(self, size: int) -> None:
        if size and size > self.free_bytes():
            raise SamerunError(
                "disk-full",
                f"A copy of the job's files needs {size / 2**20:,.0f} MiB, and {self._store.parent.parent} has "
                f"{max(0, self.free_bytes()) / 2**20:,.0f} MiB to spare.",
                "Point TMPDIR at a larger disk.",
            )


def _glimpse(path: Path, size: int) -> int:
    with open(path, "rb", buffering=0) as file:
        return hash((size, *(os.pread(file.fileno(), 256, (size - 256) * part // 16) for part in range(17))))


def same_bytes(a: str | Path, b: str | Path) -> bool:
    """Not filecmp's, which goes by 8 KiB, and remembers a path whatever it later holds."""
    with open(a, "rb", buffering=0) as one, open(b, "rb", buffering=0) as other:
        while (block := one.read(BLOCK)) == other.read(BLOCK):
            if not block:
                return True
    return False


def _signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
