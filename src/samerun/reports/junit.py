"""JUnit XML, in the dialect of Ant that CI services read."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from samerun.errors import Exit
from samerun.reports.digest import Case, Digest, Finding, Standing
from samerun.text import printable

_ELEMENTS = {"failed": "failure", "unknown": "error", "skipped": "skipped"}
_OF_EXIT: dict[Exit, Standing] = {Exit.PASSED: "passed", Exit.FAULT: "failed"}


def render_junit(digest: Digest) -> str:
    """It holds a failure or an error exactly when the command's exit status is not 0."""
    name = f"samerun.{digest.kind}"
    suite = Element("testsuite", name=name, time=f"{digest.seconds:.3f}")
    verdict = Case("verdict", _OF_EXIT.get(digest.status, "unknown"), f"{digest.verdict}: {digest.headline}")
    story = [digest.command, verdict.detail, digest.reason, *map(_told, digest.findings)]
    for case in (verdict, *digest.cases):
        element = SubElement(suite, "testcase", classname=name, name=printable(case.name), time=f"{case.seconds:.3f}")
        said = printable(case.detail or case.status)
        if case.status == "passed":
            continue
        if case.status == "skipped" or digest.status == Exit.PASSED:
            SubElement(element, "skipped").text = said if case.status == "skipped" else f"accepted: {said}"
        else:
            text = printable("\n\n".join(filter(None, story))) if case is verdict else said
            SubElement(element, _ELEMENTS[case.status], message=said, type=case.status).text = text
    for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(total, str(len(list(suite.iter(tag)))))
    root = Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _told(finding: Finding) -> str:
    rows = {**finding.lines, **finding.facts, "fix": finding.fix}
    label = ", ".join(filter(None, [finding.rule, finding.standing]))
    return "\n".join([f"{finding.summary} [{label}]", *(f"  {name}: {text}" for name, text in rows.items() if text)])
