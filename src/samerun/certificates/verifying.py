"""Whether a certificate is a trusted signer's, and still true of the files that are here."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from samerun.certificates import CERTIFICATE, ENVIRONMENT, POLICY
from samerun.certificates.certificate import PREDICATE_TYPE, Claim, environment, read_envelope
from samerun.certificates.code import SOURCES, digest_of, files_of
from samerun.certificates.envelope import PAYLOAD_TYPE, Resource, Statement
from samerun.certificates.keys import Key
from samerun.certificates.policy import PROFILES, Policy, read_policy
from samerun.errors import SamerunError
from samerun.record import Record, to_json


class Fault(Struct):
    part: Literal["signature", "policy", "evidence", "code"]
    detail: str


class Verification(Record, kw_only=True):
    version: int = 1
    kind: Literal["verify"] = "verify"
    verdict: Literal["valid", "invalid"] = "invalid"
    faults: list[Fault]
    signer: str | None = None
    claim: Claim | None = None
    """None unless the signature holds."""
    profile: str | None = None
    """The built-in one that the policy is, going by its digest."""
    code_files: int | None = None
    """None if the code was not compared."""
    other_environment: list[str] = []
    """How this one differs from that which was certified. It fails nothing: a reader's is seldom the job's."""


def verify(path: Path, trusted: Sequence[Key], code: Path | None, policy: Policy | None) -> Verification:
    path = path / CERTIFICATE if path.is_dir() else path
    envelope = read_envelope(path)
    signer = envelope.signer(trusted)
    if signer is None:
        return Verification(faults=[Fault("signature", "it was altered, or was signed with another key")])
    statement = _statement(path, envelope.payload_type, envelope.body)
    claim = statement.predicate
    found = Verification(faults=[], signer=signer.id, claim=claim)
    found.profile = next((name for name in PROFILES if _is_of(read_policy(name), claim)), None)
    if policy and not _is_of(policy, claim):
        found.faults.append(Fault("policy", "it was issued under another policy than the one asked for"))
    if changes := list(_changes(path.parent, claim.evidence)):
        found.faults += [Fault("evidence", change) for change in changes]
    else:
        then, now = msgspec.json.decode((path.parent / ENVIRONMENT).read_bytes(), type=dict[str, str]), environment()
        differing = (name for name in then if then[name] != now.get(name))
        found.other_environment = [f"{name} was {then[name]}, and is {now.get(name, 'absent')}" for name in differing]
    if code:
        found.code_files = len(statement.subject)
        changes = [*_changes(code, statement.subject), *_additions(code, statement.subject, claim.code_globs)]
        found.faults += [Fault("code", change) for change in changes]
    found.verdict = "invalid" if found.faults else "valid"
    return found


def _statement(path: Path, payload_type: str, payload: bytes) -> Statement[Claim]:
    try:
        statement = msgspec.json.decode(payload, type=Statement[Claim])
        if (payload_type, statement.predicate_type) == (PAYLOAD_TYPE, PREDICATE_TYPE):
            return statement
    except ValueError:
        pass
    raise SamerunError("bad-certificate", f"{path} is signed, but is no certificate that this samerun reads.")


def _is_of(policy: Policy, claim: Claim) -> bool:
    return Resource.of(POLICY, to_json(policy)) in claim.evidence


def _changes(folder: Path, files: list[Resource]) -> Iterator[str]:
    for file in files:
        if not (folder / file.name).is_file():
            yield f"{file.name} is missing"
        elif digest_of(folder / file.name) != file.digest:
            yield f"{file.name} has changed"


def _additions(folder: Path, files: list[Resource], globs: Sequence[str]) -> Iterator[str]:
    """A new source file can change what an import finds. New JSON and YAML are mostly a job's outputs."""
    added = files_of(folder, globs) - {file.name for file in files}
    return (f"{name} is new" for name in sorted(added) if name.endswith(SOURCES))
