"""A check's result, for a person at a terminal or reading a CI log."""

from samerun.gate.catalogue import CHECKS
from samerun.probe.actions import Action, RestoreLoader, RestoreState, ShiftCounter
from samerun.reports import samples, style
from samerun.reports.style import row
from samerun.result import Cause, Point, Result
from samerun.text import counted, listed, printable

MOST_POINTS = 12
_WEIGHT = {"training": "harms the training", "reproducibility": "costs only reproducibility"}


def render(result: Result, every_check: bool = False) -> str:
    sections = [[headline(result)], row("why", result.reason) if result.reason else []]
    if result.samples:
        sections += [row(*texts) for texts in samples.rows(result.samples)]
    elif result.first_difference:
        sections.append(row("first", f"to differ: {result.first_difference}", _samples(result)))
    sections += [_cause(cause) for cause in result.causes]
    sections += [_diagnosis(result), _repair(result), _advice(result), _points(result), _checks(result, every_check)]
    sections.append([line for note in notes(result) for line in row("note", note)])
    tally = f"{counted(len(result.points), 'resume')}, {counted(result.kills, 'real kill')}, {result.seconds:.1f} s."
    return style.joined([*sections, style.footer(tally, result.report, result.logs)])


def notes(result: Result) -> list[str]:
    unused = result.without_effect
    return [*result.notes, *([f"Lost, with no effect so far: {listed(unused)}."] if unused else [])]


def weight(cause: Cause) -> str:
    return _WEIGHT[cause.severity] + (f": it {cause.effect}" if cause.effect else "")


def headline(result: Result) -> str:
    word = style.verdict(result.verdict)
    if result.samples and result.verdict != "inconclusive":
        return word + samples.headline(result)
    failing = next((point for point in result.points if point.verdict == "diverged"), None)
    if failing and result.first_divergent_step is not None:
        step = result.first_divergent_step
        when = ", the first step after" if step == failing.step + 1 else ", after"
        again = " a second time," if "resume of a resume" in failing.kinds else ""
        rest = f" at step {step}{when} resuming{again} from {failing.checkpoint} (saved at step {failing.step})"
        return word + printable(rest) + (", which the policy accepts" if result.accepted else "")
    if result.evidence in ("close", "statistical"):
        means = "a tolerance" if result.evidence == "close" else "the spread of repeated runs"
        return f"{word} by {means}, not by proof"
    if result.verdict == "inconclusive":
        return f"{word}: no fault was found, and sameness was not proved"
    first, last = (min(point.step for point in result.points) + 1, max(point.last_step for point in result.points))
    ending = "to the end of the job" if result.control_finished else "where the job was stopped"
    return f"{word}: every resume is bitwise identical to the uninterrupted run (steps {first}-{last}, {ending})"


def _samples(result: Result) -> str | None:
    data = result.data
    if data is None:
        return None
    altered = f", {data.altered:,} altered" if data.altered else ""
    return f"by step {data.last_step}: {counted(data.repeated, 'sample')} repeated, {data.skipped:,} skipped{altered}"


def _cause(cause: Cause) -> list[str]:
    ranks = f" on rank{'s' * (len(cause.ranks) > 1)} {listed(list(map(str, cause.ranks)))}" if cause.ranks else ""
    used = f"first used{f' by {cause.first_used_by}' if cause.first_used_by else ''} at {cause.first_used_at}"
    lines = [
        *([f"created at {cause.created_at}"] if cause.created_at else []),
        *([used] if cause.first_used_at else []),
    ]
    if not cause.confirmed:
        return row("lead", f"{cause.summary}  [{cause.kind}, not confirmed]")
    return [
        *row("cause", f"{cause.summary}{ranks}  [{cause.kind}, confirmed]", "; ".join(lines), weight(cause)),
        *row("fix", cause.fix),
    ]


def _diagnosis(result: Result) -> list[str]:
    found = result.diagnosis
    if found is None:
        return []
    ruled_out = f"Also differed, and ruled out: {listed(found.ruled_out)}." if found.ruled_out else None
    if found.identical_steps is None:
        return row("tried", found.note, ruled_out)
    first, last = found.identical_steps
    what = "that alone" if len(result.causes) == 1 else "all of these"
    steps = f"steps {first}-{last} are" if last > first else f"step {first} is"
    proof = f"With {what} put back, {steps} bitwise identical ({counted(found.experiments, 'experiment')})."
    return row("proof", proof, found.note, ruled_out)


def _repair(result: Result) -> list[str]:
    repair = result.repair
    if repair is None:
        return []
    actions = [action_taken(action) for action in repair.actions]
    if not repair.verified:
        return row("repair", "NOT verified.", *actions, repair.reason)
    use = f"Keep it on with: samerun run --repair {repair.file} -- COMMAND"
    return row("repair", "VERIFIED: killed again with it on, the job passed every check.", *actions, use)


def action_taken(action: Action) -> str:
    match action:
        case RestoreState(slot):
            return f"- capture {slot} at each save, and put it back on resuming"
        case RestoreLoader():
            return "- rebuild the DataLoader's iterator on resuming, and wind it on to the same batch"
        case ShiftCounter(slot, by=by):
            return f"- add {by} to {slot.name} on resuming"
    return "- let torch.load read NumPy arrays"


def _advice(result: Result) -> list[str]:
    advice = result.advice
    if advice is None:
        return []
    said = ", ".join(filter(None, (advice.kind, advice.action)))
    return row("advisor", f"{advice.status}{f': {said}' if said else ''}", advice.reason)


def _points(result: Result) -> list[str]:
    shown = sorted(result.points, key=lambda point: (point.verdict == "same", not point.after_kill))[:MOST_POINTS]
    rows = [_point(point) for point in result.points if point in shown]
    more = f"and {len(result.points) - len(rows)} more" if len(result.points) > len(rows) else None
    missing = f"never offered by the job: {', '.join(result.kinds_not_offered)}" if result.kinds_not_offered else None
    return row("points", *rows, more, missing)


def _point(point: Point) -> str:
    kinds = ", ".join([*point.kinds, *(["after SIGKILL"] if point.after_kill else [])])
    through = f" through step {point.last_step}" if point.verdict == "same" else ""
    return f"step {point.step} ({kinds}): {point.verdict}{through}"


def _checks(result: Result, every_check: bool) -> list[str]:
    if not every_check:
        failed = list(dict.fromkeys(check.name for check in result.checks if check.status == "failed"))
        passed = sum(check.status in ("passed", "harmless") for check in result.checks)
        return row("checks", f"{passed} passed" + (f"; failed: {', '.join(failed)}" if failed else ""))
    width = max(map(len, CHECKS))
    return [
        f"  {style.status(check.status)} {check.name:<{width}}"
        + printable(
            "".join(
                f"  {label}{value}"
                for label, value in (("rank ", check.rank), ("step ", check.step), ("", check.detail))
                if value is not None
            )
        ).rstrip()
        for check in result.checks
    ]
