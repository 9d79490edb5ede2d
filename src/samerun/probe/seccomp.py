"""A seccomp filter that stops a process, its threads and its children at each call that may change a file."""

import ctypes
import functools
import os
import platform
import struct
import sys

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_SECCOMP = (317, 277)
# On x86_64, and on aarch64, which has none of the older calls.
_NUMBERS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "write": (1, 64),
    "writev": (20, 66),
    "pwrite": (18, 68),
    "pwritev": (296, 70),
    "pwritev2": (328, 287),
    "sendfile": (40, 71),
    "copy_file_range": (326, 285),
    "truncate": (76, 45),
    "ftruncate": (77, 46),
    "fallocate": (285, 47),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
    "msync": (26, 227),
    "sync": (162, 81),
    "syncfs": (306, 267),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
}
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY, _NO_NEW_PRIVILEGES = 1, 1 << 3, 1 << 5, 38
_SET_TRACER = 0x59616D61


def is_known() -> bool:
    return sys.platform == "linux" and platform.machine() in _ARCHITECTURES


def _column() -> int:
    return list(_ARCHITECTURES).index(platform.machine())


@functools.cache
def names() -> dict[int, str]:
    return {number: name for name, row in _NUMBERS.items() if (number := row[_column()]) is not None}


@functools.cache
def program() -> bytes:
    lines = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()]), (_RETURN, 0, 0, _ALLOW)]
    lines.append((_LOAD, 0, 0, 0))
    for number, name in names().items():
        then = [(_RETURN, 0, 0, _NOTIFY)]
        if name in _FLAGS_ARGUMENT:  # Imports open thousands of files, and only to read them.
            flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_ARGUMENT[name])
            then = [flags, (_IF_ANY_BIT, 0, 1, os.O_CREAT | os.O_TRUNC), *then, (_RETURN, 0, 0, _ALLOW)]
        lines += [(_IF_EQUAL, 0, len(then), number), *then]
    return b"".join(struct.pack("=HBBI", *line) for line in (*lines, (_RETURN, 0, 0, _ALLOW)))


def install() -> int:
    """Returns the descriptor on which the calls are heard and answered."""
    libc, lines = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(program())
    described = struct.pack("HP", len(program()) // 8, ctypes.addressof(lines))
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # From Linux 5.19, a signal need not make a stopped call fail with EINTR.
    for flags in (_NEW_LISTENER | _WAIT_KILLABLY, _NEW_LISTENER):
        if (listener := libc.syscall(_SECCOMP[_column()], _SET_FILTER, flags, described)) >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def allow_reader(pid: int) -> None:
    """Under Yama, only an ancestor may otherwise read this process's memory."""
    ctypes.CDLL(None).prctl(_SET_TRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))
