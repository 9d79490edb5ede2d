"""In a resume: find the seams, list what differs there, or take the control's values."""

import contextlib
from types import FrameType
from typing import Any

from samerun.collector import collector_paused
from samerun.probe import stack
from samerun.probe.events import Compared, Lines
from samerun.probe.experiments import batches, differences
from samerun.probe.experiments.approach import Approach
from samerun.probe.experiments.donation import Donated, Donation, mark
from samerun.probe.experiments.loops import Shifts
from samerun.probe.link import link
from samerun.probe.live import paths, survey
from samerun.probe.live.parts import State
from samerun.probe.plan import Receive, Scout, Seam, Stop


class Scouting(Approach):
    def __init__(self, plan: Scout) -> None:
        super().__init__(plan.routes)
        self.folder = plan.folder
        self.passed = Lines([], 0)

    def checkpoint_read(self) -> None:
        self.passed.loaded = len(self.passed.lines)

    def line_reached(self, frame: FrameType, line: str) -> None:
        self.passed.lines.append(line)

    def pass_reached(self, at_forward: bool) -> None:
        with collector_paused():
            found = [surveyed for _, surveyed, _ in survey.everything()]
        link.emit(Lines(self.passed.lines, self.passed.loaded, len(found)))
        # The donor need not write out what the resume already has, such as a frozen model or a dataset.
        Donation(self.folder, self.rank).put("intact", [digest for it in found for digest in (it.digest, mark(it))])


class Receiver(Approach):
    def __init__(self, plan: Receive) -> None:
        super().__init__(plan.routes)
        self.plan = plan

    @property
    def donation(self) -> Donation:
        return Donation(self.plan.folder, self.rank)

    def seam_reached(self, seam: Seam, where: str | None) -> None: ...

    def line_reached(self, frame: FrameType, line: str) -> None:
        for seam, stop in self.plan.stops.get(self.rank, {}).items():
            if stop == Stop(line, self.hits[line]):
                self.seam_reached(seam, stack.location(frame))

    def pass_reached(self, at_forward: bool) -> None:
        if at_forward:
            self.seam_reached("forward", stack.users_line())


class Comparer(Receiver):
    def seam_reached(self, seam: Seam, where: str | None) -> None:
        donated = self.donation.get(seam, Donated)
        models = State(item.found.slot for item in donated).models
        link.emit(Compared(seam, where, differences.between(donated, self.donation), models))


class Transplanter(Receiver):
    def __init__(self, plan: Receive) -> None:
        super().__init__(plan)
        self.shifts = Shifts()

    def seam_reached(self, seam: Seam, where: str | None) -> None:
        if seam != self.plan.seam:
            return
        digests = {item.found.slot: item.found.digest for item in self.donation.get(seam, Donated)}
        donated = [(slot, self.donation.value(digests[slot])) for slot in self.plan.slots.get(self.rank, [])]
        with contextlib.suppress(paths.Missing):
            for slot, value in donated:
                self.shifts.add_if_counter(slot, value)
            State(digests).write_all(donated)

    def line_reached(self, frame: FrameType, line: str) -> None:
        self.shifts.line_reached(frame)
        super().line_reached(frame, line)

    def pass_reached(self, at_forward: bool) -> None:
        super().pass_reached(at_forward)
        if self.shifts:
            self.tracer.start()

    def call_made(self, ordinal: int, args: list[Any], kwargs: dict[str, Any]) -> None:
        if self.plan.replay:
            batches.replay(self.donation, link.passes - self.route.index, ordinal, args, kwargs)
