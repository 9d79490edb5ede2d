"""A process's link to its supervisor: the plan in, the trace out, and a pause at each pass."""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import msgspec

from samerun.probe import RUN_VARIABLE, files, hosts, stack
from samerun.probe.events import MARK, SURVEY, Crash, Event, FileUse, Hello, Names, Note, Pass, Update
from samerun.probe.plan import Plan

MAX_READS = 2000
MAX_MESSAGE = 300


class Link:
    def __init__(self) -> None:
        self.plan = Plan()
        self.muted = False
        """Once a job's steps are its ledger's, its backward passes are not recorded."""
        self._folder = ""
        self._reset()

    def _reset(self) -> None:
        self.passes = 0
        self.wrote = False
        self.trainer = threading.get_ident()
        self._file: int | None = None
        self._socket: socket.socket | None = None
        self._names: set[int] = set()
        self._reads = 0

    def open(self) -> None:
        self._folder = os.environ[RUN_VARIABLE]
        with open(os.path.join(self._folder, "plan"), "rb") as file:
            self.plan = msgspec.msgpack.decode(file.read(), type=Plan)
        files.fence(self.plan.writable, self.plan.origin, self.plan.aliases)
        self._reset()
        os.register_at_fork(after_in_child=self._forked)
        sys.addaudithook(self._note_crash)

    def _forked(self) -> None:
        self._reset()
        self.trainer = 0

    def share_trace(self, rank: int) -> None:
        """From here on, write in one order with every other process that trains as this rank."""
        self._file = self._open_trace(-1 - rank)

    def _open_trace(self, number: int) -> int:
        return os.open(os.path.join(self._folder, f"{number}.trace"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def emit(self, event: Event, even_if_muted: bool = False) -> None:
        if self.muted and not even_if_muted and type(event) in (Hello, Pass, Update):
            return
        if self._file is None:
            self._file = self._open_trace(hosts.own_id())
        payload = msgspec.msgpack.encode(event)
        os.write(self._file, len(payload).to_bytes(4) + payload)

    def declare(self, key: int, names: list[str]) -> None:
        if key not in self._names:
            self._names.add(key)
            self.emit(Names(key, names))

    def blind(self, error: BaseException) -> None:
        """Say that something went unobserved. The job goes on, and its verdict cannot be `same`."""
        traceback.print_exception(error)
        if not self._folder:  # In real training it is a repair that failed, and nobody is watching.
            os._exit(2)
        self.emit(Note("blind", type(error).__name__))

    def pause(self, mark: Callable[[], None], survey: Callable[[], None], even_if_muted: bool = False) -> None:
        """Count a pass, and wait while the supervisor looks at the job's files. It may kill us here."""
        if self.muted and not even_if_muted:
            return
        self.passes, self.wrote = self.passes + 1, False
        if self._socket is None and hosts.away:
            self._socket = hosts.connect(hosts.PAUSE)
        elif self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(None)
            self._socket.connect(os.path.join(self._folder, "pause"))
        while True:
            if hosts.away and self._file is not None:  # Closing is what sends it to a network file system.
                os.close(os.dup(self._file))
            self._socket.send(os.getpid().to_bytes(4))
            answer = self._socket.recv(1)
            if not answer:
                os._exit(1)
            if answer == MARK:
                mark()
            if answer != SURVEY:
                return
            survey()

    def note_file(self, action: files.Action, path: str) -> None:
        if action == "append" or not (action == "blocked" or path.startswith(self.plan.writable[0])):
            return
        if action == "read":
            self._reads += 1
            if self._reads > MAX_READS:
                return
        self.wrote |= action == "write"
        in_background = threading.get_ident() != self.trainer
        name = os.fsencode(path).decode(errors="replace")
        self.emit(FileUse(action, name, self.passes, stack.users_line(), in_background))

    def _note_crash(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "sys.excepthook" and args[3]:
            *_, (innermost, line) = steps = list(traceback.walk_tb(args[3]))
            users = [(frame, at) for frame, at in steps if stack.is_users(frame.f_code.co_filename)]
            frame, line = users[-1] if users else (innermost, line)
            where = f"{stack.short(frame.f_code.co_filename)}:{line}"
            self.emit(Crash(args[1].__name__, _literal_parts(str(args[2]), innermost.f_code.co_consts), where))


def _literal_parts(message: str, constants: tuple[object, ...]) -> str:
    texts = (text.strip() for text in constants if isinstance(text, str))
    found = sorted((message.index(text), text) for text in texts if len(text) > 3 and text in message)
    kept, end = [], 0
    for start, text in found:
        if start >= end:
            kept.append(text)
            end = start + len(text)
    return " ".join(" ... ".join(kept).split())[:MAX_MESSAGE]


link = Link()
