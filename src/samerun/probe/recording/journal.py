"""Writes passes and counts steps, for torch's recorder and for that of reported steps alike."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence

from samerun.probe import adapters, fingerprint, hosts, observing, stack
from samerun.probe.events import Hello, Pass, Prints
from samerun.probe.link import link
from samerun.probe.live import census
from samerun.probe.recording import prints


class Journal:
    def __init__(self) -> None:
        self.step = 0
        self.background_saves: list[Callable[[], object]] = []
        self._spine: list[str] = []

    def introduce(self, trained: Sequence[fingerprint.Array], packages: Iterable[str] = ()) -> None:
        """`packages` name the framework where none is on the stack."""
        link.trainer = threading.get_ident()
        on_stack = (frame.f_globals.get("__name__", "") for frame in stack.frames())
        framework = adapters.framework_on(on_stack) or adapters.framework_on(packages)
        size = sum(math.prod(array.shape) * array.itemsize for array in map(fingerprint.local, trained))
        link.emit(
            Hello(hosts.own_id(), *observing.rank_and_world_size(), framework, size, bool(fingerprint.on_gpu(trained)))
        )
        if link.plan.survey_first or link.plan.may_be_surveyed:
            census.begin(trained)
        if link.plan.survey_first:
            from samerun.probe.live import survey

            survey.remember_start()

    def record_pass(
        self,
        recorded: dict[str, Prints],
        *,
        loss: float,
        rows: Sequence[fingerprint.Digest],
        rng: dict[str, int],
        rng_now: dict[str, int],
        spine: list[str],
        forward: int,
        new_iterator: bool | None = None,
        weights: Sequence[float] = (),
        before_survey: Callable[[], object] = lambda: None,
    ) -> None:
        """Then wait for the supervisor, which may kill the process here."""
        drew = [name for name, digest in rng.items() if rng_now.get(name) != digest]
        recorded |= prints.pack({"rng": rng})
        shown, self._spine = spine if spine != self._spine else None, spine
        while self.background_saves:
            self.background_saves.pop()()
        link.emit(Pass(recorded, loss, fingerprint.packed(rows), drew, new_iterator, forward, shown, list(weights)))
        link.pause(census.mark, lambda: _survey(before_survey))


def _survey(before: Callable[[], object]) -> None:
    from samerun.probe.live import survey

    before()
    link.emit(survey.take())


journal = Journal()
os.register_at_fork(after_in_child=journal.__init__)  # type: ignore[misc]
