"""What every kind of result comes down to: a verdict, findings and test cases. Each format renders this."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import click

from samerun import baseline
from samerun.credentials import redacted_command
from samerun.drills import record as drills
from samerun.drills.record import DrillResult
from samerun.errors import Exit, SamerunError
from samerun.formats.comparison.differences import Comparison
from samerun.reports import drills as drill_words
from samerun.reports import samples, terminal
from samerun.reports.checkpoints import comparison_headline
from samerun.reports.records import Reported
from samerun.result import AgainstBaseline, Cause, Check, Result
from samerun.rl.record import Cell, MatrixResult
from samerun.text import command_line, counted, listed

VERBATIM = ("files", "replay")
"""The facts of a finding that are to be copied, not read."""

Standing = Literal["passed", "failed", "unknown", "skipped"]


@dataclass
class Finding:
    rule: str
    summary: str
    standing: str = ""
    """How sure it is, such as `confirmed`."""
    level: Literal["error", "warning", "note"] = "error"
    lines: dict[str, str] = field(default_factory=dict)
    """Each `FILE:LINE` by what happens there, the most to blame first."""
    facts: dict[str, str] = field(default_factory=dict)
    fix: str | None = None


@dataclass
class Case:
    name: str
    status: Standing
    detail: str | None = None
    seconds: float = 0.0


@dataclass
class Digest:
    kind: str
    status: Exit
    verdict: str
    headline: str
    subject: list[str] = field(default_factory=list)
    """The job's command, or the paths that were compared."""
    reason: str | None = None
    findings: list[Finding] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def command(self) -> str:
        return redacted_command(command_line(self.subject), self.subject)


def digest_of(record: Reported) -> Digest:
    match record:
        case Result():
            return _held(_of_check(record), record.against_baseline)
        case DrillResult():
            return _held(_of_drill(record), record.against_baseline)
        case Comparison():
            return _of_diff(record)
    return _of_matrix(record)


def _held(digest: Digest, held: AgainstBaseline | None) -> Digest:
    """A fault that the policy or a baseline accepts is only a warning."""
    if digest.status == Exit.PASSED or (held and not held.regressions):
        for finding in digest.findings:
            finding.level = "warning" if finding.level == "error" else finding.level
    if held:
        digest.reason = " ".join(filter(None, [baseline.worded(held), digest.reason]))
    if held and held.status == Exit.FAULT and not held.regressions:
        digest.verdict, digest.headline = "failed", f"a known gap has closed: {some(held.closed)}"
    return digest


def of_error(kind: str, error: SamerunError | OSError) -> Digest:
    """Without what follows the first line, which may quote the job's output."""
    return Digest(kind, Exit.COULD_NOT_RUN, "could not run", str(error).partition("\n")[0])


def some(names: Iterable[object]) -> str:
    return listed(list(map(str, names)))


def _known(pairs: dict[str, str | None]) -> dict[str, str]:
    return {label: text for label, text in pairs.items() if text}


def _after_verdict(headline: str) -> str:
    return click.unstyle(headline).partition(" ")[2].strip()


def _of_check(result: Result) -> Digest:
    findings = [_of_cause(cause, result) for cause in result.causes]
    if result.verdict == "diverged" and result.samples:
        facts = {label: lines[0] for label, *lines in samples.rows(result.samples)}
        findings.append(Finding("samples", result.reason or "the samples differ", facts=facts))
    elif result.verdict == "diverged" and not any(cause.confirmed for cause in result.causes):
        summary = f"the first thing to differ is {result.first_difference}" if result.first_difference else None
        findings.insert(0, Finding("diverged", summary or result.reason or "the resume is not the same run"))
    return Digest(
        "check",
        result.exit_status,
        result.verdict,
        _after_verdict(terminal.headline(result)),
        result.command,
        None if any(finding.summary == result.reason for finding in findings) else result.reason,
        findings,
        list(map(_of_named_check, result.checks)),
        terminal.notes(result),
        result.seconds,
    )


def _of_cause(cause: Cause, result: Result) -> Finding:
    if not cause.confirmed:
        return Finding(cause.kind, cause.summary, "a lead, not confirmed", "note")
    used = f"first used by {cause.first_used_by}" if cause.first_used_by else "first used"
    lines = _known({"spoiled": cause.spoiled_at, used: cause.first_used_at, "created": cause.created_at})
    if cause.where and cause.where not in lines.values():
        lines["where"] = cause.where
    facts: dict[str, str | None] = {"effect": terminal.weight(cause), "ranks": some(cause.ranks)}
    if result.diagnosis and (steps := result.diagnosis.identical_steps):
        what = "the other causes too" if result.causes[1:] else "nothing else"
        facts["proof"] = f"with it put back and {what}, steps {steps[0]:,} to {steps[1]:,} are bitwise identical"
    lines = dict(sorted(lines.items(), key=lambda line: line[1] != cause.where))
    return Finding(cause.kind, cause.summary, "confirmed", "error", lines, _known(facts), cause.fix)


def _of_named_check(check: Check) -> Case:
    name = check.name if check.rank is None else f"{check.name} (rank {check.rank})"
    step = None if check.step is None else f"step {check.step}"
    said = ": ".join(filter(None, ["differs, with no effect" * (check.status == "harmless"), step, check.detail]))
    return Case(name, "passed" if check.status == "harmless" else check.status, said)


def _of_drill(result: DrillResult) -> Digest:
    judged_against = ["The job diverges even from a good checkpoint, so each drill was judged against a clean resume."]
    return Digest(
        "drill",
        result.exit_status,
        result.verdict,
        _after_verdict(drill_words.headline(result)),
        result.command,
        result.reason,
        [_of_drill_finding(finding, result) for finding in result.findings],
        [_of_family(family, result) for family in result.families],
        [*judged_against * (result.baseline == "clean-resume"), *result.notes],
        result.seconds,
    )


def _of_drill_finding(finding: drills.Finding, result: DrillResult) -> Finding:
    failed = f"{counted(len(finding.cases), 'drill')} of {', '.join(finding.families)}: {', '.join(finding.outcomes)}"
    first = next((drill_words.told(drill) for drill in result.drills if drill.case in finding.cases[:1]), None)
    replay = redacted_command(finding.replay, result.command)
    facts = _known({"failed": failed, "first": first, "files": finding.state, "replay": replay})
    lines = _known({"where": finding.where})
    return Finding(finding.slug, finding.summary, "confirmed" * finding.confirmed, "error", lines, facts, finding.fix)


def _of_family(family: drills.Family, result: DrillResult) -> Case:
    own = [drill for drill in result.drills if drill.family == family.name]
    failed = [f"{drill.case} ({drill.outcome})" for drill in own if not drill.passed]
    said = f"{len(own) - len(failed):,} of {counted(len(own), 'drill')} passed" if own else None
    detail = "; ".join(filter(None, [said, f"not {some(failed)}" if failed else None, family.reason]))
    return Case(family.name, family.status, detail, sum(drill.seconds for drill in own))


def _of_diff(result: Comparison) -> Digest:
    findings = []
    for kind, group in itertools.groupby(result.differences, lambda difference: difference.kind):
        first, *others = group
        facts = _known({"also": some([other.key for other in others])})
        findings.append(Finding(str(kind), f"{first.key}: {first.detail}", facts=facts))
    cases = [Case(finding.rule, "failed", finding.summary) for finding in findings]
    headline = _after_verdict(comparison_headline(result))
    return Digest(
        "diff", result.exit_status, result.verdict, headline, list(result.paths), None, findings, cases, result.notes
    )


def _of_matrix(result: MatrixResult) -> Digest:
    cases = list(map(_of_cell, result.cells))
    findings = [
        Finding(cell.outcome, f"{case.name}: {case.detail}")
        for cell, case in zip(result.cells, cases, strict=True)
        if cell.fails
    ]
    gaps = sum(cell.outcome == "known-gap" for cell in result.cells)
    headline = f"{len(findings) or 'none'} of {counted(len(cases), 'cell')} failed"
    headline += f", with {counted(gaps, 'known gap')}" if gaps else ""
    return Digest("matrix", result.exit_status, result.verdict, headline, [], None, findings, cases, [], result.seconds)


def _of_cell(cell: Cell) -> Case:
    groups = {"lost": cell.lost, "repeated": cell.repeated, "unexpected": cell.unexpected, "now kept": cell.closed}
    said = [f"{fault}: {some(ids)}" for fault, ids in groups.items() if ids]
    error = cell.error and cell.error.strip().rpartition("\n")[2]
    status: Standing = "failed" if cell.fails else "skipped" if cell.outcome == "known-gap" else "passed"
    name = f"{cell.buffer}, {cell.scenario}, {cell.sampler} ({cell.bar})"
    return Case(name, status, "; ".join(filter(None, [cell.outcome, *said, error])))
