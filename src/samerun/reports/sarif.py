"""SARIF 2.1.0, with each finding on the user's own line."""

import json
import os
import urllib.parse
from pathlib import Path
from typing import Any

from samerun.errors import Exit
from samerun.reports.digest import Digest, Finding
from samerun.text import printable


def render_sarif(digest: Digest) -> str:
    import importlib.metadata  # Only here: it would slow the start of every check.

    findings = digest.findings
    if digest.status != Exit.PASSED and not any(finding.level == "error" for finding in findings):
        # An empty list would read as a clean job.
        summary = " ".join(filter(None, [f"{digest.verdict}: {digest.headline}.", digest.reason]))
        findings = [*findings, Finding(digest.verdict.replace(" ", "-"), summary)]
    rules = [{"id": f"{digest.kind}/{rule}"} for rule in dict.fromkeys(finding.rule for finding in findings)]
    run = {
        "tool": {"driver": {"name": "samerun", "version": importlib.metadata.version("samerun"), "rules": rules}},
        "invocations": [{"executionSuccessful": digest.status != Exit.COULD_NOT_RUN, "exitCode": digest.status}],
        "results": [_result(finding, digest) for finding in findings],
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(finding: Finding, digest: Digest) -> dict[str, Any]:
    lines = [
        {"physicalLocation": place, "message": _message(label)}
        for label, where in finding.lines.items()
        if (place := _place(*where.rpartition(":")[::2]))
    ]
    # Code scanning rejects a result with no place, so one with no line goes on the job's script.
    files = [{"physicalLocation": place} for word in digest.subject[1:] + digest.subject[:1] if (place := _place(word))]
    label = f" ({finding.standing})" if finding.standing else ""
    facts = [f"{name.capitalize()}: {text}" for name, text in {**finding.facts, "fix": finding.fix}.items() if text]
    return {
        "ruleId": f"{digest.kind}/{finding.rule}",
        "level": finding.level,
        "message": _message("\n".join([finding.summary + label, *facts])),
        "locations": (lines or files)[:1],
        "relatedLocations": [{"id": number, **line} for number, line in enumerate(lines[1:])],
    }


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads braces as placeholders and `[text](target)` as a link."""
    return {"text": printable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _place(name: str, line: str = "") -> dict[str, Any] | None:
    """Only in the user's own files, named from the root of their repository."""
    here, path = Path.cwd(), Path(os.path.abspath(name))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    if not os.path.exists(path) or root not in path.parents or "site-packages" in path.parts:
        return None
    artifact = {"uri": urllib.parse.quote(os.fsencode(path.relative_to(root))), "uriBaseId": "%SRCROOT%"}
    return {"artifactLocation": artifact, "region": {"startLine": max(int(line), 1) if line.isdecimal() else 1}}
