"""A short summary in GitHub's Markdown, for a pull request or a job's page."""

import re
from collections import Counter

from samerun.errors import Exit
from samerun.reports.digest import VERBATIM, Digest, Finding
from samerun.text import printable

MOST_FINDINGS, MOST_CASES, LONGEST_TEXT = 10, 20, 600
_MARKS = {Exit.PASSED: "✅", Exit.FAULT: "❌"}


def render_markdown(digest: Digest) -> str:
    tally = Counter(case.status for case in digest.cases)
    failed = [case for case in digest.cases if case.status in ("failed", "unknown")]
    rows = [_row(case.name, case.status, case.detail or "") for case in failed[:MOST_CASES]]
    is_cut = digest.findings[MOST_FINDINGS:] or failed[MOST_CASES:]
    blocks = [
        f"### {_MARKS.get(digest.status, '⚠️')} samerun {digest.kind}: {digest.verdict}",
        f"**{digest.verdict.upper()}** {_text(digest.headline)}",
        digest.command and f"    {_line(digest.command)}",
        digest.reason and _text(digest.reason),
        *map(_finding, digest.findings[:MOST_FINDINGS]),
        rows and "\n".join(["| check | status | detail |", "| --- | --- | --- |", *rows]),
        ", ".join(f"{count:,} {status}" for status, count in tally.items()),
        is_cut and "Not all are listed here. The JSON has the rest.",
        *(f"> {_text(note)}" for note in digest.notes[:MOST_FINDINGS]),
    ]
    return "\n\n".join(str(block) for block in blocks if block) + "\n"


def _finding(finding: Finding) -> str:
    label = ", ".join(filter(None, [finding.rule, finding.standing]))
    rows = {**finding.lines, **finding.facts, "fix": finding.fix}
    items = [
        f"- {_text(name)}: {_code(_line(text)) if name in VERBATIM else _text(text)}"
        for name, text in rows.items()
        if text
    ]
    return "\n".join([f"#### {_text(finding.summary)} ({_text(label)})", *items])


def _row(*cells: str) -> str:
    """A table is split into cells before any code span is read."""
    return "| " + " | ".join(_text(cell).replace("|", "\\|") for cell in cells) + " |"


def _line(text: str) -> str:
    return " ".join(printable(text[:LONGEST_TEXT]).split()) + "…" * (len(text) > LONGEST_TEXT)


def _text(text: str) -> str:
    """A word that could be markup, a link, a mention or an emoji goes in a code span, where none of those is read."""
    return re.sub(r"\S+", lambda word: _word(word[0]), _line(text))


def _word(word: str) -> str:
    inner = word.lstrip("(")
    core = inner.rstrip(",:;." if "(" in inner else "),:;.")
    if not core or re.fullmatch(r"[^\W_]+([-',][^\W_]+|\.\d+)*", core):
        return word
    return word.removesuffix(inner) + _code(core) + inner.removeprefix(core)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return fence + space + text + space + fence
