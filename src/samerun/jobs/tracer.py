"""Hears and answers the system calls at which the probe's seccomp filter stops a job."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from typing import NamedTuple, Self

from samerun.probe import seccomp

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
        seccomp.program()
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

    def attach(self) -> None:
        """To be called between fork and exec."""
        self.adopt(seccomp.install())

    def adopt(self, listener: int) -> None:
        socket.send_fds(self._theirs, [b"."], [listener])
        os.close(listener)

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
                    answer = handler(SystemCall(thread, seccomp.names()[number], tuple(arguments)))
                except Exception as error:
                    self.error = self.error or error
            if answer != HOLD:
                fcntl.ioctl(listener, _SEND, _REPLY.pack(key, 0, -answer, 0 if answer else _CONTINUE))


def obstacle() -> str | None:
    """Why a job cannot be traced here. Tried for real, since a sandbox may forbid any part of it."""
    if not seccomp.is_known():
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
