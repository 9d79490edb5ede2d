"""`certify`, from start to end."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from samerun.certificates import certificate, requirements
from samerun.certificates.code import code_of
from samerun.certificates.keys import Key
from samerun.certificates.policy import Policy
from samerun.certificates.requirements import Requirement, Verdict
from samerun.checking import run_check
from samerun.drills.drilling import run_drill
from samerun.drills.record import DrillResult
from samerun.drills.settings import DrillSettings
from samerun.errors import SamerunError
from samerun.jobs.job import Job
from samerun.record import Record
from samerun.result import Result
from samerun.settings import Settings
from samerun.trials.bench import Progress


@dataclass
class Signing:
    key: Key
    folder: Path
    other_outputs: list[Path]
    """Files that the same command writes, which are no part of the code."""


class Certification(Record, kw_only=True):
    version: int = 1
    kind: Literal["certify"] = "certify"
    verdict: Verdict
    requirements: list[Requirement]
    certificate: str | None = None
    policy: Policy
    check: Result
    drill: DrillResult | None


def run_certify(
    job: Job, policy: Policy, settings: Settings, signing: Signing | None, progress: Progress
) -> Certification:
    if signing is None:
        return _try(job, policy, settings, progress)
    certificate.expect_replaceable(signing.folder)
    outputs = [signing.folder, *signing.other_outputs]
    code = code_of(job, policy.code, outputs)
    tried = _try(job, policy, settings, progress)
    if tried.verdict == "passed":
        if changed := set(code) ^ set(code_of(job, policy.code, outputs)):
            problem = f"{min(file.name for file in changed)} changed while the job was being tested."
            raise SamerunError("code-changed", problem, "Nothing was signed. Certify it again.")
        evidence = certificate.evidence_of(job, policy, tried.check, tried.drill)
        claim = certificate.claim_of(job, policy, tried.requirements, evidence)
        tried.certificate = str(certificate.issue(signing.folder, code, claim, evidence, signing.key))
    return tried


def _try(job: Job, policy: Policy, settings: Settings, progress: Progress) -> Certification:
    settings = dataclasses.replace(
        settings,
        compare="samples" if policy.evidence == "samples" else "bitwise",
        tolerance=policy.tolerance,
        repeats=policy.repeats,
    )
    check, drill = run_check(job, settings, progress), None
    found = [requirements.of_check(policy, check)]
    if policy.families and found[0].status == "passed":
        drill = run_drill(job, _drill_settings(policy, settings), progress)
        found += requirements.of_drill(policy, drill)
    verdict = requirements.verdict_of(found)
    return Certification(verdict=verdict, requirements=found, policy=policy, check=check, drill=drill)


def _drill_settings(policy: Policy, settings: Settings) -> DrillSettings:
    return DrillSettings(
        only=policy.families,
        states=policy.states,
        notice=policy.notice or DrillSettings.notice,
        grace=policy.grace_seconds,
        steps=settings.steps,
        timeout=settings.timeout,
        fork=settings.fork,
        forge="manifest" in policy.drills,
        timed=policy.longest_recovery_seconds is not None,
    )
