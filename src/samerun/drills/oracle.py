"""Start the job on a state of its files, and say what came of it."""

import dataclasses
import functools
from dataclasses import dataclass

from samerun.drills.ground import Ground
from samerun.drills.record import Outcome
from samerun.gate.alignment import Alignment, agree
from samerun.gate.catalogue import BY_EFFECT, IMMUNE_TO_NOISE
from samerun.gate.findings import Mismatch
from samerun.gate.trajectory import compare_runs
from samerun.jobs.run import Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import Snapshot
from samerun.probe.events import Pass
from samerun.probe.naming import family
from samerun.text import counted
from samerun.trials import outputs
from samerun.trials.control import STEPS_AFTER_SAVE, how_it_failed
from samerun.trials.points import Point
from samerun.trials.resume import Resume, resume


@dataclass
class State:
    files: Snapshot
    newest: int
    """The control's last pass that anything in it may have been saved before."""
    named: Point | None
    """What `{checkpoint}` stands for. Without one, the job is started as it first was."""
    may_start_over: bool = False
    left_by: Run | None = None


@dataclass
class Judged:
    outcome: Outcome
    detail: str | None = None
    resumed_from: int | None = None
    oracle: str | None = None
    run: Run | None = None


class _AnyCheckpoint(Point):
    @functools.cached_property
    def files(self) -> list[str]:
        return self.save.changed


class Oracle:
    def __init__(self, ground: Ground) -> None:
        self.ground, self.control = ground, ground.control
        used = {ground.points[0].index, ground.point.index}
        used |= {point.index for one in ground.recorded for point in ground.points_until(one.save.index)[-2:]}
        self.cleans = [ground.clean(point) for point in ground.points if point.index in used]
        self.divergence = next((clean.failure for clean in self.cleans if clean.failure), None)
        """How the job differs from its control even when nothing is damaged."""
        self.unsteady = self._unsteady() if self.divergence else set()
        self._sound = {entry for save in self.control.saves for entry in save.snapshot.values()}
        self._listings_followed: set[frozenset[str]] = set()

    def _unsteady(self) -> set[str]:
        """The checks that even two resumes of one checkpoint do not agree in."""
        clean = self.ground.clean(self.ground.point)
        again = resume(self.ground.bench, self.control, clean.point, clean.until)
        return {mismatch.check for mismatch in self._differences(clean, again)}

    def judge(self, name: str, state: State, thoroughly: bool = False) -> Judged:
        """It is followed past its next save, unless it read only sound files and a listing like it has been."""
        listing = frozenset(state.files)
        made = self._start(name, state, thoroughly or listing not in self._listings_followed)
        judged = self._conclude(made, state)
        if judged.outcome == "recovered":
            self._listings_followed.add(listing)
        judged.run = made.run
        return judged

    def _start(self, name: str, state: State, thoroughly: bool) -> Resume:
        ground, files = self.ground, state.files

        def has_shown_enough(going: Resume) -> bool:
            run, start = going.run, going.alignment.start
            if going.failure and not self.divergence and not (state.may_start_over and not run.read):
                return bool(run.trace.lead.updates)  # A bad load may yet end in an error, at the update.
            if going.failure and not self.divergence:  # It began anew, unseeded, and has yet to get through a save.
                return run.index >= ground.past_next_save(0)
            if thoroughly or any(files[name] not in self._sound for name in run.read):
                return going.alignment.in_control(run.index) >= ground.past_next_save(start)
            return run.trace.lead.steps >= STEPS_AFTER_SAVE

        kinds = {family(name) for point in ground.points for name in point.files}
        saved = Save(state.newest, files, [name for name in files if family(name) in kinds], in_background=True)
        step, checkpoint = (state.named.step, state.named.checkpoint) if state.named else (0, "")
        point = _AnyCheckpoint(min(state.newest, self.control.index), step, checkpoint, saved, files)
        until = self.control.index + 1
        return resume(ground.bench, self.control, point, until, name=name, kill_when=has_shown_enough, anywhere=True)

    def _conclude(self, made: Resume, state: State) -> Judged:
        run, failure, stopped = made.run, made.failure, self.stoppage(made.run)
        if stopped and not run.trace.lead.updates:
            return Judged("refused", stopped)
        if not run.trace.lead.passes and (errors := run.trace.notes("blind")):
            return Judged("unknown", f"the probe met a {errors[0]}; see its log")
        if not run.trace.lead.passes:
            return Judged("silent", "it exited with status 0, and trained no more")
        step, started_over = self.control.trace.lead.step_of(made.alignment.start) - 1, self._started_over(made)
        if started_over and not state.may_start_over:
            return Judged("lost", "it started over", 0)
        if started_over:
            step, usual = 0, self._fresh_start.failure if failure else None
            failure = None if failure and usual and (usual.index <= failure.index or not self._is_seeded) else failure
        if stopped and (failure is None or failure.check == "resume-exit" or self.divergence):
            return Judged("refused", f"after {counted(run.trace.lead.steps, 'step')}, {stopped}")
        if doubts := [doubt for doubt in made.findings.having("unknown") if doubt.check == "observed"]:
            return Judged("unknown", doubts[0].detail)
        if failure and state.left_by and state.may_start_over and not started_over and self._fresh_start.failure:
            return Judged("unknown", "its checkpoint is of a run of its own, as the job does not repeat its start")
        if self.divergence and not started_over:
            return self._against_clean_resume(made, state)
        return Judged("silent", _told(failure)) if failure else Judged("recovered", None, step)

    def judge_restart(self, run: Run, point: Point) -> Judged:
        """The ranks that a launcher started anew within one run, against the clean resume of what they should load."""
        clean, restarted = self.ground.clean(point), Resume(point, point.index)
        restarted.run, restarted.alignment = dataclasses.replace(run, saves=[]), clean.alignment
        oracle = "its clean resume, in the ranks that its launcher restarted"
        if self._is_seeded and agree(_first_pass(restarted), self.control.trace.lead.passes[0], "parameters"):
            return Judged("lost", "it started over", 0, oracle, run)
        if differences := self._steady(self._differences(clean, restarted)):
            return Judged("silent", _told(differences[0], point.step), None, oracle, run)
        return Judged("recovered", None, point.step, oracle, run)

    def _steady(self, differences: list[Mismatch], is_weak: bool = False) -> list[Mismatch]:
        checks = IMMUNE_TO_NOISE - self.unsteady
        return [found for found in differences if found.check in checks or not (is_weak or self.unsteady)]

    def stoppage(self, run: Run) -> str | None:
        if run.ending == "hung":
            return f"it took no step for {self.ground.bench.settings.timeout:.0f} s"
        if run.ending == "interrupted":
            return "it passed the memory cap, and was killed"
        return how_it_failed(run) if run.ending == "failed" else None

    def _started_over(self, made: Resume) -> bool:
        first, passes = _first_pass(made), self.control.trace.lead.passes
        if made.alignment.start < self.ground.points[0].index and agree(first, passes[0], "parameters"):
            return True
        if not made.findings.failed("restored-parameters"):
            return False
        # Weights that are drawn anew in each run are known only by being no checkpoint's.
        trained = {digest for clean in self.cleans for digest in _weights(_first_pass(clean))} - _weights(passes[0])
        return trained.isdisjoint(_weights(first)) and not self._is_seeded

    @functools.cached_property
    def _fresh_start(self) -> Resume:
        return self._start("fresh start", State(self.ground.bench.workspace.tree.base, 0, None), thoroughly=True)

    @property
    def _is_seeded(self) -> bool:
        again = self._fresh_start.run.trace.lead.passes
        return bool(again) and agree(again[0], self.control.trace.lead.passes[0], "parameters")

    def _against_clean_resume(self, made: Resume, state: State) -> Judged:
        first = _first_pass(made)
        alike = (c for c in self.cleans if c.point.index <= state.newest and c.run.trace.lead.passes)
        if clean := next((c for c in alike if agree(_first_pass(c), first, "parameters")), None):
            differences = self._differences(clean, made)
            is_weak = bool(self.unsteady or (differences and state.left_by and self._fresh_start.failure))
            if differences := self._steady(differences, is_weak):
                return Judged("silent", _told(differences[0], clean.point.step))
            oracle = "the restored state of its clean resume" if is_weak else "its clean resume"
            return Judged("recovered", None, clean.point.step, oracle)
        # Else it may hold a save that the control never made, and that no clean resume was made from.
        for run in filter(None, [self.control, state.left_by]):
            lead = run.trace.lead
            known = [one.prints for one in lead.passes[: state.newest + 1 if run is self.control else None]]
            known += [lead.final.prints] if lead.final and run is state.left_by else []
            for index, earlier in enumerate(known):
                if earlier.get("parameters") == first.prints.get("parameters"):
                    return Judged("recovered", None, lead.steps_before(index), "the restored parameters alone")
        is_comparable = state.left_by is None or (self._fresh_start.failure is None)
        return Judged("silent" if is_comparable else "unknown", "its parameters after the load are no checkpoint's")

    def _differences(self, clean: Resume, made: Resume) -> list[Mismatch]:
        theirs, ours, alignment = clean.run, made.run, Alignment(clean.alignment.skipped, made.alignment.skipped)
        ended = theirs.ending == "finished", ours.ending == "finished"
        findings = compare_runs(theirs.trace, ours.trace, alignment, ended)
        point = dataclasses.replace(clean.point, index=alignment.start)
        for found in outputs.compare(self.ground.bench, theirs, ours, point, alignment).differences[:1]:
            index = found.version[1]
            findings.add(Mismatch("later-checkpoints", None, index, theirs.trace.lead.steps_before(index), found.key))
        return [mismatch for mismatch in findings.having("failed") if mismatch.check not in BY_EFFECT]


def _first_pass(made: Resume) -> Pass:
    passes = made.run.trace.lead.passes
    return passes[min(made.alignment.skipped, len(passes) - 1)]


def _weights(one: Pass) -> set[int]:
    return set(one.prints["parameters"].values()) if "parameters" in one.prints else set()


def _told(mismatch: Mismatch, steps_before: int = 0) -> str:
    return f"first to differ, at step {mismatch.step + steps_before}: {mismatch}" + f" on rank {mismatch.rank}" * bool(
        mismatch.rank
    )
