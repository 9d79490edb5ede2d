"""The stretch of a run that every experiment works in: the way to the pass after the checkpoint."""

import functools
import os
from collections import Counter
from types import FrameType
from typing import Any

from samerun.probe import files, observing, seams
from samerun.probe.link import link
from samerun.probe.plan import Route


class Approach(observing.Observer):
    def __init__(self, routes: dict[int, Route]) -> None:
        self.routes = routes
        self.arrived = False
        self.hits: Counter[str] = Counter()
        self._pid = os.getpid()
        self._calls: Counter[int] = Counter()

    @property
    def rank(self) -> int:
        return observing.rank_and_world_size()[0]

    @property
    def route(self) -> Route:
        return self.routes[self.rank]

    @functools.cached_property
    def tracer(self) -> seams.Tracer:
        return seams.Tracer(self.route.spine, self._guarded_line)

    def line_reached(self, frame: FrameType, line: str) -> None: ...
    def checkpoint_read(self) -> None: ...
    def pass_reached(self, at_forward: bool) -> None: ...
    def call_made(self, ordinal: int, args: list[Any], kwargs: dict[str, Any]) -> None: ...

    def file_used(self, action: files.Action, path: str) -> None:
        is_ours = os.getpid() == self._pid and self.rank in self.routes
        if is_ours and action == "read" and not self.arrived and path in link.plan.checkpoint_files:
            self.follow_load()

    def follow_load(self) -> None:
        self.checkpoint_read()
        self.tracer.start()

    def _guarded_line(self, frame: FrameType) -> None:
        if os.getpid() == self._pid:  # A DataLoader's worker inherits the tracing.
            line = seams.line_id(frame)
            self.hits[line] += 1
            try:
                self.line_reached(frame, line)
            except Exception as error:
                link.blind(error)

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        if observing.call_may_train():
            ordinal = self._calls[link.passes]
            self._calls[link.passes] += 1
            if ordinal == self.route.forward:
                self._arrive(at_forward=True)
            self.call_made(ordinal, args, kwargs)

    def backward_begins(self, losses: tuple[Any, ...], inputs: tuple[Any, ...] | None) -> None:
        self._arrive(at_forward=False)

    def _arrive(self, at_forward: bool) -> None:
        if link.passes == self.route.index and not self.arrived:
            self.arrived = True
            self.tracer.stop()
            self.pass_reached(at_forward)
