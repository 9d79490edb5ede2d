"""A file of a job's known gaps, and a result held against it."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from samerun import bars
from samerun.drills.record import DrillResult
from samerun.errors import Exit, SamerunError
from samerun.files import read_saved, replace
from samerun.gate.catalogue import IMMUNE_TO_NOISE
from samerun.record import to_json
from samerun.result import AgainstBaseline, Result
from samerun.text import counted

UNEXPLAINED = "a divergence that no experiment explained in full"
"""It could hide any other fault, so it is never a known gap."""


class Baseline(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    samerun_baseline: Literal[1]
    check: list[str] = []
    drill: list[str] = []


class Seen(NamedTuple):
    gaps: list[str]
    is_complete: bool
    families: set[str] | None = None
    """Those that a drill judged. The baseline's gaps in any other are left alone."""

    def covers(self, gap: str) -> bool:
        return self.families is None or gap.partition(":")[0] in self.families


def read(path: Path, to_update: bool = False) -> Baseline:
    if to_update and not os.path.lexists(path):
        return Baseline(1)
    try:
        return msgspec.json.decode(read_saved(path), type=Baseline)
    except (OSError, ValueError, RecursionError) as error:
        advice = "Name a file that --update-baseline wrote, or a new one for it to write."
        raise SamerunError("bad-baseline", f"{path} is not a baseline: {error}.", advice) from None


def hold(result: Result | DrillResult, path: Path, bar: bars.Bar = "no-loss", update: bool = False) -> AgainstBaseline:
    """Set `against_baseline`, which then decides the result's exit status."""
    baseline, seen = read(path, update), _of_check(result) if isinstance(result, Result) else _of_drill(result)
    known: list[str] = getattr(baseline, result.kind)
    if update and seen.is_complete and UNEXPLAINED not in seen.gaps:
        known[:] = sorted({*seen.gaps, *(gap for gap in known if not seen.covers(gap))})
        replace(path.resolve(), to_json(baseline))
        result.notes.append(f"{path} now lists {counted(len(known), 'known gap')} for {result.kind}.")
    elif update:
        result.notes.append(f"{path} was left as it is, as not all could be judged or explained.")
    standing = bars.judge(seen.gaps, [gap for gap in known if seen.covers(gap) and gap != UNEXPLAINED], bar)
    # A gap may seem closed only because it was not reached.
    closed = standing.closed if seen.is_complete and UNEXPLAINED not in seen.gaps else []
    status = Exit.PASSED if seen.is_complete else Exit.INCONCLUSIVE
    if standing.regressions or (standing.fails and closed):
        status = Exit.FAULT
    result.against_baseline = AgainstBaseline(status, standing.regressions, standing.known_gaps, closed)
    lists = {"Regressions": standing.regressions, "Known gaps": standing.known_gaps, "Closed gaps": closed}
    result.notes += [f"{title}: {'; '.join(gaps)}." for title, gaps in lists.items() if gaps]
    return result.against_baseline


def worded(held: AgainstBaseline) -> str:
    word = {Exit.PASSED: "PASSED", Exit.FAULT: "FAILED"}.get(held.status, "INCONCLUSIVE")
    counts = f"{counted(len(held.regressions), 'regression')}, {counted(len(held.known_gaps), 'known gap')}"
    closed = f", {len(held.closed):,} closed. Record that with --update-baseline" if held.closed else ""
    return f"{word} against the baseline: {counts}{closed}."


def _of_check(result: Result) -> Seen:
    """Gaps are named without lines or steps, which move."""
    if result.verdict == "inconclusive":
        return Seen([], False, set())
    if result.verdict == "same" or result.accepted:
        return Seen([], True)
    if result.samples:
        faults = ("lost", "repeated", "unexpected", "stale")
        return Seen([f"samples: {fault}" for fault in faults if getattr(result.samples, fault)] or [UNEXPLAINED], True)
    gaps = [": ".join(filter(None, (cause.kind, cause.variable))) for cause in result.causes if cause.confirmed]
    # Only one point is diagnosed. These checks show a fault of another kind at any of the rest.
    gaps += [f"fails {it.name}" for it in result.checks if it.status == "failed" and it.name in IMMUNE_TO_NOISE]
    is_explained = result.diagnosis and result.diagnosis.identical_steps and not result.diagnosis.note
    return Seen(gaps if is_explained else [*gaps, UNEXPLAINED], True)


def _of_drill(result: DrillResult) -> Seen:
    slugs = {case: f" [{finding.slug}]" for finding in result.findings for case in finding.cases}
    failed = [drill for drill in result.drills if not drill.passed and drill.outcome != "unknown"]
    gaps = [f"{drill.family}: {drill.outcome}{slugs.get(drill.case, '')}" for drill in failed]
    is_in_doubt = (
        result.verdict == "inconclusive"
        or any(family.status == "unknown" for family in result.families)
        or any(drill.outcome == "unknown" for drill in result.drills)
        or not all(test.passed for test in result.self_tests)
    )
    judged = {family.name for family in result.families if family.status in ("passed", "failed")}
    return Seen(gaps or [UNEXPLAINED] * (result.verdict == "failed"), bool(judged) and not is_in_doubt, judged)
