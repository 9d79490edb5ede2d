"""Whether a check and a drill meet a policy. Pure functions of the three."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from samerun.certificates.policy import Policy
from samerun.drills.record import CRASHES, DrillResult, Family
from samerun.result import Result
from samerun.text import counted

Verdict = Literal["passed", "failed", "inconclusive"]
Status = Literal["passed", "failed", "unknown", "skipped"]
"""`skipped`: it does not apply, and the policy allows that. What is required and was skipped is `unknown`."""


class Requirement(Struct):
    name: str
    status: Status
    detail: str


def verdict_of(requirements: list[Requirement]) -> Verdict:
    statuses = {requirement.status for requirement in requirements}
    return "failed" if "failed" in statuses else "inconclusive" if "unknown" in statuses else "passed"


def of_check(policy: Policy, check: Result) -> Requirement:
    if check.verdict == "diverged":
        return Requirement("check", "failed", check.first_difference or "diverged")
    if check.verdict != "same":
        return Requirement("check", "unknown", check.reason or "inconclusive")
    if check.evidence not in ("bitwise", policy.evidence):
        return Requirement("check", "failed", f"the evidence is {check.evidence}, not {policy.evidence}")
    last = max((point.last_step for point in check.points), default=0)
    said = f"same, {check.evidence}: {counted(len(check.points), 'resume')}, through step {last}"
    return Requirement("check", "passed", said)


def of_drill(policy: Policy, drill: DrillResult) -> list[Requirement]:
    families = {family.name: family for family in drill.families}
    found = [_of_family(name, families.get(name), name in policy.drills, drill) for name in policy.families]
    found += _of_limits(policy, drill)
    if drill.baseline != "control":
        found.append(Requirement("drill", "failed", "the job diverged from a good checkpoint"))
    elif not all(test.passed for test in drill.self_tests):
        found.append(Requirement("drill", "unknown", "the drill failed a test of itself"))
    elif drill.verdict != "passed" and verdict_of(found) == "passed":
        found.append(Requirement("drill", "failed" if drill.verdict == "failed" else "unknown", drill.reason or ""))
    return found


def _of_family(name: str, family: Family | None, is_required: bool, drill: DrillResult) -> Requirement:
    own = [one for one in drill.drills if one.family == name]
    if family is None:
        return Requirement(name, "unknown", "it was not run")
    if family.status == "skipped":
        why = family.reason or "it does not apply"
        if is_required:
            return Requirement(name, "unknown", f"required, and skipped: {why}")
        return Requirement(name, "skipped", why)
    said = f"{sum(one.passed for one in own):,} of {counted(len(own), 'drill')} passed"
    sampled = f"sampled from {family.possible:,}" if family.possible > family.tried else None
    status = "unknown" if family.status == "passed" and not own else family.status
    return Requirement(name, status, "; ".join(filter(None, [said, sampled, family.reason])))


def _of_limits(policy: Policy, drill: DrillResult) -> Iterator[Requirement]:
    if policy.saved_in_time:
        answers = [one.saved_in_time for one in drill.drills if one.saved_in_time is not None]
        status: Status = "unknown" if not answers else "passed" if all(answers) else "failed"
        yield Requirement("saved-in-time", status, f"after {sum(answers)} of {counted(len(answers), 'notice')}")
    if policy.most_steps_lost is not None:
        lost = [one.steps_lost for one in drill.drills if one.family in CRASHES and one.steps_lost is not None]
        yield _within("most-steps-lost", max(lost, default=None), policy.most_steps_lost)
    if policy.longest_recovery_seconds is not None:
        seconds = drill.recovery.seconds if drill.recovery else None
        yield _within("longest-recovery-seconds", seconds, policy.longest_recovery_seconds)


def _within(name: str, measured: float | None, limit: float) -> Requirement:
    if measured is None:
        return Requirement(name, "unknown", "it could not be measured")
    return Requirement(name, "passed" if measured <= limit else "failed", f"{measured:g}, of at most {limit:g}")
