"""The apparatus of a diagnosis: a control that donates its live state, and resumes that receive some of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from samerun.gate.findings import Mismatch
from samerun.jobs.run import Decision, Run
from samerun.probe.events import Compared, Difference, Lines, Survey
from samerun.probe.plan import Donate, Plan, Receive, Route, Scout, Seam, Slot, Stop
from samerun.trials import tour as touring
from samerun.trials.bench import Bench
from samerun.trials.points import Point, first_write, points_of
from samerun.trials.resume import Resume, resume
from samerun.trials.tour import Tour

FOLLOW_PASSES = 256
FOLLOW_SECONDS = 5
"""How much training past the first difference is searched for a second cause."""

Member = Slot | Literal["batches"]
"""Something that can be put back: a piece of state, or the control's batches."""


@dataclass
class Differing:
    """A slot that differs at a seam, as the first rank to differ saw it."""

    difference: Difference
    ranks: list[int] = field(default_factory=list)


class NotReproduced(Exception):
    """A second control's checkpoint does not show the fault."""


class Lab:
    def __init__(self, bench: Bench, tour: Tour, failing: Resume) -> None:
        self.bench, self.tour, self.failing = bench, tour, failing
        self.experiments = 0
        self.trials: dict[tuple[Seam, frozenset[Member], int], Resume] = {}
        self._folder = str(bench.workspace.new_folder())
        skipped = failing.alignment.skipped
        is_load_seen = any(
            bench.workspace.name_of(use.path) in failing.run.read for use in failing.run.trace.files("read")
        )
        self.routes = {
            rank: Route(process.spine_at(skipped), skipped, process.passes[skipped].forward, is_load_seen=is_load_seen)
            for rank, process in failing.run.trace.ranks.items()
            if len(process.passes) > skipped
        }
        scout = self._resume(tour.control, failing.point, 0, Scout(self.routes, self._folder))
        ranks = scout.run.trace.ranks.items()
        self.passed = {rank: next(iter(process.all(Lines)), Lines([], 0)) for rank, process in ranks}
        try:
            self._set_up(fork=True)
        except NotReproduced:  # A forked donor shares the resumes' hash seed, which can hide a fault.
            self._set_up(fork=False)

    def _set_up(self, fork: bool) -> None:
        self.donor = self._run_donor(fork)
        if self.donor.ending not in ("finished", "killed"):
            raise NotReproduced
        self.end = touring.end(self.donor)
        self.point = self._donors_point(self.failing.point)
        self.stops = {rank: self._stops(rank) for rank in self.routes if rank in self.donor.trace.ranks}
        self.baseline = self._receive(self.end, "compare")
        if self.baseline.failure is None:
            raise NotReproduced
        self.differing: dict[Seam, dict[Slot, Differing]] = {"line": {}, "load": {}, "forward": {}}
        for rank, process in self.baseline.run.trace.ranks.items():
            for compared in process.all(Compared):
                for found in compared.differences:
                    self.differing[compared.seam].setdefault(found.found.slot, Differing(found)).ranks.append(rank)

    @property
    def compared(self) -> list[Compared]:
        return self.baseline.run.trace.lead.all(Compared)

    def _run_donor(self, fork: bool) -> Run:
        control, point, failure = self.tour.control, self.failing.point, self.failing.failure
        assert failure
        index = self.failing.alignment.start
        followed = min(touring.window(control, failure.index, [], FOLLOW_SECONDS), failure.index + FOLLOW_PASSES)
        until = max(followed, self.horizon(control, failure))
        routes = {}
        for rank, process in control.trace.ranks.items():
            write = first_write(self.bench, control, point, rank)
            routes[rank] = Route(
                process.spine_at(index), index, process.passes[index].forward, write[0] if write else -1
            )
        lines = {rank: passed.lines[passed.loaded :] for rank, passed in self.passed.items()}
        donate = Donate(routes, self._folder, lines, until - index + 1)

        def decide(run: Run) -> Decision:
            if control.trace.all(Survey) and run.index >= control.index:
                return "survey"
            return "kill" if run.index >= until else "mark" if run.index == control.marked else "go"

        self.experiments += 1
        plan = Plan(survey_first=True, experiment=donate)
        return self.bench.run("donor", self.bench.workspace.tree.base, decide, plan, fork="use" if fork else None)

    def _donors_point(self, point: Point) -> Point:
        """Unseeded, the donor is another run than the control, with checkpoints of its own."""
        bench, candidate = self.bench, self.tour.candidate
        offered = points_of(bench, self.donor, candidate)
        if point.parent and all(one.point is not point.parent for one in self.tour.failing):
            killed = touring.until_killed(bench, self.donor, candidate, self._donors_point(point.parent), offered)
            self.experiments += 1
            return touring.after_kill(bench, self.donor, candidate, killed)
        for own in offered:
            if own.index == point.index:
                return own
        raise NotReproduced

    def _stops(self, rank: int) -> dict[Seam, Stop]:
        passed, stops = self.passed.get(rank, Lines([], 0)), dict[Seam, Stop]()
        if passed.loaded < len(passed.lines):
            line = passed.lines[passed.loaded]
            stops["load"] = Stop(line, passed.lines[: passed.loaded + 1].count(line))
        for reached in self.donor.trace.ranks[rank].all(Lines):
            stops["line"] = Stop(reached.lines[0], passed.lines.count(reached.lines[0]))
        return stops

    @staticmethod
    def horizon(control: Run, failure: Mismatch) -> int:
        """The least that shows a difference to be gone: its step, and the pass after that."""
        lead = control.trace.lead
        return min(max(lead.index_after(lead.step_of(failure.index)), failure.index + 1), touring.end(control))

    def transplant(self, seam: Seam, members: Iterable[Member], until: int) -> Resume:
        key = seam, frozenset(members), until
        if not key[1]:
            return self.baseline
        if key not in self.trials:
            self.trials[key] = self._receive(until, "transplant", seam, key[1])
        return self.trials[key]

    def watch(self, seam: Seam, members: Iterable[Member], until: int) -> Resume:
        return self._receive(until, "watch", seam, members)

    def _receive(
        self,
        until: int,
        action: Literal["compare", "transplant", "watch"],
        seam: Seam = "line",
        members: Iterable[Member] = (),
    ) -> Resume:
        slots: dict[int, list[Slot]] = {}
        for member in members:
            for rank in self.differing[seam][member].ranks if isinstance(member, Slot) else ():
                slots.setdefault(rank, []).append(member)  # type: ignore[arg-type]
        receive = Receive(self.routes, self._folder, self.stops, action, seam, slots, "batches" in members)
        return self._resume(self.donor, self.point, until, receive)

    def _resume(self, control: Run, point: Point, until: int, experiment: Scout | Receive) -> Resume:
        self.experiments += 1
        name = f"experiment {self.experiments}"
        runs_on = isinstance(experiment, Receive) and experiment.action == "watch"
        return resume(
            self.bench,
            control,
            point,
            until,
            name=name,
            experiment=experiment,
            kill_when=lambda going: going.failure is not None and not runs_on,
        )
