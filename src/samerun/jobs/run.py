"""One run of a job: launch it, hold it at each pass, note its saves, and end it."""

import contextlib
import os
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from samerun.errors import SamerunError
from samerun.jobs.saves import Save, SaveWatch
from samerun.jobs.snapshots import Snapshot
from samerun.jobs.trace import Trace
from samerun.jobs.workspace import Workspace
from samerun.probe.events import GO, MARK, SURVEY
from samerun.probe.plan import Plan

SHORTEST_NAP, LONGEST_NAP = 0.004, 0.25
RANK_PATIENCE_SECONDS = 20
LOG_TAIL_LINES = 15

Decision = Literal["go", "mark", "kill", "survey"]
"""What to do with a paused job. `survey` fingerprints its live state, and then kills it.

`mark` lets it go on, once it has noted what it holds, so that the survey can tell what training still changes.
"""


@dataclass
class Run:
    name: str
    log: Path
    trace: Trace = field(default_factory=Trace)
    saves: list[Save] = field(default_factory=list)
    ending: Literal["running", "finished", "failed", "killed", "interrupted", "hung"] = "running"
    """`killed` at a pass, or `interrupted` anywhere."""
    status: int | None = None
    killed: set[int] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """Which of an earlier run's files it read before its first pass."""
    files: Snapshot = field(default_factory=dict)
    """What it left."""
    unprobed: dict[str, bool] = field(default_factory=dict)
    """Interpreters that it used and that have no samerun, with whether they have torch."""
    started: float = field(default_factory=time.monotonic)
    pid: int = 0
    """Of the command itself."""
    marked: int | None = None
    """The pass at which it was told to `mark`."""
    first_pass_at: float = 0.0
    last_pass_at: float = 0.0
    seconds: float = 0.0

    @property
    def index(self) -> int:
        """The pass that it is paused at."""
        return len(self.trace.lead.passes) - 1

    def log_tail(self) -> str:
        with open(self.log, "rb") as file:
            file.seek(max(0, self.log.stat().st_size - (1 << 16)))
            lines = [line.rpartition("\r")[2] for line in re.split("\r?\n", file.read().decode(errors="replace"))]
        tail = [f"  | {line[:300]}" for line in lines if line.strip()][-LOG_TAIL_LINES:]
        return "\n".join(["The end of its output:", *tail]) if tail else "It printed nothing."


@dataclass
class Order:
    """How to make one run."""

    name: str
    words: tuple[str, ...]
    start: Snapshot
    plan: Plan
    decide: Callable[[Run], Decision]
    patience: float
    """Seconds without a pass after which the job counts as hung."""
    must_die: Callable[[Run], bool]
    """Asked between passes too."""
    lingering: Mapping[int, float]
    """By pass: seconds to hold the job before looking for a save."""
    values: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def execute(workspace: Workspace, order: Order, progress: Callable[[Run], None]) -> Run:
    run = Run(order.name, workspace.logs / f"{re.sub(r'[^a-z0-9]+', '-', order.name)}.log")
    folder = workspace.new_folder()
    workspace.tree.restore(order.start)
    workspace.fill_templates(order.values)
    progress(run)
    with contextlib.ExitStack() as sockets:
        listener = sockets.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "pause"))
        listener.listen()
        run.started = time.monotonic()
        process = workspace.launch(order.words, order.values, order.plan, order.variables, folder, run.log)
        run.pid = process.pid
        supervisor = _Supervisor(workspace, order, run, folder, progress)
        try:
            supervisor.follow(process, listener, sockets)
        finally:
            run.killed = workspace.processes.kill(spared=workspace.server_pids())
            process.kill()
            run.status = process.wait()
            workspace.processes.reap()
    run.trace.read(folder)
    if run.ending == "running":
        run.ending = "failed" if run.status else "finished"
    supervisor.note_reads()
    scan = workspace.tree.scan()
    if run.ending == "finished" and (last := supervisor.saves.take(run.index + 1, False, scan)):
        run.saves.append(last)
    # A background writer may move on between the last look and the kill, to a step that no save names.
    has_moved_on = run.ending == "killed" and supervisor.saves.changed(scan)
    last_seen = run.saves[-1].snapshot if run.saves else order.start
    run.files = last_seen if has_moved_on else workspace.tree.snapshot(scan)
    with contextlib.suppress(FileNotFoundError):
        notes = (line.partition(" ") for line in (folder / "unprobed").read_text().splitlines())
        run.unprobed = {interpreter: has == "torch" for has, _, interpreter in notes}
    run.seconds = time.monotonic() - run.started
    return run


class _Supervisor:
    def __init__(
        self, workspace: Workspace, order: Order, run: Run, folder: Path, progress: Callable[[Run], None]
    ) -> None:
        self.workspace, self.order, self.run, self.folder, self.progress = (workspace, order, run, folder, progress)
        self.saves = SaveWatch(workspace, run.trace)
        self.selector = selectors.PollSelector()
        self.paused: list[socket.socket] = []
        self.paused_at = 0.0
        self.gone = 0
        self.missed_meetings = 0

    def follow(self, process: subprocess.Popen[bytes], listener: socket.socket, sockets: contextlib.ExitStack) -> None:
        run, heard_at = self.run, time.monotonic()
        self.selector.register(listener, selectors.EVENT_READ)
        with contextlib.suppress(AttributeError, OSError):  # Elsewhere than on Linux, its end is seen after a nap.
            self.selector.register(ended := os.pidfd_open(process.pid), selectors.EVENT_READ)
            sockets.callback(os.close, ended)
        while run.ending == "running" and process.poll() is None:
            # Each waking takes a core from the job, so a long step is disturbed less often.
            nap = min(max((time.monotonic() - heard_at) / 8, SHORTEST_NAP), LONGEST_NAP)
            for ready, _ in self.selector.select(nap):
                heard_at = time.monotonic()
                if ready.fileobj is listener:
                    self.selector.register(sockets.enter_context(listener.accept()[0]), selectors.EVENT_READ)
                    self.gone = max(0, self.gone - 1)  # A launcher has started a rank again.
                elif isinstance(ready.fileobj, socket.socket):
                    self._hear(ready.fileobj)
            self.workspace.processes.welcome()
            if self.order.must_die(run):
                run.ending = "interrupted"
            elif self.paused and self._all_are_here():
                self._meet()
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self.order.patience:
                run.ending = "hung"

    def _hear(self, rank: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            if rank.recv(4):
                self.paused_at = self.paused_at if self.paused else time.monotonic()
                self.paused.append(rank)
                if len(self.paused) == 1:  # To learn how many ranks to wait for.
                    self.run.trace.read(self.folder)
                return
        self.selector.unregister(rank)
        self.gone += 1

    def _all_are_here(self) -> bool:
        """Ranks that do not move in step, as in a pipeline, are not waited for again."""
        if len(self.paused) + self.gone >= self.run.trace.world_size:
            self.missed_meetings = 0 if self.missed_meetings < 2 else 2
            return True
        if self.missed_meetings < 2 and time.monotonic() - self.paused_at < RANK_PATIENCE_SECONDS:
            return False
        self.missed_meetings += 1
        return True

    def _meet(self) -> None:
        run = self.run
        run.last_pass_at = time.monotonic()
        if len(self.paused) > 1:
            run.trace.read(self.folder)
        if not run.first_pass_at:
            run.first_pass_at = run.last_pass_at
            self.note_reads()
        if seconds := self.order.lingering.get(run.index):
            time.sleep(seconds)
        self._look_for_a_save()
        self.progress(run)
        decision = self.order.decide(run)
        if decision == "go":
            self._answer(GO)
        elif decision == "mark":
            self._answer(MARK)
            run.marked = run.index
        else:
            self._look_for_a_save(is_last=True)
            if decision == "survey":
                self._answer(SURVEY)
                self._await_surveys()
            run.ending = "killed"
        self.paused = []

    def _look_for_a_save(self, is_last: bool = False) -> None:
        if save := self.saves.poll(self.run.index, is_last):
            self.run.saves.append(save)

    def _answer(self, answer: bytes) -> None:
        for rank in self.paused:
            with contextlib.suppress(ConnectionError):
                rank.send(answer)

    def _await_surveys(self) -> None:
        for rank in self.paused:
            rank.settimeout(self.order.patience)
            try:
                with contextlib.suppress(ConnectionError):
                    rank.recv(4)
            except TimeoutError:
                raise SamerunError("hung", "The job did not report its state in time.", "Raise --timeout.") from None

    def note_reads(self) -> None:
        workspace, run = self.workspace, self.run
        written = {workspace.name_of(path) for path in self.order.plan.checkpoint_files}
        run.read |= written & {workspace.name_of(use.path) for use in run.trace.files("read")}
        if run.ending != "killed" and run.index <= 0:
            run.read |= set(filter(workspace.tree.was_read, written))
