"""Stops a job at chosen system calls, in every thread and child, with seccomp's user notification."""

import contextlib
import ctypes
import fcntl
import os
import platform
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple, Self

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
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE, _REPLY = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")

GO_ON, HOLD = 0, -1
"""What a handler may answer, beside an errno. A call that is held never returns."""


class SystemCall(NamedTuple):
    thread: int
    name: str
    arguments: tuple[int, ...]


class Tracer:
    def __init__(self) -> None:
        self.handler: Callable[[SystemCall], int] | None = None
        """Called from the tracer's own thread, before the call takes effect."""
        self.error: BaseException | None = None
        self._column = list(_ARCHITECTURES).index(platform.machine())
        self._names = {row[self._column]: name for name, row in _NUMBERS.items() if row[self._column] is not None}
        self._filter = self._program()
        self._ours, self._theirs = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._theirs.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._ours.close()
        self._theirs.close()

    def _program(self) -> bytes:
        lines = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()]), (_RETURN, 0, 0, _ALLOW)]
        lines.append((_LOAD, 0, 0, 0))
        for number, name in self._names.items():
            then = [(_RETURN, 0, 0, _NOTIFY)]
            if name in _FLAGS_ARGUMENT:  # Imports open thousands of files, and only to read them.
                flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_ARGUMENT[name])
                then = [flags, (_IF_ANY_BIT, 0, 1, os.O_CREAT | os.O_TRUNC), *then, (_RETURN, 0, 0, _ALLOW)]
            lines += [(_IF_EQUAL, 0, len(then), number or 0), *then]
        return b"".join(struct.pack("=HBBI", *line) for line in (*lines, (_RETURN, 0, 0, _ALLOW)))

    def attach(self) -> None:
        """To be called between fork and exec."""
        libc, lines = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(self._filter)
        program = struct.pack("HP", len(self._filter) // 8, ctypes.addressof(lines))
        libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # From Linux 5.19, a signal need not make a stopped call fail with EINTR.
        for flags in (_NEW_LISTENER | _WAIT_KILLABLY, _NEW_LISTENER):
            if (listener := libc.syscall(_SECCOMP[self._column], _SET_FILTER, flags, program)) >= 0:
                socket.send_fds(self._theirs, [b"."], [listener])
                return os.close(listener)
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _serve(self) -> None:
        poll, listeners = select.poll(), set[int]()
        poll.register(self._ours, select.POLLIN)
        while True:
            for ready, events in poll.poll():
                if ready in listeners and events & select.POLLIN:
                    self._answer(ready)
                elif ready in listeners:
                    poll.unregister(ready)
                    listeners.remove(ready)
                    os.close(ready)
                elif received := socket.recv_fds(self._ours, 1, 1)[1]:
                    listeners.add(received[0])
                    poll.register(received[0], select.POLLIN)
                else:
                    for listener in listeners:
                        os.close(listener)
                    return

    def _answer(self, listener: int) -> None:
        notice, answer = bytearray(_NOTICE.size), GO_ON
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller was killed meanwhile.
            fcntl.ioctl(listener, _RECEIVE, notice)
            key, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            if handler := self.handler:
                try:
                    answer = handler(SystemCall(thread, self._names[number], tuple(arguments)))
                except Exception as error:
                    self.error = self.error or error
            if answer != HOLD:
                fcntl.ioctl(listener, _SEND, _REPLY.pack(key, 0, -answer, 0 if answer else _CONTINUE))


def obstacle() -> str | None:
    """Why a job cannot be traced here. Tried for real, since a sandbox may forbid any part of it."""
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        return "tracing needs Linux on x86_64 or aarch64"
    seen = []

    def read_memory(call: SystemCall) -> int:
        if call.name == "write":
            with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as memory:
                seen.append(os.pread(memory.fileno(), call.arguments[2], call.arguments[1]))
        return GO_ON

    with Tracer() as tracer:
        tracer.handler = read_memory
        try:
            said = subprocess.run(["echo", "ok"], preexec_fn=tracer.attach, capture_output=True, timeout=30).stdout
        except subprocess.SubprocessError:
            return "this kernel or container does not allow seccomp user notification"
    return None if seen == [said] == [b"ok\n"] else "this system does not let one process read its child's memory"
