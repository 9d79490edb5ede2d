"""Gather what the runs of a check showed into its result."""

import itertools

from samerun.checking.timeline import timeline_of
from samerun.diagnosis.diagnose import Explanation
from samerun.gate.catalogue import BY_EFFECT
from samerun.gate.epochs import account, has_same_samples
from samerun.gate.findings import Findings, Mismatch
from samerun.gate.live_state import UNNAMED_COPY
from samerun.gate.verdict import checks_of, verdict_of
from samerun.result import Point, Result
from samerun.text import counted
from samerun.trials import noise as noises
from samerun.trials.bench import Bench
from samerun.trials.points import KINDS
from samerun.trials.resume import Resume
from samerun.trials.tour import Tour

_CHECK_OF_KIND = {
    "rng.torch": ("restored-rng-torch", "restored-rng-cuda"),
    "rng.python": ("restored-rng-python",),
    "rng.numpy": ("restored-rng-numpy",),
    "mode": ("restored-modes",),
    "gradients": ("restored-gradients",),
    "scaler": ("restored-scaler",),
    "scheduler": ("restored-scheduler",),
}


def summarise(bench: Bench, tour: Tour, explanation: Explanation, noise: noises.Noise | None = None) -> Result:
    control = tour.control
    resumes = sorted(tour.resumes, key=lambda one: (one.point.index, one.point.parent is not None))
    findings = [_of_the_kill(tour), *(one.findings for one in resumes)]
    offered = {kind for point in (*tour.offered, *(one.point for one in resumes)) for kind in point.kinds}
    if tour.resumes[0].failure:
        offered.add("resume of a resume")  # Not tried, as what that resume saves is of another run.
    to_blame = _to_blame(tour, explanation)
    result = Result(
        verdict="same",
        evidence="bitwise",
        command=list(bench.workspace.job.command),
        checks=checks_of(findings, list(control.trace.ranks), to_blame),
        points=[_point(bench, tour, one) for one in resumes],
        kinds_not_offered=[kind for kind in KINDS if kind not in offered],
        causes=explanation.causes,
        diagnosis=explanation.diagnosis,
        without_effect=list(dict.fromkeys(name for one in resumes for name in one.without_effect)),
        notes=_notes(bench, tour),
        framework=control.trace.framework,
        control_steps=control.trace.lead.steps,
        control_finished=control.ending == "finished",
        kills=sum(one.point.parent is not None for one in resumes),
    )
    result.timeline = timeline_of(tour, list(zip(resumes, result.points, strict=True)), to_blame)
    doubts = [mismatch for found in findings for mismatch in found.having("unknown")]
    if tour.failing:
        _diverged(bench, tour, result)
    elif noise:
        _noisy(bench, tour, noise, doubts, result)
    elif doubts:
        result.verdict, result.evidence, result.reason = "inconclusive", "none", _reason(doubts[0])
    return result


def _of_the_kill(tour: Tour) -> Findings:
    findings, victim, lead = Findings(), tour.resumes[0], tour.control.trace.lead
    if victim.took_checkpoint:
        saved = [0, *(point.step for point in tour.offered)]
        gap = max(later - earlier for earlier, later in itertools.pairwise(saved))
        redone = max(one.point.step + 1 - lead.step_of(one.alignment.start) for one in tour.resumes)
        findings.made.add(("steps-lost", None))
        findings.details["steps-lost"] = f"a kill costs up to {counted(gap + redone, 'step')}"
    trainers = {process.hello.pid for process in victim.run.trace.trainers if process.hello}
    if any(one.point.parent for one in tour.resumes) and trainers <= victim.run.killed:
        findings.made.add(("real-kill", None))
        findings.details["real-kill"] = f"SIGKILL in step {lead.step_of(victim.reached - 1)}"
    elif not tour.failing:
        point = victim.point
        findings.add(Mismatch("real-kill", None, point.index, point.step, "no resume followed a real kill", "unknown"))
    return findings


def _to_blame(tour: Tour, explanation: Explanation) -> set[str]:
    if explanation.is_proved or not tour.failing:
        return {check for cause in explanation.causes for check in _CHECK_OF_KIND.get(cause.kind, ())}
    differing = tour.failing[0].findings.having("harmless")
    return {found.check for found in differing if found.check in BY_EFFECT and found.detail}


def _point(bench: Bench, tour: Tour, one: Resume) -> Point:
    lead = tour.control.trace.lead
    last = lead.steps_before(one.reached - (one.run.ending != "finished")) if one.reached > one.point.index else 0
    shown = one.point.shown(bench)
    verdict = verdict_of(one.findings)
    return Point(one.point.step, shown, one.point.kinds, max(last, one.point.step), verdict, bool(one.point.parent))


def _diverged(bench: Bench, tour: Tour, result: Result) -> None:
    failing = tour.failing[0]
    failure = failing.failure
    assert failure
    result.verdict, result.first_divergent_step = "diverged", failure.step
    result.first_difference = str(failure) + (
        f" on rank {failure.rank}" if len(tour.control.trace.ranks) > 1 and failure.rank is not None else ""
    )
    if failing.findings.failed("batches"):
        runs = tour.control.trace, failing.run.trace, failing.alignment
        result.data = None if has_same_samples(*runs) else account(*runs)
    accept, diagnosis = set(bench.settings.accept), result.diagnosis
    is_all_of_it = diagnosis is not None and diagnosis.identical_steps is not None and diagnosis.note is None
    # Only one point is diagnosed, so the others must have failed in no other way.
    seen = {mismatch.check for mismatch in failing.findings.having("failed")}
    is_alike = all(one.failure and one.failure.check in seen for one in tour.failing)
    mild = all(cause.severity == "reproducibility" and accept & {cause.kind, cause.severity} for cause in result.causes)
    result.accepted = is_all_of_it and is_alike and mild


def _noisy(bench: Bench, tour: Tour, noise: noises.Noise, doubts: list[Mismatch], result: Result) -> None:
    noisy = f"The job does not repeat itself, even in torch's deterministic mode: noise enters in {noise.entry}."
    exact = "The restored state, the batches and the learning rates are exact."
    if noise.unsteady & {"batches", "learning-rates"}:
        exact = "The restored state is exact."
    result.verdict, result.evidence = "inconclusive", "none"
    result.reason = f"{noisy} {exact} To judge the rest by weaker evidence, pass --tolerance or --repeats."
    if blind := [doubt for doubt in doubts if doubt.check in ("observed", "real-kill", "new-process")]:
        result.reason = f"{noisy} {_reason(blind[0])}"
    elif weakly := noises.judge_weakly(bench, tour):
        result.evidence, passed, measured = weakly
        result.verdict = "same" if passed else "diverged"
        result.reason = f"{noisy} {exact} Beyond that, {measured}. This is not proof."


def _reason(doubt: Mismatch) -> str:
    if doubt.detail == UNNAMED_COPY:
        return (
            f"At the last step, {UNNAMED_COPY} differs, as an average would that is not restored. Raise --steps "
            "until the job writes it to a file, or expose it with samerun.adapt."
        )
    if doubt.check == "live-state":
        return (
            f"{doubt.detail} differs at the last step. It has had no effect yet, but it may be state that steers "
            "training. Raise --steps to see whether it comes to have one."
        )
    return f"Not all could be checked: {doubt.detail}."


def _notes(bench: Bench, tour: Tour) -> list[str]:
    workspace, control, notes = bench.workspace, tour.control, []
    if every := workspace.job.save_every:
        made = control.trace.notes("save-every")
        notes.append(
            f"--save-every made {made[0]} save every {counted(every, 'step')}, which the job does not do by itself."
            if made
            else "--save-every had no effect: it needs Trainer, or Lightning with a ModelCheckpoint."
        )
    if bench.deterministic and not any(one.findings.having("unknown") for one in tour.resumes):
        notes.append(noises.DETERMINISTIC_NOTE)
    if hidden := sorted(
        str(path.relative_to(workspace.origin))
        for path in workspace.hidden
        if path.is_relative_to(workspace.origin) and path.exists()
    ):
        notes.append(f"Kept out of the job's sight: {', '.join(hidden[:5])}{', ...' if hidden[5:] else ''}.")
    if blocked := sorted({use.path for use in control.trace.files("blocked")}):
        notes.append(f"The job was kept from changing {blocked[0]}, and went on. --output gives it a stand-in.")
    if tour.passed_over:
        others = " or ".join(map(workspace.shown, tour.passed_over))
        notes.append(f"The job does not resume from {others}. If it should, say so with --checkpoint.")
    if control.trace.notes("upload"):
        notes.append("Uploads to the Hugging Face Hub were withheld.")
    last = control.saves[-1]
    if (
        control.trace.framework == "Hugging Face Trainer"
        and last.index > control.index
        and tour.candidate.found_in(bench, last)
    ):
        notes.append("The last checkpoint has no step after it, and was not tried. Trainer may train one more from it.")
    return notes
