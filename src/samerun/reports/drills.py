"""A drill's result, for a person at a terminal or reading a CI log."""

from collections import Counter

import click

from samerun.drills.record import Drill, DrillResult, Family, Finding, Recovery
from samerun.reports import style
from samerun.reports.style import row
from samerun.text import counted, printable


def render(result: DrillResult, every_drill: bool = False) -> str:
    sections = [[headline(result)], row("why", result.reason)]
    sections += [_finding(finding, result.drills) for finding in result.findings]
    sections.append([line for family in result.families for line in _family(family, result.drills, every_drill)])
    sections += [_preemption(result.drills), _recovery(result.recovery), _coverage(result.families)]
    sections.append([line for note in result.notes for line in row("note", note)])
    tests = f"{sum(test.passed for test in result.self_tests)} of {len(result.self_tests)} self-tests right"
    tally = f"{counted(len(result.drills), 'drill')}, {counted(result.kills, 'real kill')}, {tests}"
    return style.joined([*sections, style.footer(f"{tally}, {result.seconds:.1f} s.", result.report, result.logs)])


def headline(result: DrillResult) -> str:
    word = style.verdict(result.verdict)
    if result.verdict == "failed":
        failed = sum(len(finding.cases) for finding in result.findings)
        return (
            f"{word}: {failed} of {counted(len(result.drills), 'drill')}, from {counted(len(result.findings), 'cause')}"
        )
    if result.verdict == "inconclusive":
        return f"{word}: not all that was asked for could be judged"
    return f"{word}: the job recovered from each crash, and recovered from or refused all damage"


def _finding(finding: Finding, drills: list[Drill]) -> list[str]:
    first = next(drill for drill in drills if drill.case == finding.cases[0])
    seen = f"{counted(len(finding.cases), 'drill')} of {', '.join(finding.families)}: {', '.join(finding.outcomes)}"
    return [
        *row("cause", f"{finding.summary}{f', at {finding.where}' if finding.where else ''}  [{finding.slug}]"),
        *row("seen", seen + ("; confirmed on a running job" if finding.confirmed else ""), f"first: {told(first)}"),
        *row("fix", finding.fix),
        *row("files", finding.state),
        f"  {click.style('replay ', bold=True)} {printable(finding.replay)}",
    ]


def told(drill: Drill) -> str:
    return f"{drill.what}: {drill.outcome}" + (f" ({drill.detail})" if drill.detail else "")


def _family(family: Family, drills: list[Drill], every_drill: bool) -> list[str]:
    own = [drill for drill in drills if drill.family == family.name]
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in Counter(d.outcome for d in own).most_common())
    sampled = f" ({family.tried} of {family.possible:,} states)" if family.coverage else ""
    oracles = {drill.oracle for drill in own if drill.oracle and family.name == "workers"}
    text = family.reason or outcomes + sampled + "".join(f"; judged by {oracle}" for oracle in sorted(oracles))
    lines = [f"  {style.status(family.status)}{family.name:<18}{printable(text)}"]
    return lines + [printable(f"            {drill.case}  {told(drill)}") for drill in own if every_drill]


def _preemption(drills: list[Drill]) -> list[str]:
    lines = []
    for drill in (drill for drill in drills if drill.saved_in_time is not None):
        margin = f", with {drill.margin_seconds:.1f} s to spare" if drill.margin_seconds is not None else ""
        lost = f"; {counted(drill.steps_lost, 'step')} lost" if drill.steps_lost is not None else ""
        saved = f"saved in time{margin}" if drill.saved_in_time else "did not save"
        lines.append(f"{drill.what}: {saved}{lost}; {drill.outcome}")
    return row("preempt", *lines)


def _recovery(recovery: Recovery | None) -> list[str]:
    if recovery is None:
        return []
    seen = [f"{stage.name} {duration(stage.seconds)}" for stage in recovery.stages if stage.seconds is not None]
    unseen = [stage.name for stage in recovery.stages if stage.seconds is None and stage.name != "other"]
    beside = [f"{s.name} {duration(s.overlapped_seconds)}" for s in recovery.stages if s.overlapped_seconds]
    lines = row(
        "time",
        f"{duration(recovery.seconds)} to the first validated update: {', '.join(seen)}",
        f"in other threads, and not added: {', '.join(beside)}" if beside else None,
        f"not seen as stages of their own: {', '.join(unseen)}" if unseen else None,
    )
    if recovery.loading_bytes and recovery.steady_bytes:
        loading, steady = (f"{size / 2**20:,.0f} MiB" for size in (recovery.loading_bytes, recovery.steady_bytes))
        lines += row("memory", f"a peak of {loading} while loading, and {steady} in training")
    if recovery.interval_seconds is not None and recovery.save_seconds is not None:
        mtbf = f"a failure every {duration(recovery.mtbf_seconds)}" + " (assumed; see --mtbf)" * recovery.mtbf_assumed
        every = f"{duration(recovery.interval_seconds)} ({counted(recovery.interval_steps or 1, 'step')})"
        lines += row("save", f"every {every}, given {duration(recovery.save_seconds)} a save and {mtbf}")
    return lines


def duration(seconds: float) -> str:
    for unit, size in (("h", 7200), ("min", 120)):
        if seconds >= size:
            return f"{seconds * 2 / size:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _coverage(families: list[Family]) -> list[str]:
    lines = [
        f"{name}: {found.draws} states were drawn at random. A fault in {found.fault_rate:.0%} of states is missed "
        f"with a chance of {found.chance_missed:.2f}."
        for name, found in ((family.name, family.coverage) for family in families)
        if found
    ]
    caveat = "That assumes independent draws and one common rate, and means nothing otherwise. --states 0 tries all."
    return row("sampled", *lines, caveat) if lines else []
