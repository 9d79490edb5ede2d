"""The sandbox's page: the runs, their signed evidence, and two instruments."""

import base64

import msgspec

from samerun.certificates.envelope import Envelope, Resource, Statement
from samerun.certificates.keys import Key
from samerun.record import to_json
from samerun.reports.page import render
from samerun.sandbox.runs import Runs

PREDICATE_TYPE = "urn:samerun:sandbox:v1"
"""Not a certificate's, so that it can never pass for one."""


def render_sandbox(runs: Runs, key: Key | None) -> str:
    """Without a `key`, it is signed with one that is then forgotten."""
    signer, evidence = key or Key.generate(), msgspec.json.encode(runs)
    subject = [Resource.of("evidence.json", evidence)]
    envelope = Envelope.around(Statement(subject=subject, predicate_type=PREDICATE_TYPE, predicate={}), signer)
    files = {"evidence": evidence, "envelope": to_json(envelope), "key": signer.public_bytes}
    return render(
        "sandbox.html",
        "samerun.sandbox",
        runs=runs,
        files={name: base64.b64encode(contents).decode() for name, contents in files.items()},
        fingerprint=signer.id,
        is_own_key=key is not None,
    )
