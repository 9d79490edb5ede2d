"""Lines of resumes: from one of the control's checkpoints, through any number of kills, to the end."""

import dataclasses
import time
from dataclasses import dataclass, field

from samerun.gate.alignment import align
from samerun.gate.samples.account import Account
from samerun.gate.samples.compare import Ending, Outcome, compare
from samerun.gate.samples.history import Leg, background_cut
from samerun.jobs.run import Decision, Run
from samerun.probe.events import LedgerCall
from samerun.settings import Settings
from samerun.trials import points as choice
from samerun.trials.control import STEPS_AFTER_SAVE, refuse_if_misused
from samerun.trials.points import Candidate, Point
from samerun.trials.samples.bench import SampleBench
from samerun.trials.tour import EXTRA_SECONDS, LEAST_POINTS, MOST_CANDIDATES

LEAST_PATIENCE_SECONDS = 30
"""A resume may wait for ever for a sample that it lost. Unless --timeout says otherwise, it gets this or longer."""
MERIT_OF_CONTENTS = 4
"""How many of a candidate's merits come from what it holds."""


@dataclass
class Line:
    points: list[Point]
    """What each resume began from. The first is the control's; the others are of the runs that were killed."""
    legs: list[Leg]
    """The control's, and then one for each resume."""
    runs: list[Run]
    is_sure: bool = True
    """Whether it is known which step each checkpoint holds."""
    account: Account = field(default_factory=Account)
    outcome: Outcome = field(default_factory=Outcome)
    ending: Ending = "interrupted"

    @property
    def kills(self) -> int:
        return sum(bool(run.killed) for run in self.runs[1:-1])

    @property
    def fails(self) -> bool:
        return bool(self.outcome.faults) or self.runs[-1].ending == "failed"


class Tour:
    def __init__(self, bench: SampleBench, control: Run, leg: Leg, due: Account) -> None:
        self.bench, self.control, self.leg, self.due = bench, control, leg, due
        self.lines: list[Line] = []
        self.offered: list[Point] = []
        self.candidate = Candidate("", False)
        if bench.settings.timeout == Settings.timeout:
            patience = min(max(LEAST_PATIENCE_SECONDS, 5 * control.seconds), Settings.timeout)
            bench.settings = dataclasses.replace(bench.settings, timeout=patience)

    def take(self) -> None:
        line = self._find_checkpoint()
        while line.runs[-1].ending == "killed" and len(line.points) <= self.bench.settings.kills:
            line = self._resume(line, self._after_kill(line), kill=len(line.points) < self.bench.settings.kills)
        self._judge(line)
        if line.fails and len(line.points) > 1:  # One resume is easier to understand, if it shows a fault too.
            self._judge(self._resume(self._start(), line.points[0]))
        started, at, wanted = time.monotonic(), self.bench.settings.at, choice.wanted(self.bench, self.offered)
        if self.due.pending and not (at or line.account.declares):  # Near the end, lost and still pending look alike.
            wanted = [wanted[0], *(one for one in wanted[1:] if self.due.is_long(self.due.passes - one.index))]
        for point in choice.in_order_of_interest(wanted)[1 : None if at else 2 * LEAST_POINTS]:
            if any(one.fails or one.runs[-1].ending == "hung" for one in self.lines):
                break
            if at or point is wanted[-1] or time.monotonic() - started < EXTRA_SECONDS / 2:
                self._judge(self._resume(self._start(), point))

    def _start(self) -> Line:
        return Line([], [self.leg], [self.control])

    def _find_checkpoint(self) -> Line:
        """The checkpoint is what a resume reads. A file that changes at every step is likelier a log."""
        bench = self.bench
        offers = choice.offers(bench, self.control)
        if not bench.workspace.resumes_by_name():
            offers.sort(key=lambda offer: (offer[0].merit[:MERIT_OF_CONTENTS], -len(offer[1])), reverse=True)
        tried = []
        for self.candidate, self.offered in offers[:MOST_CANDIDATES]:
            point = choice.wanted(self.bench, self.offered)[0]
            line = self._resume(self._start(), point, kill=True)
            if line.runs[-1].trace.lead.passes and not line.runs[-1].read.isdisjoint(point.files):
                return line
            tried.append((self.candidate, self.offered, line))
        self.candidate, self.offered, line = tried[0]
        refuse_if_misused(line.runs[-1])
        return line

    def _resume(self, line: Line, point: Point, kill: bool = False) -> Line:
        saver = line.legs[-1]
        step = self.control.trace.lead.step_of(point.index + saver.offset) - 1
        self.bench.stop = self.control.index - point.index - saver.offset if self.control.ending == "killed" else None
        run = self.bench.run(
            f"resume from step {step}" + (f" after kill {len(line.points)}" if line.points else ""),
            point.snapshot,
            lambda run: self._decide(run, line, point, kill),
            checkpoint=(point.checkpoint, step),
        )
        cut, first, is_sure = self._cut(line, point, run)
        leg = Leg(run.name, self.bench.calls(run, first), saver.offset + cut - first)
        legs = [*line.legs[:-1], saver.until(cut, self._paths(point)), leg]
        return Line([*line.points, point], legs, [*line.runs, run], line.is_sure and is_sure)

    def _paths(self, point: Point) -> set[str]:
        return {str(self.bench.workspace.files / name) for name in (point.checkpoint, *point.files)}

    def _cut(self, line: Line, point: Point, run: Run) -> tuple[int, int, bool]:
        """The saver's pass that a resume took up from, the resume's own that stands for it, and if that is sure."""
        bench, saver, leg = self.bench, line.runs[-1], line.legs[-1]
        if not bench.by_ledger:
            loaded_at = choice.loaded_at(bench, run, point)
            found = align(saver.trace.lead, run.trace.lead, point.index, loaded_at, point.save.in_background)
            has_started_over = saver is self.control and not found.start
            return point.index if has_started_over else found.start, found.skipped, True
        trainers = {call.thread for call in saver.trace.lead.all(LedgerCall) if call.verb == "trained"}
        saves_itself = not point.save.in_background or trainers <= {
            call.thread for call in leg.writes(self._paths(point))
        }
        if not point.index or (saves_itself and len(trainers) == 1) or run.read.isdisjoint(point.files):
            return point.index, 0, True
        earlier = (
            save.index for save in saver.saves if save.index < point.index and self.candidate.found_in(bench, save)
        )
        cut, is_sure = background_cut(leg, point.index, max(earlier, default=0), bench.calls(run))
        return cut, 0, is_sure

    def _decide(self, run: Run, line: Line, point: Point, kill: bool) -> Decision:
        """A kill comes a step after the run's own next save, so that there is work both to keep and to roll back."""
        control, start = self.control, point.index + line.legs[-1].offset
        if kill:
            saves = (save.index for save in run.saves if save.index and self.candidate.found_in(self.bench, save))
            following = next((later.save.index for later in self.offered if later.index > start), start)
            is_due = run.index > next(saves, following - start + STEPS_AFTER_SAVE)
            return "kill" if is_due or start + run.index >= control.index else "go"
        if control.ending == "finished":
            return "kill" if run.index > 2 * control.index + 10 else "go"
        if start + run.index < control.index:
            return "go"
        cut, first, _ = self._cut(line, point, run)
        return "kill" if line.legs[-1].offset + cut - first + run.index >= control.index else "go"

    def _after_kill(self, line: Line) -> Point:
        """The killed run's newest checkpoint, or else the one that it began from, among the files that it left."""
        killed, began = line.runs[-1], line.points[-1]
        for save in reversed(killed.saves):
            if save.index and (name := self.candidate.found_in(self.bench, save)):
                index = save.index if self.bench.by_ledger else choice.held_index(self.bench, killed, save)
                return Point(index, 0, name, save, killed.files, parent=began)
        return dataclasses.replace(began, index=line.legs[-1].first, snapshot=killed.files, parent=began)

    def _judge(self, line: Line) -> None:
        run = line.runs[-1]
        line.account = Account.of(line.legs)
        line.ending = ending_of(self.control, run, self.due, line.account)
        line.outcome = compare(self.due, line.account, line.ending, self.bench.settings.max_lag)
        self.lines.append(line)


def ending_of(reference: Run, run: Run, due: Account, got: Account) -> Ending:
    if run.ending == "finished" and (reference.ending == "finished" or got.passes < due.passes):
        return "finished"
    return "stopped" if run.ending in ("killed", "finished") and got.passes == due.passes else "interrupted"
