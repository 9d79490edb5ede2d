"""What `certify` and `verify` say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samerun.certificates.requirements import Requirement
from samerun.reports import style
from samerun.reports.digest import Case, Digest, digest_of
from samerun.text import columns, command_line, counted, listed, printable

if TYPE_CHECKING:
    from samerun.certificates.certifying import Certification
    from samerun.certificates.verifying import Verification


def _rows(requirements: list[Requirement]) -> str:
    lines = zip(requirements, columns([(it.name, it.detail) for it in requirements]), strict=True)
    return "\n".join(f"  {style.status(it.status)} {printable(line)}" for it, line in lines)


def _outcome(result: Certification, policy: str) -> str:
    if result.verdict == "passed":
        signed = f"Certificate: {result.certificate}" if result.certificate else "Pass --key for a certificate."
        return f"the job meets the policy {policy}. {signed}"
    verb = "does not meet" if result.verdict == "failed" else "was not shown to meet"
    undrilled = ", and was not drilled" if result.policy.families and not result.drill else ""
    return f"the job {verb} the policy {policy}{undrilled}. No certificate was written."


def render_certification(result: Certification, policy: str) -> str:
    word = style.verdict(result.verdict, "CERTIFIED" if result.certificate else "")
    return f"{word}: {printable(_outcome(result, policy))}\n\n{_rows(result.requirements)}"


def digest_of_certification(result: Certification, policy: str) -> Digest:
    parts = [digest_of(record) for record in (result.check, result.drill) if record]
    return Digest(
        "certify",
        result.exit_status,
        result.verdict,
        _outcome(result, policy),
        result.check.command,
        findings=[finding for part in parts for finding in part.findings],
        cases=[Case(it.name, it.status, it.detail) for it in result.requirements],
        notes=[note for part in parts for note in part.notes],
        seconds=sum(part.seconds for part in parts),
    )


def render_verification(found: Verification) -> str:
    word, claim = style.verdict(found.verdict), found.claim
    if claim is None:
        return f"{word}: no key that you gave signed this certificate as it stands."
    faults = {part: [it.detail for it in found.faults if it.part == part] for part in ("code", "evidence", "policy")}
    unchanged = "not compared" if found.code_files is None else f"{counted(found.code_files, 'file')}, unchanged"
    facts = {
        "signed": f"{claim.issued_at}, by {found.signer}",
        "command": command_line(claim.command),
        "policy": "; ".join([found.profile or "the signer's own, in policy.json", *faults["policy"]]),
        "code": listed(faults["code"]) or unchanged,
        "evidence": listed(faults["evidence"]) or f"{counted(len(claim.evidence), 'file')}, unchanged",
        "note": found.other_environment and f"This is another environment: {listed(found.other_environment)}.",
    }
    wrong = " and the ".join(part for part in faults if faults[part])
    headline = f"the signature holds, but not the {wrong}" if wrong else "a key that you trust certified this job"
    rows = "\n".join(f"  {label:<9}{printable(fact)}" for label, fact in facts.items() if fact)
    return f"{word}: {headline}\n\n{rows}\n\n{_rows(claim.requirements)}"
