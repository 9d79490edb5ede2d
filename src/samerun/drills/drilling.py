"""`drill`, from start to end."""

import contextlib
import functools
import time
from collections.abc import Callable

from samerun.drills import checksums, disk_full, recovery, restores
from samerun.drills.causes import Cause
from samerun.drills.crashes import Crashes
from samerun.drills.damage import Damage
from samerun.drills.ground import Ground, seconds_since
from samerun.drills.oracle import Judged, Oracle, State
from samerun.drills.preempt import Preemption
from samerun.drills.record import DAMAGES, FAMILIES, Drill, DrillResult, Family, Recovery
from samerun.drills.settings import DrillSettings
from samerun.drills.tally import Case, Skip, Tally, Trial
from samerun.drills.workers import NOT_APPLICABLE, Workers
from samerun.errors import SamerunError
from samerun.jobs import logs
from samerun.jobs import tracer as tracing
from samerun.jobs.job import Job
from samerun.jobs.workspace import Workspace
from samerun.settings import Settings
from samerun.trials.bench import Bench, Progress
from samerun.trials.noise import DETERMINISTIC_NOTE

NEED_TRACING = ("kill-in-save", "power-loss", "disk-full")


def run_drill(job: Job, settings: DrillSettings, progress: Progress) -> DrillResult:
    started, obstacle = time.monotonic(), tracing.obstacle()
    limits = Settings(steps=settings.steps, timeout=settings.timeout, fork=settings.fork)
    with contextlib.nullcontext() if obstacle else tracing.Tracer() as tracer, Workspace(job) as workspace:
        workspace.trace = tracer.attach if tracer else None
        try:
            result = _drill(Ground.prepare(Bench(workspace, limits, progress), settings, tracer), obstacle)
        finally:
            kept = logs.keep(workspace)
    result.logs, result.seconds = kept, round(seconds_since(started), 2)
    return result


def _drill(ground: Ground, obstacle: str | None) -> DrillResult:
    tally = Tally(ground, Oracle(ground))
    self_tests = _self_tests(tally)
    crashes, timed = Crashes(tally), None
    if not tally.findings and ground.settings.timed and not ground.settings.cases:
        timed = _time_recovery(tally)
    for family in ground.settings.families:
        try:
            if any(found.slug in ("does-not-resume", "out-of-memory") for found in tally.findings.values()):
                raise Skip("the job does not resume even from an undamaged checkpoint")
            if obstacle and family in NEED_TRACING:
                tally.families.append(Family(name=family, status="unknown", reason=obstacle))
                continue
            tally.run_family(family, _cases_of(family, tally, crashes)())
            if family == "kill-in-save":
                crashes.confirm()
        except Skip as skip:
            tally.families.append(Family(name=family, status="skipped", reason=str(skip)))
    result = _summarise(tally, self_tests, obstacle)
    result.recovery = timed
    return result


def _cases_of(family: str, tally: Tally, crashes: Crashes) -> Callable[[], list[Case]]:
    if family in DAMAGES:
        return functools.partial(Damage(tally).cases, family)
    return {
        "kill-in-save": crashes.kills,
        "power-loss": crashes.power_losses,
        "disk-full": lambda: disk_full.cases(tally),
        "kill-in-restore": lambda: restores.cases(tally),
        "preempt": lambda: Preemption(tally).cases(),
        "workers": lambda: Workers(tally).cases(),
    }[family]


def _self_tests(tally: Tally) -> list[Drill]:
    """A drill that would pass or fail anything at all fails itself."""
    ground, point, tree = tally.ground, tally.ground.point, tally.ground.bench.workspace.tree
    tests = []
    with tree.temporarily():
        ruined = point.snapshot
        for name in {name for earlier in ground.points for name in earlier.files if name in ruined}:
            ruined = checksums.rewritten(tree, ruined, name, b"no checkpoint")
        lead = ground.control.trace.lead
        before = lead.index_after(lead.steps_before(ground.aligned(point).start) - 1)
        for label, what, state in (
            ("sound", "nothing is damaged", State(point.snapshot, point.save.index, point)),
            ("ruined", "every checkpoint is overwritten", State(ruined, point.save.index, point)),
            ("misdated", "a checkpoint is passed off as a step older", State(point.snapshot, before, point)),
        ):
            judged = tally.oracle.judge(f"self-test/{label}", state)
            is_right = judged.outcome != "unknown" and (judged.outcome == "recovered") == (label == "sound")
            case = f"self-test/{label}"
            tests.append(Drill(family="self-test", outcome=judged.outcome, passed=is_right, case=case, what=what))
            tests[-1].detail = judged.detail
            if label == "sound" and judged.outcome in ("refused", "lost"):
                _blame_loading(tally, judged)
                break
    return tests


def _blame_loading(tally: Tally, judged: Judged) -> None:
    ground, point = tally.ground, tally.ground.point
    slug = "out-of-memory" if judged.run and judged.run.ending == "interrupted" else "does-not-resume"
    cause = Cause(slug, ground.bench.workspace.shown(point.checkpoint), ground.line_reading(point.checkpoint))
    trial = Trial(judged, point.snapshot, lambda: cause)
    tally.run_case(Case("kill-in-restore", "undamaged", "nothing is damaged", lambda _: trial, real=True))


def _time_recovery(tally: Tally) -> Recovery | None:
    run, timed = recovery.measure(tally.ground)
    if run.ending == "interrupted":
        _blame_loading(tally, Judged("refused", tally.oracle.stoppage(run), run=run))
    elif timed is None:
        tally.notes.append("No recovery time is given: the first update of a fresh process could not be validated.")
    return timed


def _summarise(tally: Tally, self_tests: list[Drill], obstacle: str | None) -> DrillResult:
    ground, workspace = tally.ground, tally.ground.bench.workspace
    unknown = set(ground.settings.cases) - {drill.case for drill in tally.drills}
    if unknown and not tally.findings and not obstacle:
        advice = "Give the options and the command of the drill that named it."
        raise SamerunError("no-such-case", f"This job has no case {min(unknown)}.", advice)
    for family in tally.families:
        _grade(family, [drill for drill in tally.drills if drill.family == family.name])
    doubts = [f"{family.name}: {family.reason}." for family in tally.families if family.status == "unknown"]
    if obstacle and any(family.reason == obstacle for family in tally.families):
        left = ", ".join(family for family in FAMILIES if family not in NEED_TRACING)
        doubts.insert(0, f"No save was seen from within, as {obstacle}. The coverage that is left: {left}.")
    blind = [f"The self-test in which {t.what} came out {t.outcome}." for t in self_tests if not t.passed]
    if not any(family.status == "passed" for family in tally.families):
        doubts.append("No family that was asked for applies to this job.")
    is_failed = bool(tally.findings) and not (blind and self_tests[1:])
    return DrillResult(
        verdict="failed" if is_failed else "inconclusive" if blind or doubts else "passed",
        reason=None if is_failed else next(iter(blind or doubts), None),
        command=list(workspace.job.command),
        baseline="clean-resume" if tally.oracle.divergence else "control",
        families=tally.families,
        findings=list(tally.findings.values()),
        drills=tally.drills,
        self_tests=self_tests,
        grace_seconds=ground.settings.preemption.grace if "preempt" in ground.settings.families else None,
        notes=[*_notes(tally), *tally.notes],
        framework=ground.control.trace.framework,
        kills=ground.kills,
    )


def _grade(family: Family, drills: list[Drill]) -> None:
    unjudged = [drill for drill in drills if drill.outcome == "unknown"]
    if any(not drill.passed and drill.outcome != "unknown" for drill in drills):
        family.status = "failed"
    elif unjudged:
        family.status, family.reason = "unknown", unjudged[0].detail
    elif not drills and family.status == "passed":
        family.status = "skipped"
        family.reason = NOT_APPLICABLE if family.name == "workers" else "none of its faults could be made"


def _notes(tally: Tally) -> list[str]:
    ground, workspace, notes = tally.ground, tally.ground.bench.workspace, []
    if ground.bench.deterministic:
        notes.append(DETERMINISTIC_NOTE)
    if (divergence := tally.oracle.divergence) and not any(d.case.endswith("/undamaged") for d in tally.drills):
        part = ", and only on its restored state, as two such resumes differ" if tally.oracle.unsteady else ""
        notes.append(
            f"The job diverges even from a good checkpoint: {divergence} differs at step {divergence.step}. It was "
            f"judged against its own clean resume{part}. samerun check finds the cause."
        )
    if workspace.resumes_by_name() and set(NEED_TRACING) & set(ground.settings.families):
        notes.append(
            "After a crash, {checkpoint} was the newest complete one. Whatever restarts the job must tell too."
        )
    if unseen := [name for one in ground.recorded for name in one.disk.unseen]:
        name = workspace.shown(unseen[0])
        notes.append(f"{name} changed without a write call, as through mmap, and was taken to be written at once.")
    if moved := [effect.call.other for one in ground.recorded for effect in one.disk.moved_in]:
        notes.append(
            f"{workspace.shown(moved[0])} is written in the temporary folder, and then moved. That is one rename only "
            "while both are on one file system, as they were here. Otherwise it is a copy, which a kill can tear."
        )
    return notes
