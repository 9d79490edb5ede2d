"""Run the job into one of its recorded saves, with a hand on each of that save's calls."""

import dataclasses
from collections import Counter
from collections.abc import Callable

from samerun.drills.disk import Effect
from samerun.drills.oracle import State
from samerun.drills.recording import Recorded
from samerun.drills.tally import Tally
from samerun.jobs.calls import Call
from samerun.jobs.run import Decision, Run


class Interruption:
    def __init__(self, tally: Tally, recorded: Recorded, at_call: Callable[["Interruption", Call], int | None]) -> None:
        self.ground, self.recorded, self.at_call = tally.ground, recorded, at_call
        earlier = self.ground.points_until(recorded.since)
        # A job that diverges on resuming would save another run than the control's.
        self.began = earlier[-1] if earlier and not tally.oracle.divergence else None
        self.may_start_over = not earlier
        self._calls: Counter[tuple[str, bool]] = Counter()
        """Of the save so far, with the one that is being made."""
        self.is_due = False
        """Set to have the job killed."""
        self.going: Run | None = None
        self._is_armed = recorded.since < 0

    def has_reached(self, effect: Effect, call: Call) -> bool:
        """Whether this call is the one that had that effect in the record."""
        return call.sort == effect.call.sort and self._calls[call.sort] == effect.ordinal

    def run(self, name: str, until: int, must_die: Callable[[], bool] = bool, fork: bool = True) -> State:
        """Up to the control's pass `until`, unless it ends sooner."""
        ground, alignment = self.ground, self.ground.aligned(self.began)

        def decide(run: Run) -> Decision:
            self.going, index = run, alignment.in_control(run.index)
            self._is_armed |= index >= self.recorded.since
            return "kill" if index >= min(until, ground.control.index) else "go"

        def handle(call: Call) -> int | None:
            self._calls[call.sort] += self._is_armed
            return self.at_call(self, call) if self._is_armed else None

        bench = dataclasses.replace(ground.bench, must_die=lambda _: self.is_due or must_die())
        files = self.began.snapshot if self.began else bench.workspace.tree.base
        with ground.tracing(handle):
            run = ground.run(name, files, self.began, decide, bench, fork=fork)
        return State(run.files, ground.control.index, ground.newest_complete(run, self.began), self.may_start_over, run)
