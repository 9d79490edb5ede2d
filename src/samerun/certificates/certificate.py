"""A certificate's folder: the signed statement, and the evidence that it binds by digest."""

import importlib.metadata
import os
import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from samerun.certificates import CERTIFICATE, CHECK, DRILL, ENVIRONMENT, FILES, JOB, POLICY
from samerun.certificates.envelope import Envelope, Resource, Statement
from samerun.certificates.keys import Key
from samerun.certificates.policy import Policy
from samerun.certificates.requirements import Requirement
from samerun.credentials import redacted_command
from samerun.drills.record import DrillResult
from samerun.errors import SamerunError
from samerun.files import read_saved, replace
from samerun.jobs.job import Job
from samerun.record import to_json
from samerun.result import Result

PREDICATE_TYPE = "urn:samerun:certificate:v1"


class Claim(Struct, kw_only=True, rename="camel"):
    """The statement's predicate. Its subject is the code."""

    issued_at: str
    command: list[str]
    requirements: list[Requirement]
    code_globs: tuple[str, ...]
    evidence: list[Resource]


def environment() -> dict[str, str]:
    # Of two copies of a package, the first on the path is the one that is imported.
    installed = (found.metadata for found in reversed(list(importlib.metadata.distributions())))
    packages = {str(found["Name"]).lower(): found["Version"] for found in installed if "Name" in found}
    system = {"python": platform.python_version(), "platform": f"{platform.system()}-{platform.machine()}"}
    return system | dict(sorted(packages.items()))


def evidence_of(job: Job, policy: Policy, check: Result, drill: DrillResult | None) -> dict[str, bytes]:
    command = _without_credentials(job.command)
    described = {
        "command": command,
        "resume": _without_credentials(job.resuming),
        "checkpoint": job.checkpoint,
        "output": list(map(str, job.outputs)),
        "save-every": job.save_every,
    }
    records: dict[str, object] = {JOB: described, ENVIRONMENT: environment(), POLICY: policy}
    for name, result in ((CHECK, check), (DRILL, drill)):
        if result:
            records[name] = msgspec.structs.replace(result, command=command, logs=None, report=None)
    return {name: to_json(record) for name, record in records.items()}


def claim_of(job: Job, policy: Policy, requirements: list[Requirement], evidence: dict[str, bytes]) -> Claim:
    return Claim(
        issued_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        command=_without_credentials(job.command),
        requirements=requirements,
        code_globs=policy.code,
        evidence=[Resource.of(name, contents) for name, contents in evidence.items()],
    )


def _without_credentials(words: Sequence[str]) -> list[str]:
    """A certificate is made to be passed around."""
    return [redacted_command(word, words) for word in words]


def read_envelope(path: Path) -> Envelope:
    try:
        return msgspec.json.decode(read_saved(path), type=Envelope)
    except (OSError, ValueError, RecursionError) as error:
        raise SamerunError("bad-certificate", f"{path} is not a certificate: {error}.") from None


def expect_replaceable(folder: Path) -> None:
    """Only an earlier certificate's files are ever written over."""
    names = {name for name in os.listdir(folder) if not name.startswith(".")} if folder.exists() else set()
    if names and not (CERTIFICATE in names and names <= set(FILES)):
        raise SamerunError("bad-out", f"{folder} holds files that are not a certificate's.", "Pass another --out.")
    if names:
        read_envelope(folder / CERTIFICATE)


def issue(folder: Path, code: list[Resource], claim: Claim, evidence: dict[str, bytes], key: Key) -> Path:
    envelope = Envelope.around(Statement(subject=code, predicate_type=PREDICATE_TYPE, predicate=claim), key)
    for name, contents in {CERTIFICATE: to_json(envelope), **evidence}.items():
        replace(folder / name, contents)
    if DRILL not in evidence:
        (folder / DRILL).unlink(missing_ok=True)
    return folder / CERTIFICATE
