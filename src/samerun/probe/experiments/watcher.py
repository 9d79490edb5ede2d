"""In a resume: find the line that spoils a restored value, and the line that first uses a lost one."""

import contextlib
import linecache
import re
from types import FrameType
from typing import Any

from samerun.probe import seams, stack
from samerun.probe.events import Watched
from samerun.probe.experiments.donation import Donated
from samerun.probe.experiments.receivers import Receiver
from samerun.probe.link import link
from samerun.probe.live import kinds, paths, values
from samerun.probe.live.parts import State
from samerun.probe.plan import Receive, Seam, Slot


class _WideTracer(seams.Tracer):
    """Also follows all of the user's code, and every module's `forward`."""

    def follows(self, frame: FrameType) -> bool:
        code = frame.f_code
        return stack.is_users(code.co_filename) or code.co_name == "forward" or super().follows(frame)


class Watcher(Receiver):
    def __init__(self, plan: Receive) -> None:
        super().__init__(plan)
        self.past_seam = False
        self.last_digest: dict[Slot, int] = {}
        self.last_line: tuple[str | None, str | None] = None, None

    def checkpoint_read(self) -> None:
        if self.last_line[0]:
            return
        self.last_line = stack.users_line() or "its start", None
        self.tracer = _WideTracer(self.route.spine, self._guarded_line)
        self.watched = {slot: Watched(slot, None, None, None) for slot in self.plan.slots.get(self.rank, [])}
        donated = self.donation.get(self.plan.seam, Donated)
        self.state = State(item.found.slot for item in donated)
        self.right = {(item.found.slot, item.quick_digest) for item in donated}
        self.right |= {(item.found.slot, item.at_save[1]) for item in donated if item.at_save}

    def pass_reached(self, at_forward: bool) -> None:
        self.past_seam = True
        if self.last_line[0]:
            self.tracer.start()

    def seam_reached(self, seam: Seam, where: str | None) -> None:
        self.past_seam |= seam == self.plan.seam != "load"

    def line_reached(self, frame: FrameType, line: str) -> None:
        for slot, watched in list(self.watched.items()):
            with contextlib.suppress(paths.Missing, values.NotPlain):
                self._look_at(slot, watched, frame)
        if not self.watched:
            self.tracer.stop()
        super().line_reached(frame, line)
        module: Any = frame.f_locals.get("self") if frame.f_code.co_name == "forward" else None
        outside_torch = (at for at in map(stack.location, stack.frames(frame)) if not at.startswith("torch/"))
        where = stack.users_line(frame) or next(outside_torch, None)
        self.last_line = where, type(module).__name__ if "modes" in kinds.parts_of(module) else None

    def _look_at(self, slot: Slot, watched: Watched, frame: FrameType) -> None:
        is_generator = slot.part.startswith("rng")
        if is_generator or not self.past_seam:
            before, now = self.last_digest.get(slot), self.state.encoded(slot).quick_digest()
            self.last_digest[slot] = now
            if (slot, now) in self.right:
                watched.spoiled_at = None
            elif before not in (None, now) and (slot, before) in self.right and not self.arrived:
                watched.spoiled_at = self.last_line[0]
                link.emit(watched)
            elif before not in (None, now) and self.past_seam:
                watched.used_at, watched.used_by = self.last_line
        elif _mentions(frame, slot):
            watched.used_at = stack.location(frame)
        if watched.used_at:
            link.emit(self.watched.pop(slot))


def _mentions(frame: FrameType, slot: Slot) -> bool:
    name = re.findall(r"[A-Za-z_]\w*", slot.name)[-1]
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return re.search(rf"\b{name}\b", text) is not None
