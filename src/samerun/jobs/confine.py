"""What Linux can enforce on a job: Landlock fences its writes, and a private mount hides an output folder."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _SUBREAPER, _NO_NEW_PRIVILEGES = 1, 1, 36, 38
# Write a file, remove or make anything, move between folders; and from version 3, truncate.
_WRITES, _TRUNCATE = 0b11_1111_1111_0010, 1 << 14
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE_SLAVE = 0x1000, 0x4000 | 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """0 where there is none to use. Version 1 forbids every move between folders, which jobs need."""
    version = _libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    return version if version >= 2 else 0


def adopt_orphans(wanted: bool) -> None:
    """Have a killed job's processes come to us to be reaped. A container's init may leave them as zombies."""
    if sys.platform == "linux":
        _libc.prctl(_SUBREAPER, *map(ctypes.c_ulong, (wanted, 0, 0, 0)))


def confinement(writable: list[str], mounts: dict[Path, Path], trace: Callable[[], None] | None) -> Callable[[], None]:
    """To be called between fork and exec. `mounts` maps a real folder to what the job sees there."""
    version = landlock_version()

    def confine() -> None:
        if mounts:
            _mount_privately(mounts)
        if version:
            _fence(writable, _WRITES | (_TRUNCATE if version >= 3 else 0))
        if trace:
            trace()

    return confine


def _mount_privately(mounts: dict[Path, Path]) -> None:
    if _libc.unshare(_NEW_MOUNTS) < 0:
        user, group = os.getuid(), os.getgid()
        _checked(_libc.unshare(_NEW_MOUNTS | _NEW_USER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _checked(_libc.mount(b"none", b"/", None, ctypes.c_ulong(_RECURSIVE_SLAVE), None))
    for real, ours in mounts.items():
        _checked(_libc.mount(bytes(ours), bytes(real), None, ctypes.c_ulong(_BIND), None))


def _fence(writable: list[str], rights: int) -> None:
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("=Q", rights), ctypes.c_size_t(8), 0))
    for folder in filter(os.path.isdir, writable):
        opened = os.open(folder, os.O_PATH)
        _checked(_libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0))
        os.close(opened)
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
