"""From the findings of every resume to one list of checks."""

from collections.abc import Collection

from samerun.gate.catalogue import CHECKS, PROCESS
from samerun.gate.findings import Findings, Mismatch
from samerun.result import Check, Status, Verdict

_WORST_FIRST: tuple[Status, ...] = ("failed", "unknown", "harmless")


def verdict_of(findings: Findings) -> Verdict:
    if findings.first_failure:
        return "diverged"
    return "inconclusive" if findings.having("unknown") else "same"


def checks_of(all_findings: list[Findings], ranks: list[int], to_blame: Collection[str]) -> list[Check]:
    """`to_blame` are the checks judged by effect that turned out to have one."""
    checks = []
    for name in CHECKS:
        made = {rank for findings in all_findings for check, rank in findings.made if check == name}
        for rank in [None] if name in PROCESS or not made or None in made else ranks:
            found = [f.mismatches[name, rank] for f in all_findings if (name, rank) in f.mismatches]
            check = Check(name, "passed" if rank in made else "skipped", rank if len(ranks) > 1 else None)
            if found:
                worst = min(found, key=_badness)
                check.status = "failed" if name in to_blame else worst.status
                check.step, check.detail = worst.step, worst.detail or None
            else:
                check.detail = next((f.details[name] for f in all_findings if name in f.details), None)
            checks.append(check)
    return checks


def _badness(mismatch: Mismatch) -> tuple[int, int]:
    return _WORST_FIRST.index(mismatch.status), mismatch.index
