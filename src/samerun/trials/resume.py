"""Resume from a point, and judge the resume against the control as it goes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from samerun.gate import live_state
from samerun.gate.alignment import MAX_WARM_UP, Alignment, agree, align
from samerun.gate.findings import Findings, Mismatch, Standing
from samerun.gate.trajectory import RankComparison, first_difference
from samerun.jobs.run import Decision, Run
from samerun.jobs.trace import Process
from samerun.probe.events import Survey
from samerun.probe.naming import family
from samerun.probe.plan import Donate, Plan, Receive, Scout
from samerun.text import counted
from samerun.trials import outputs, points
from samerun.trials.bench import Bench
from samerun.trials.control import checkpoint_saves, how_it_failed, refuse_if_hung
from samerun.trials.points import Point


@dataclass
class Resume:
    point: Point
    until: int
    """The control's pass at which it was to be killed. Past the last, it runs to its own end."""
    run: Run = field(init=False)
    alignment: Alignment = field(init=False)
    findings: Findings = field(default_factory=Findings)
    file_differences: list[outputs.FileDifference] = field(default_factory=list)
    opaque_files: list[str] = field(default_factory=list)
    without_effect: list[str] = field(default_factory=list)
    reached: int = 0
    """The control's pass before which all was compared."""

    @property
    def failure(self) -> Mismatch | None:
        return self.findings.first_failure

    @property
    def took_checkpoint(self) -> bool:
        """Whether it trained on from this very checkpoint, rightly or not."""
        gave_up = any(self.findings.failed(check) for check in ("resumed", "resumed-step"))
        began_there = self.alignment.start == self.point.index or not self.run.read.isdisjoint(self.point.files)
        return bool(self.run.trace.lead.passes) and began_there and not gave_up


def resume(
    bench: Bench,
    control: Run,
    point: Point,
    until: int,
    *,
    name: str | None = None,
    experiment: Scout | Donate | Receive | None = None,
    kill_when: Callable[[Resume], bool] = lambda _: False,
    fork: bool = True,
    anywhere: bool = False,
) -> Resume:
    """`anywhere`: the job may begin at any pass up to the point's, or hang, and the caller judges that."""
    judge = _Judge(bench, control, Resume(point, until), kill_when, anywhere)
    run = bench.run(
        name or f"resume from step {point.step}{' after a kill' if point.parent else ''}",
        point.snapshot,
        judge.decide,
        Plan(experiment=experiment, may_be_surveyed=bool(control.trace.all(Survey))),
        checkpoint=(point.checkpoint, point.step) if point.checkpoint else None,
        fork="use" if fork else None,
    )
    if not anywhere:
        refuse_if_hung(bench, run)
    return judge.conclude(run)


def judge_files(bench: Bench, control: Run, resume: Resume) -> None:
    """May be called again, once more clocks are known."""
    found, findings = outputs.compare(bench, control, resume.run, resume.point, resume.alignment), resume.findings

    def check_of(index: int) -> str:
        return "final-files" if index > control.index else "later-checkpoints"

    resume.file_differences, resume.opaque_files = found.differences, found.opaque
    for _, index, _ in found.compared:
        findings.made.add((check_of(index), None))
        findings.mismatches.pop((check_of(index), None), None)
    for difference in found.differences:
        index, detail = difference.version[1], f"{difference.key} in {bench.workspace.shown(difference.name)}"
        findings.add(Mismatch(check_of(index), None, index, control.trace.lead.steps_before(index), detail))


class _Judge:
    def __init__(
        self, bench: Bench, control: Run, resume: Resume, kill_when: Callable[[Resume], bool], anywhere: bool
    ) -> None:
        self.bench, self.control, self.resume, self.kill_when = bench, control, resume, kill_when
        self.findings, self.point, self.anywhere = resume.findings, resume.point, anywhere
        self.names = dict(control.trace.names)
        self.ranks: list[RankComparison] | None = None

    def decide(self, run: Run) -> Decision:
        if not self._is_aligned(run, at_last=False):
            return "go"
        if self.findings.failed("resumed") or self.findings.failed("resumed-step"):
            return "kill"
        for rank in self.ranks or ():
            rank.advance()
        index = self.resume.alignment.in_control(run.index)
        if self.kill_when(self.resume):
            return "kill"
        if self.control.ending == "killed" and index >= self.control.index:
            return "survey" if self.control.trace.all(Survey) and index == self.control.index else "kill"
        return "kill" if index >= self.resume.until else "go"

    def _is_aligned(self, run: Run, at_last: bool) -> bool:
        """A resume's first passes may be warm-ups, so where it began is settled only by a match or an update."""
        self.resume.run = run
        if not self.names.keys() >= run.trace.names.keys():
            self.names |= run.trace.names
        if self.ranks is not None:
            return True
        theirs, ours = self.control.trace.lead, run.trace.lead
        loaded_at = points.loaded_at(self.bench, run, self.point)
        alignment = align(theirs, ours, self.point.index, loaded_at, self.point.save.in_background)
        self.resume.alignment = alignment
        if len(ours.passes) <= alignment.skipped:
            return False
        first, expected = ours.passes[alignment.skipped], theirs.passes[alignment.start]
        matches = agree(first, expected, "parameters", "batch", "loss") and alignment.start > 0
        has_updated = max(ours.updates, default=-1) >= loaded_at
        if not (matches or has_updated or at_last or len(ours.passes) >= loaded_at + MAX_WARM_UP):
            return False
        if not self.anywhere:
            self._judge_start(run, has_weights=agree(first, expected, "parameters"))
        resumed = run.trace.ranks
        self.ranks = [
            RankComparison(process, resumed[rank], rank, alignment, self.names, self.findings)
            for rank, process in self.control.trace.ranks.items()
            if rank in resumed and not self.findings.failed("resumed")
        ]
        return True

    def _note(self, check: str, problem: str | None, status: Standing = "failed", index: int | None = None) -> None:
        self.findings.made.add((check, None))
        if problem:
            index = self.point.index if index is None else index
            step = min(self.control.trace.lead.step_of(index), max(self.control.trace.lead.steps, self.point.step + 1))
            self.findings.add(Mismatch(check, None, index, step, problem, status))

    def _judge_start(self, run: Run, has_weights: bool) -> None:
        point, lead, start = self.point, self.control.trace.lead, self.resume.alignment.start
        started_over = start == 0 or not (has_weights or run.read)
        self._note("resumed", "it started over" if started_over else None)
        if started_over:
            return
        step = lead.step_of(start) - 1
        families = {family(name) for name in point.files}
        took_older = run.read.isdisjoint(point.files) and any(family(name) in families for name in run.read)
        self._note("resumed-step", f"step {step}, not {point.step}" if took_older and step < point.step else None)

    def conclude(self, run: Run) -> Resume:
        resume, control = self.resume, self.control
        run.trace.names |= self.names
        self._is_aligned(run, at_last=True)
        for rank in self.ranks or ():
            rank.finish(control.ending == "finished", run.ending == "finished")
        resume.reached = min((rank.next for rank in self.ranks or ()), default=self.point.index)
        self._judge_process(run)
        if self.ranks and resume.failure is None:
            judge_files(self.bench, control, resume)
            self._judge_live_state(run)
        return resume

    def _judge_process(self, run: Run) -> None:
        control = self.control
        self._note("resume-exit", how_it_failed(run) if run.ending == "failed" else None, index=self.resume.reached)
        if run.ending != "failed":
            self._note("observed", blind_spot(control) or blind_spot(run) or _other_ranks(control, run), "unknown")
        shared = {p.hello.pid for p in control.trace.trainers if p.hello} & run.trace.processes.keys()
        self._note("new-process", "it has the control's process id" if shared else None, "unknown")
        blocked = [*control.trace.files("blocked"), *run.trace.files("blocked")]
        self._note("paths-contained", f"{counted(len(blocked), 'write')} stopped" if blocked else None, "harmless")

    def _judge_live_state(self, run: Run) -> None:
        index, step = self.control.index, self.control.trace.lead.steps
        for rank, ours in run.trace.ranks.items():
            theirs = self.control.trace.ranks.get(rank)
            if not (theirs and theirs.all(Survey) and ours.all(Survey)):
                continue
            staged = self._staged(run, theirs)
            held = live_state.Held(theirs.all(Survey)[0], staged[0]), live_state.Held(ours.all(Survey)[0], staged[1])
            found = live_state.compare(*held, passed_mark=self.point.index <= (self.control.marked or 0))
            last = theirs.passes[-1].prints, ours.passes[-1].prints
            for group in ("scheduler", "scaler"):
                found.doubtful += filter(None, [first_difference(last[0].get(group), last[1].get(group), self.names)])
            self.findings.made.add(("live-state", rank))
            if names := found.lost or found.doubtful:
                status: Standing = "failed" if found.lost else "unknown"
                self.findings.add(Mismatch("live-state", rank, index, step, names[0], status))
            self.resume.without_effect += found.without_effect

    def _staged(self, run: Run, control: Process) -> tuple[set[int], set[int]]:
        """A job that saves by the clock does so at other steps in each run, and may still hold what it saved."""
        theirs, ours = checkpoint_saves(self.control)[-1], checkpoint_saves(run)[-1:]
        own = (self.resume.alignment.in_control(points.held_index(self.bench, run, save)) for save in ours)
        indexes = points.held_index(self.bench, self.control, theirs), next(own, self.point.index)
        if indexes[0] == indexes[1] or max(indexes) >= len(control.passes):
            return set(), set()
        return live_state.trained_at(control, indexes[0]), live_state.trained_at(control, indexes[1])


def blind_spot(run: Run) -> str | None:
    trace = run.trace
    if not trace.lead.passes:
        return f"the {run.name} ended without taking a step"
    if errors := trace.notes("blind"):
        return f"the probe met a {errors[0]} in the {run.name}; see its log"
    if any(run.unprobed.values()):
        return f"the {run.name} also ran a Python that has torch but not samerun"
    if len(trace.trainers) > len(trace.ranks):
        return f"several processes of the {run.name} trained as one rank"
    if len(trace.ranks) < trace.world_size:
        return f"only {len(trace.ranks)} of {trace.world_size} ranks were seen in the {run.name}"
    return None


def _other_ranks(control: Run, run: Run) -> str | None:
    return "the resume has other ranks" if control.trace.ranks.keys() != run.trace.ranks.keys() else None
