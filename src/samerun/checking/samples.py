"""`check --compare samples`, from the control to the result."""

from collections import Counter
from collections.abc import Collection
from typing import get_args

from samerun.errors import SamerunError
from samerun.gate.samples.account import Account
from samerun.gate.samples.compare import Doubt, Fault, Outcome, compare, judge_alone, never_issued
from samerun.gate.samples.fates import account_for, in_order
from samerun.gate.samples.history import Id, Leg
from samerun.result import Check, Point, Result, SampleAccount, Verdict
from samerun.text import counted, listed
from samerun.trials.control import how_it_ended, how_it_failed
from samerun.trials.points import points_of
from samerun.trials.resume import blind_spot
from samerun.trials.samples.bench import SampleBench
from samerun.trials.samples.lines import Line, Tour, ending_of

_DOUBTS: dict[Doubt, str] = {
    "never issued": "A resume names {}, which no run issued.",
    "unresolved": "The job stopped with {} still unresolved. Call ledger.restored(ids) on resuming, to say what it "
    "holds, or let the job run through its data.",
    "passed over": "The job was cut short before a resume had trained on {}, which the uninterrupted run had. "
    "Let the job finish, to see whether they come later.",
    "other": "A resume trained on {}, which the uninterrupted run had not reached. Let the job run through its data, "
    "to see whether it comes out even.",
    "stuck": "A resume held {} to the end without training on them, far longer than any sample waits otherwise.",
    "abandoned": "The job issues {} and never trains on them. If that is meant, call ledger.dropped(ids, reason).",
}


def check_samples(bench: SampleBench) -> Result:
    control = bench.control()
    leg = Leg(control.name, bench.calls(control))
    due = Account.of([leg])
    if bench.by_ledger and (unknown := never_issued(due)):
        raise SamerunError(
            "never-issued",
            f"The job's ledger names {_some(unknown)}, which it never issued.",
            "Call ledger.issued(ids) first, with the same ids: 7 and '7' are two samples.",
        )
    tour = Tour(bench, control, leg, due)
    tour.take()
    alone = judge_alone(due, bench.settings.max_lag)
    saving = _effect_of_saving(tour) if bench.settings.no_save else None
    return _summarise(tour, alone, saving)


def _effect_of_saving(tour: Tour) -> Outcome:
    bench, control = tour.bench, tour.control
    run = bench.without_saves(tour.due.passes if control.ending == "killed" else None)
    if run.ending in ("failed", "hung") or points_of(bench, run, tour.candidate):
        did = {"failed": how_it_ended(run), "hung": "hung"}.get(run.ending, "still saved checkpoints")
        raise SamerunError("bad-no-save", f"With the words of --no-save, the job {did}.", run.log_tail())
    due = Account.of([Leg(run.name, bench.calls(run))])
    return compare(due, tour.due, ending_of(run, control, due, tour.due), bench.settings.max_lag)


def _summarise(tour: Tour, alone: Outcome, saving: Outcome | None) -> Result:
    bench, control = tour.bench, tour.control
    failing = min((line for line in tour.lines if line.fails), key=lambda line: len(line.points), default=None)
    result = Result(
        verdict="same",
        evidence="samples",
        command=list(bench.workspace.job.command),
        checks=[],
        points=[point for line in tour.lines for point in _points(tour, line)],
        samples=SampleAccount(),
        notes=_notes(tour),
        framework=control.trace.framework,
        control_steps=control.trace.lead.steps,
        control_finished=control.ending == "finished",
        kills=sum(line.kills for line in tour.lines),
    )
    if alone.faults:
        _diverged(tour, alone, [tour.leg], "The uninterrupted run itself", result)
    elif saving and saving.faults:
        _diverged(tour, saving, [tour.leg], "Against a run that never saves, the uninterrupted run", result)
    elif failing:
        _resume_diverged(tour, failing, result)
    elif doubt := _doubt(tour, alone, saving):
        result.verdict, result.reason = "inconclusive", doubt
    result.checks = _checks(tour, result, saving)
    return result


def _diverged(tour: Tour, outcome: Outcome, legs: list[Leg], who: str, result: Result) -> None:
    step_of, faulty = tour.control.trace.lead.step_of, set().union(*outcome.faults.values())
    result.verdict, result.samples = "diverged", account_for(outcome.faults, legs, step_of)
    faults = ", ".join(f"{len(outcome.faults[kind]):,} {kind}" for kind in get_args(Fault) if kind in outcome.faults)
    result.first_difference, result.reason = "the samples", f"{who} trains on other samples than it should: {faults}."
    later = [(call, leg) for leg in legs for call in (leg.calls if leg.cut is None else leg.rolled_back)]
    steps = (call.index + leg.offset for call, leg in later if call.verb == "trained" and faulty.intersection(call.ids))
    result.first_divergent_step = step_of(min(steps, default=legs[-1].offset))


def _resume_diverged(tour: Tour, line: Line, result: Result) -> None:
    run, point = line.runs[-1], line.points[0]
    again = f", killed and resumed {counted(len(line.points) - 1, 'more time')}," if line.points[1:] else ""
    checkpoint = point.shown(tour.bench)
    who = f"Resumed from {checkpoint} (saved at step {point.step}){again or ','} the job"
    if line.outcome.faults:
        _diverged(tour, line.outcome, line.legs, who, result)
    else:
        result.verdict, result.first_difference = "diverged", "the resume's exit"
        result.first_divergent_step = tour.control.trace.lead.step_of(line.account.passes)
        result.reason = f"{who} failed: {how_it_failed(run)}."
    if run.trace.lead.passes and line.runs[1].read.isdisjoint(point.files):
        result.notes.insert(0, "The resume never read its checkpoint. Say how the job resumes with --resume.")


def _doubt(tour: Tour, alone: Outcome, saving: Outcome | None) -> str | None:
    if tour.bench.by_ledger and len(tour.due.trained) < 2:
        return "The job trained on fewer than two samples."
    if not tour.bench.by_ledger and len(tour.due.trained) < max(2, *(len(call.ids) / 2 for call in tour.leg.calls)):
        return "The rows of the job's batches cannot be told apart. Name its samples with samerun.ledger."
    doubts = [*(_doubt_of_line(tour, line) for line in tour.lines), _doubt_of_outcome(alone)]
    if saving and (doubt := _doubt_of_outcome(saving)):
        doubts.append(f"Taking the run that saves as a resume of one that does not: {doubt}")
    if not any(line.kills for line in tour.lines):
        doubts.append("No resume followed a real kill.")
    return next(filter(None, doubts), None)


def _doubt_of_line(tour: Tour, line: Line) -> str | None:
    run = line.runs[-1]
    if run.ending == "hung":
        waits = f" It may be waiting for {_some(line.account.missing)}." if line.account.missing else ""
        seconds = tour.bench.settings.timeout
        return f"The {run.name} took no step for {seconds:.0f} s.{waits} If it is only slow, set --timeout."
    if not tour.bench.by_ledger and (blind := next(filter(None, map(blind_spot, line.runs)), None)):
        return f"Not all could be checked: {blind}."
    if not line.is_sure:
        return (
            "A resume trains again on the last steps before its checkpoint. Another thread or process wrote that, so "
            "it may rightly hold an earlier step. Call ledger.trained(ids, version=step) to show which."
        )
    if line.ending == "interrupted":
        return f"The {run.name} did not end where the uninterrupted run did."
    return _doubt_of_outcome(line.outcome)


def _doubt_of_outcome(outcome: Outcome) -> str | None:
    return next(
        (text.format(_some(outcome.doubts[kind])) for kind, text in _DOUBTS.items() if kind in outcome.doubts), None
    )


def _points(tour: Tour, line: Line) -> list[Point]:
    """The resumes of a line stand or fall together."""
    verdict: Verdict = "diverged" if line.fails else "inconclusive" if _doubt_of_line(tour, line) else "same"
    step_of, points = tour.control.trace.lead.step_of, []
    for number, (point, saver, leg) in enumerate(zip(line.points, line.legs, line.legs[1:], strict=False)):
        step = step_of(saver.offset + (saver.cut or 0)) - 1
        last = step_of(leg.offset + line.runs[number + 1].index)
        kinds = ["resume of a resume" if number else "work in flight" if line.account.carried else "nothing in flight"]
        kinds = kinds if number or tour.bench.by_ledger else point.kinds
        points.append(Point(step, point.shown(tour.bench), kinds, max(step, last), verdict, number > 0))
    return points


def _checks(tour: Tour, result: Result, saving: Outcome | None) -> list[Check]:
    checks = [Check("real-kill", "passed" if result.kills else "unknown")]
    crashed = next((line.runs[-1] for line in tour.lines if line.runs[-1].ending == "failed"), None)
    checks.append(
        Check("resume-exit", "failed" if crashed else "passed", detail=how_it_failed(crashed) if crashed else None)
    )
    for kind in get_args(Fault):
        ids = getattr(result.samples, kind)
        checks.append(
            check := Check(f"samples-{kind}", "failed" if ids else "passed", detail=_some(ids) if ids else None)
        )
        if kind == "stale" and not tour.due.lags:
            check.status = "skipped"
        elif not ids and (crashed or result.verdict == "inconclusive"):
            check.status = "unknown"
    checks.append(check := Check("saving-undisturbed", "passed" if saving else "skipped"))
    if saving and (saving.faults or saving.doubts):
        check.status = "failed" if saving.faults else "unknown"
    return checks


def _notes(tour: Tour) -> list[str]:
    notes = []
    if not tour.bench.by_ledger:
        notes.append(
            "The job makes no ledger call, so a sample is a row of a batch, numbered from 0 in the order that the "
            "uninterrupted run first trained on it. A row with other padding or augmentation is another sample."
        )
    if tour.bench.settings.max_lag is not None and not tour.due.lags:
        notes.append("--max-lag had no effect: it needs weight versions in ledger.trained, and in issued or ready.")
    line = max(tour.lines, key=lambda line: len(line.account.carried.intersection(line.account.dropped)))
    avoidable = line.account.carried.intersection(line.account.dropped, tour.due.trained)
    drops = (call for leg in line.legs[1:] for call in leg.calls if call.verb == "dropped")
    if reasons := Counter(call.text for call in drops if avoidable.intersection(call.ids)):
        why = listed([reason or "no reason given" for reason in reasons])
        notes.append(f"A resume dropped {_some(avoidable)} on purpose ({why}), which the uninterrupted run trained on.")
    return notes


def _some(ids: Collection[Id]) -> str:
    return f"{counted(len(ids), 'sample')} ({listed([repr(one) for one in in_order(ids)])})"
