"""In a control: write out the live state at each seam, and the batches that follow."""

import os
import threading
from types import FrameType
from typing import Any

from samerun.collector import collector_paused
from samerun.probe import files
from samerun.probe.events import Lines
from samerun.probe.experiments import batches
from samerun.probe.experiments.approach import Approach
from samerun.probe.experiments.donation import Donated, Donation, mark
from samerun.probe.link import link
from samerun.probe.live import survey
from samerun.probe.plan import Donate, Seam, Slot

LARGE_BYTES = 1 << 20


class Donor(Approach):
    def __init__(self, plan: Donate) -> None:
        super().__init__(plan.routes)
        self.plan = plan
        self.writes = 0
        self.at_save: dict[Slot, tuple[int, int]] = {}
        self.batches = batches.Keeper()

    @property
    def donation(self) -> Donation:
        return Donation(self.plan.folder, self.rank)

    def backward_ended(self) -> None:
        if link.passes == self.route.index:
            self.lines = set(self.plan.lines.get(self.rank, ()))
            self.tracer.start()

    def file_used(self, action: files.Action, path: str) -> None:
        in_trainer = threading.get_ident() == link.trainer and os.getpid() == self._pid and link.passes
        if in_trainer and action == "write" and path.startswith(link.plan.writable[0]):
            if link.passes == self.route.index and self.writes == self.route.write:
                self._donate("load")
            self.writes += link.passes == self.route.index

    def line_reached(self, frame: FrameType, line: str) -> None:
        if line in self.lines:
            self.tracer.stop()
            link.emit(Lines([line], 0))
            self._donate("line")

    def pass_reached(self, at_forward: bool) -> None:
        if at_forward:
            self._donate("forward")

    def call_made(self, ordinal: int, args: list[Any], kwargs: dict[str, Any]) -> None:
        offset = link.passes - self.route.index
        if self.plan.passes and -1 <= offset < self.plan.passes:
            self.batches.keep(self.donation, offset, ordinal, args, kwargs)

    @collector_paused()
    def _donate(self, seam: Seam) -> None:
        donation, donated = self.donation, []
        intact = set(donation.get("intact", int))
        for found, surveyed, value in survey.everything():
            slot, quick = surveyed.slot, value.quick_digest()
            if seam == "load":
                self.at_save[slot] = surveyed.digest, quick
            is_constant = slot.part == "value" and not surveyed.evolves
            if is_constant and mark(surveyed) in intact:  # As all of a registry of models is.
                continue
            donated.append(Donated(surveyed, quick, found.owner, found.source, self.at_save.get(slot)))
            if surveyed.digest not in intact or value.nbytes < LARGE_BYTES:
                donation.put_value(surveyed.digest, value)
        donation.put(seam, donated)
