"""What `inspect` and `diff` print: a screenful, with the rest left to the JSON."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import click

from samerun.formats.parts import Part
from samerun.reports import style
from samerun.text import counted, printable, size

if TYPE_CHECKING:
    from samerun.formats.checkpoint import Finding
    from samerun.formats.comparison.differences import Comparison
    from samerun.formats.inspection.describe import Inspection, PartSummary

MOST_OF_A_KIND = 5
LONGEST_LINE = 300
CAPABILITIES = {
    "weights_only": "enough to run the model, not to go on training it",
    "training_state": "training can go on, though perhaps not as the same run",
    "replay_oriented": "it holds the kinds of state that an exact resume needs",
}


def render_inspection(report: Inspection) -> str:
    headline = style.verdict(report.verdict, "FAULTY" if report.faults else "NO FAULT FOUND")
    held = f"{report.format}, {size(report.bytes)} in {counted(report.files, 'file')}"
    sections = [
        [f"{headline}  {_line(report.path)}" + (f" ({_line(held)})" if report.format else "")],
        [*_findings("fault", report.faults, "red"), *_findings("warning", report.warnings, "yellow")],
        *([_contents(report), _consequences(report)] if report.format else []),
        _rows("note", _first_few(report.notes)),
    ]
    if report.format:
        sections.append(["  Only `samerun check` can prove that a job resumes from it as the same run."])
    return style.joined(sections)


def _contents(report: Inspection) -> Iterator[str]:
    yield from _rows(
        "run", [", ".join(filter(None, [report.run, _pairs({"step": report.step, "epoch": report.epoch})]))]
    )
    for part in Part:
        if part in report.parts:
            yield from _rows(part, [_part(part, report.parts[part])])
        elif part not in (Part.SCALER, Part.CONFIG, Part.OTHER):
            yield from _rows(part, ["none"])
    yield from _rows("metrics", [_pairs(report.metrics)])
    yield from _rows("versions", [_pairs(report.versions)])
    yield from _rows("topology", [_pairs(report.topology)])
    yield from _rows("opaque", [_some([name.rpartition(".")[2] for name in report.opaque_classes])])


def _part(part: Part, summary: PartSummary) -> str:
    counts = [counted(summary.scalars, "scalar")] if summary.scalars else []
    if summary.tensors:
        elements = [counted(summary.elements, "element")] if part is Part.MODEL else []
        details = ", ".join([*elements, _some(summary.dtypes), size(summary.bytes)])
        counts.insert(0, f"{counted(summary.tensors, 'tensor')} ({details})")
    is_named = part not in (Part.MODEL, Part.OPTIMIZER, Part.SCHEDULER)
    return ", ".join(counts) + (f" in {_some(summary.saved_as)}" if is_named else "")


def _consequences(report: Inspection) -> Iterator[str]:
    if report.capability:
        yield from _rows("capability", [f"{report.capability}: {CAPABILITIES[report.capability]}"])
    yield from _rows("resume loses", report.cannot_reproduce)
    if report.integrity == "verified":
        detail = ": everything matches the digests in its manifest"
    elif report.integrity == "damaged":
        detail = ""
    elif report.data_read:
        detail = ": no manifest of digests covers it"
        detail += f", though its {counted(report.checksums, 'zip CRC')} hold" if report.checksums else ""
    else:
        detail = ": only its headers were read"
    yield from _rows("integrity", [report.integrity + detail])


def _findings(label: str, findings: list[Finding], colour: str) -> Iterator[str]:
    for slug in dict.fromkeys(finding.slug for finding in findings):
        lines = [f"{finding.message} [{slug}]" for finding in findings if finding.slug == slug]
        yield from _rows(label, _first_few(lines), colour)


def comparison_headline(result: Comparison) -> str:
    compared = (
        f"{counted(result.tensors_compared, 'tensor')} ({size(result.bytes_compared)}) "
        f"and {counted(result.scalars_compared, 'scalar')}"
    )
    word = style.verdict(result.verdict)
    if result.verdict == "same":
        close = f"{result.within_tolerance:,} only within the tolerance"
        return f"{word}  {compared}, {close if result.within_tolerance else 'bit for bit'}"
    if result.verdict == "different":
        count = counted(len(result.differences), "difference")
        return f"{word}  {count}, after comparing {compared}"
    return f"{word}  too little to compare: {compared}"


def render_comparison(result: Comparison) -> str:
    sections: list[Iterable[str]] = [
        [comparison_headline(result)],
        [
            f"  {side}  {_line(f'{path} ({kind})')}"
            for side, path, kind in zip("AB", result.paths, result.formats, strict=True)
        ],
    ]
    for kind, group in itertools.groupby(result.differences, lambda difference: difference.kind):
        lines = [f"{difference.key}: {difference.detail}" for difference in group]
        title = click.style(f"  {kind.replace('-', ' ')} ({len(lines):,})", fg="red")
        sections.append([title, *(f"    {_line(line)}" for line in _first_few(lines))])
    sections.append([f"  note  {_line(note)}" for note in _first_few(result.notes, 8)])
    return style.joined([*sections, style.footer("", result.report)])


def _line(text: str) -> str:
    """Text from a file can neither drive the terminal nor pass for a line of the report."""
    return printable(text if len(text) <= LONGEST_LINE else f"{text[:200]}...{text[-90:]}").replace("\n", "\\n")


def _rows(label: str, lines: Iterable[str], colour: str | None = None) -> Iterator[str]:
    for place, line in enumerate(filter(None, lines)):
        title = f"{'' if place else label:<13}"
        yield f"  {click.style(title, fg=colour) if colour else title} {_line(line)}"


def _first_few(lines: list[str], most: int = MOST_OF_A_KIND) -> list[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most:,} more; --json lists all"]


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_OF_A_KIND] + ["..."] * (len(names) > MOST_OF_A_KIND))


def _pairs(values: Mapping[str, object]) -> str:
    known = {name: value for name, value in values.items() if value is not None}
    return _some(
        [f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}" for name, value in known.items()]
    )
