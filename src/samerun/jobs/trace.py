"""A run's trace: the events of all its processes, read as they are written and arranged by rank."""

import bisect
import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from samerun.collector import collector_paused
from samerun.probe import events
from samerun.probe.events import Evaluation, FileUse, Pass, Update

_decode = msgspec.msgpack.Decoder(events.AnyEvent).decode
_LEDGER_PASS = Pass({}, 0.0, b"", [], None, -1, [], [])


@dataclass
class Process:
    hello: events.Hello | None = None
    passes: list[Pass] = field(default_factory=list)
    updates: dict[int, list[Update]] = field(default_factory=dict)
    """By the index of the pass that they follow."""
    evaluations: dict[int, list[Evaluation]] = field(default_factory=dict)
    """By the index of the pass that they precede."""
    final: events.Final | None = None
    files: list[FileUse] = field(default_factory=list)
    others: list[events.Event] = field(default_factory=list)
    _steps_before: list[int] = field(default_factory=list)
    steps: int = 0

    def add(self, event: events.Event) -> None:
        if type(event) is Pass:
            self.passes.append(event)
            self._steps_before.append(self.steps)
        elif type(event) is Update:
            self.updates.setdefault(len(self.passes) - 1, []).append(event)
            self.steps = event.step
        elif type(event) is Evaluation:
            self.evaluations.setdefault(len(self.passes), []).append(event)
        elif type(event) is FileUse:
            self.files.append(event)
        elif type(event) is events.Hello:
            self.hello = event
        elif type(event) is events.Final:
            self.final = event
        else:
            self.others.append(event)
            if type(event) is events.LedgerCall and event.verb == "trained":
                self.add(_LEDGER_PASS)
                self.add(Update(self.steps + 1, True, [], {}))

    def steps_before(self, index: int) -> int:
        return self._steps_before[index] if index < len(self.passes) else self.steps

    def step_of(self, index: int) -> int:
        """The step that a pass is part of."""
        return self.updates[index][0].step if index in self.updates else self.steps_before(index) + 1

    def index_after(self, steps: int) -> int:
        """The first pass that follows that many steps, or the number of passes if none does."""
        return bisect.bisect_right(range(len(self.passes)), steps, key=self.step_of)

    def spine_at(self, index: int) -> list[str]:
        return next(earlier.spine for earlier in self.passes[index::-1] if earlier.spine is not None)

    def all(self, kind: type[events.E]) -> list[events.E]:
        return [event for event in self.others if isinstance(event, kind)]


@dataclass
class Trace:
    processes: dict[int, Process] = field(default_factory=dict)
    names: dict[int, list[str]] = field(default_factory=dict)
    _offsets: dict[int, int] = field(default_factory=dict)

    @collector_paused()
    def read(self, folder: Path) -> None:
        """Take in whatever has been written since the last call. A kill may have cut the last event short."""
        for name in os.listdir(folder):
            if name.endswith(".trace"):
                pid = int(name.removesuffix(".trace"))
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    file.seek(self._offsets.get(pid, 0))
                    self._offsets[pid] = file.tell() + self._take(pid, memoryview(file.readall()))

    def _take(self, pid: int, data: memoryview) -> int:
        process, position = self.processes.setdefault(pid, Process()), 0
        while (end := position + 4 + int.from_bytes(data[position : position + 4])) <= len(data):
            event, position = _decode(data[position + 4 : end]), end
            if type(event) is events.Names:
                self.names[event.key] = event.names
            else:
                process.add(event)
        return position

    @property
    def trainers(self) -> list[Process]:
        return [process for process in self.processes.values() if process.hello]

    @property
    def ranks(self) -> dict[int, Process]:
        ranked = {process.hello.rank: process for process in self.processes.values() if process.hello}
        return dict(sorted(ranked.items()))

    @property
    def lead(self) -> Process:
        return next(iter(self.ranks.values()), None) or Process()

    @property
    def world_size(self) -> int:
        return max((process.hello.world_size for process in self.trainers if process.hello), default=1)

    @property
    def framework(self) -> str | None:
        return self.lead.hello.framework if self.lead.hello else None

    def files(self, action: str) -> list[FileUse]:
        return [use for process in self.processes.values() for use in process.files if use.action == action]

    def all(self, kind: type[events.E]) -> list[events.E]:
        return [event for process in self.processes.values() for event in process.all(kind)]

    def notes(self, topic: str) -> list[str]:
        return sorted({note.text for note in self.all(events.Note) if note.topic == topic})
