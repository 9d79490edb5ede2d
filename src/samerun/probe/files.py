"""Sees the files that Python code reads and writes, and keeps its writes off the user's own."""

import contextlib
import errno
import functools
import os
import shutil
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal

from samerun.probe import imports

Action = Literal["read", "write", "append", "remove", "mkdir", "blocked"]

listeners: list[Callable[[Action, str], None]] = []

# For each audit event: the positions of the paths that it changes, each with that of its dir_fd.
_CHANGED_NAMES = {
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}
_CHANGED_FILES = {"os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"}
_WATCHED = {"open", "shutil.rmtree", "sqlite3.connect", *_CHANGED_NAMES, *_CHANGED_FILES}

_writable: tuple[str, ...] = ()
_origin = ""
_aliases: dict[str, str] = {}
_busy = threading.local()


def install() -> None:
    sys.addaudithook(_audit)
    # These write or read from native code, and so raise no audit event.
    imports.after("torch.serialization", _announce_write("_open_zipfile_writer", 0))
    for module in ("safetensors.torch", "safetensors.numpy"):
        imports.after(module, _announce_write("serialize_file", 1))
    imports.after("safetensors", _announce_safe_open)


def fence(writable: list[str], origin: str, aliases: dict[str, str]) -> None:
    global _writable, _origin
    _aliases.update(aliases)
    _writable, _origin = tuple(os.path.join(folder, "") for folder in writable), os.path.join(origin, "")


def _announce_write(name: str, position: int) -> Callable[[Any], None]:
    def patch(module: Any) -> None:
        original = getattr(module, name)

        @functools.wraps(original, updated=())
        def announced(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position:
                _audit("open", (args[position], None, os.O_WRONLY | os.O_TRUNC))
            return original(*args, **kwargs)

        setattr(module, name, announced)

    return patch


def _announce_safe_open(module: Any) -> None:
    original = module.safe_open

    class SafeOpen:
        """A class like the original, since libraries use its name in annotations."""

        def __new__(cls, filename: Any, *args: Any, **kwargs: Any) -> Any:
            _audit("open", (filename, None, os.O_RDONLY))
            return original(filename, *args, **kwargs)

    module.safe_open = SafeOpen


def _audit(event: str, args: tuple[Any, ...], watched: set[str] = _WATCHED) -> None:
    # An argument, since the last events come after Python has cleared this module.
    if event not in watched or not listeners or getattr(_busy, "now", False):
        return
    _busy.now = True
    try:
        _observe(event, args)
    finally:
        _busy.now = False


def _observe(event: str, args: tuple[Any, ...]) -> None:
    if event in _CHANGED_NAMES:
        for position, folder in _CHANGED_NAMES[event]:
            path = _absolute(args[position], args[folder])
            if path and event == "os.mkdir" and os.path.lexists(path):
                tell("mkdir", path)
            elif path:
                _guard(path, follow=False, is_folder=event == "os.mkdir")
                if event == "os.rename" and position == 1:
                    tell("write", path)
                elif event == "os.remove":
                    tell("remove", path)
    elif (path := _absolute(args[0])) is None:
        return
    elif event == "shutil.rmtree":
        if _writable and path.startswith(_writable[0]):
            _own_tree(path)
    elif event != "open":
        if event != "sqlite3.connect" or not os.path.basename(path).startswith((":memory:", "file:")):
            _guard(path, follow=True)
    elif args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
        _guard(path, follow=True, keep=not args[2] & os.O_TRUNC)
        tell("append" if args[2] & os.O_APPEND else "write", path)
    elif not path.endswith(".py"):
        tell("read", path)


def _absolute(path: object, folder: int | None = None) -> str | None:
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(path)
    if not name or "__pycache__" in name:
        return None
    if folder is not None and folder >= 0:
        name = os.path.join(os.path.realpath(f"/dev/fd/{folder}"), name)
    return os.path.abspath(name)


def tell(action: Action, path: str) -> None:
    for real, ours in _aliases.items():
        if (path + os.sep).startswith(real + os.sep):
            path = ours + path.removeprefix(real)
    if _writable and action != "blocked" and path.startswith(_writable[0]):
        # Through a link of the job's own, such as `latest`, it is the file behind it that is used.
        path = real if (real := os.path.realpath(path)).startswith(_writable[0]) else path
    for listener in listeners:
        listener(action, path)


def _guard(path: str, follow: bool, keep: bool = True, is_folder: bool = False) -> None:
    if not _writable or _may_write(path, follow):
        return
    if path.startswith(_writable[0]):
        _own(path if follow else os.path.dirname(path), keep)
        if _may_write(path, follow):
            return
    tell("blocked", path + os.sep * is_folder)
    raise PermissionError(errno.EACCES, "samerun keeps the job from writing outside its workspace", path)


def _may_write(path: str, follow: bool) -> bool:
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/self/")):
        return True
    folder, name = os.path.split(path)
    real = (os.path.realpath(path) if follow else os.path.join(os.path.realpath(folder), name)) + os.sep
    # The innermost folder decides: a project may lie in a cache, and a cache in a project.
    allowed = max((len(folder) for folder in _writable if real.startswith(folder)), default=0)
    return allowed >= (len(_origin) if real.startswith(_origin) else 1)


def _own(path: str, keep: bool = True) -> None:
    """Replace each link on the way to `path` that leads to the user's files with a private copy."""
    here = _writable[0]
    for name in path.removeprefix(here).split(os.sep):
        here = os.path.join(here, name)
        if not os.path.islink(here) or _may_write(here, follow=True):
            continue
        real, copy = os.path.realpath(here), f"{here}.samerun-{os.getpid()}"
        if os.path.isdir(real):
            os.mkdir(copy)
            for child in os.listdir(real):
                os.symlink(os.path.join(real, child), os.path.join(copy, child))
        elif keep and os.path.exists(real):
            shutil.copy2(real, copy)
        with contextlib.suppress(OSError):  # Another rank may get there first.
            os.unlink(here)
            os.rename(copy, here)
        shutil.rmtree(copy, ignore_errors=True)


def _own_tree(path: str) -> None:
    """rmtree refuses a link, and must find real folders all the way down."""
    if os.path.isdir(path):
        _own(path)
        if not os.path.islink(path):
            for child in os.listdir(path):
                _own_tree(os.path.join(path, child))
