"""A stand-in for the working folder and the folders above it: small files copied, the rest linked.

The probe replaces a link with a copy before the job writes through it.
"""

import itertools
import os
import shutil
from collections import deque
from collections.abc import Callable
from pathlib import Path

MAX_ENTRIES = 600
MAX_SIBLINGS = 1000
MAX_FILE_BYTES = 4 << 20
MAX_BYTES = 64 << 20
REPORT_FOLDER = ".samerun"

_LINKED_WHOLE = {".git", ".hg", "node_modules", "__pycache__"}


def stand_in(root: Path, real: Path) -> Path:
    return root / real.relative_to(real.anchor)


def build(root: Path, origin: Path, hidden: set[Path]) -> None:
    """Mirror `origin` under `root`, at its full path, without what is `hidden`."""
    stand_in(root, origin).mkdir(parents=True)
    _copy_small_files(root, origin, hidden)
    for above in origin.parents:
        _link_children(root, above, hidden, MAX_SIBLINGS)
    for path in hidden:
        open_up(root, path.parent, hidden)


def open_up(root: Path, real: Path, hidden: set[Path]) -> None:
    """Make `real` and each folder above it a folder of ours, rather than a link."""
    for folder in (*reversed(real.parents), real):
        ours = stand_in(root, folder)
        if ours.is_symlink():
            ours.unlink()
        if not ours.exists() and folder.is_dir() and not hidden & {folder, *folder.parents}:
            ours.mkdir()
            _link_children(root, folder, hidden, None)


def _link_children(root: Path, folder: Path, hidden: set[Path], limit: int | None) -> None:
    for entry in _listing(folder, limit):
        link = stand_in(root, folder) / entry.name
        if Path(entry.path) not in hidden and not os.path.lexists(link) and not root.is_relative_to(entry.path):
            os.symlink(entry.path, link)


def _listing(folder: Path, limit: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, limit))
    except PermissionError:
        return []


def _copy_small_files(root: Path, origin: Path, hidden: set[Path]) -> None:
    entries_left, bytes_left = MAX_ENTRIES, MAX_BYTES
    queue = deque([(origin, _listing(origin, None))])
    while queue:
        folder, listing = queue.popleft()
        for entry in sorted(listing, key=lambda entry: not entry.name.endswith((".py", ".sh"))):
            real, ours = Path(entry.path), stand_in(root, folder) / entry.name
            if real in hidden or entry.name == REPORT_FOLDER or real == root.parent.parent:
                continue
            make: Callable[[Path, Path], object] = os.symlink
            if entry.is_symlink():
                if (target := real.resolve()).is_relative_to(origin):
                    real = stand_in(root, target)
            elif entry.is_dir():
                if _is_source_of_work(real) and len(inside := _listing(real, entries_left + 1)) <= entries_left:
                    entries_left -= len(inside)
                    queue.append((real, inside))
                    ours.mkdir()
                    continue
            elif entry.is_file() and (size := entry.stat().st_size) <= min(MAX_FILE_BYTES, bytes_left):
                make = shutil.copy2 if os.access(real, os.R_OK) else make
                bytes_left -= max(size, MAX_BYTES // MAX_ENTRIES // 4)
            make(real, ours)


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))


def _is_source_of_work(folder: Path) -> bool:
    return folder.name not in _LINKED_WHOLE and not is_environment(folder) and os.access(folder, os.R_OK | os.X_OK)
