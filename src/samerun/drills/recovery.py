"""Time a real recovery in a fresh process, and from that say how often to save."""

import contextlib
import dataclasses
import itertools
import math
import statistics
import time
from pathlib import Path

from samerun.drills.ground import Ground, peak_memory
from samerun.drills.record import Recovery, Stage
from samerun.gate.alignment import agree
from samerun.jobs.run import Decision, Run
from samerun.jobs.trace import Process
from samerun.probe.events import Spent
from samerun.probe.hosts import local_pid

STAGES = (
    "process start",
    "allocation",
    "download or read",
    "validation",
    "resharding",
    "applying state",
    "input position",
    "first step",
    "other",
)
ASSUMED_MTBF_SECONDS = 24 * 3600.0
MOST_SPANS = 50


def measure(ground: Ground) -> tuple[Run, Recovery | None]:
    """Untraced and unforked. None unless its first update is that of the clean resume."""
    point, workspace = ground.points[0], ground.bench.workspace
    clean = ground.clean(point)
    until, first = clean.alignment.in_resume(clean.until), clean.alignment.skipped
    gaps: dict[int, float] = {}
    memory: list[int] = []
    released_at = 0.0

    def decide(run: Run) -> Decision:
        nonlocal released_at
        gaps[run.index] = run.last_pass_at - released_at
        if run.index in (first, first + 1, first + 2):
            memory.append(max(_take_peak(process) for process in run.trace.trainers))
        released_at = time.monotonic()
        return "kill" if run.index >= until else "go"

    trace, workspace.trace = workspace.trace, None
    try:
        bench = dataclasses.replace(ground.bench, drill="time")
        run = ground.run("timed recovery", point.snapshot, point, decide, bench, fork=False)
    finally:
        workspace.trace = trace
    ends = {rank: s.end for rank, p in run.trace.ranks.items() for s in p.all(Spent) if s.stage == "first step"}
    if not ends or not _is_validated(run, clean.run, first, exactly=clean.failure is None):
        return run, None
    launched = time.time() - (time.monotonic() - run.started)
    slowest = max(ends, key=lambda rank: _began(run.trace.ranks[rank], "first step"))
    recovery = Recovery(
        seconds=round(ends[slowest] - launched, 3),
        stages=critical_path(run.trace.ranks[slowest].all(Spent), launched, ends[slowest]),
        rank=slowest,
        loading_bytes=memory[0] or None,
        steady_bytes=memory[-1] if memory[1:] and memory[-1] else None,
        mtbf_seconds=ground.settings.mtbf or ASSUMED_MTBF_SECONDS,
        mtbf_assumed=ground.settings.mtbf is None,
    )
    saves = {save.index for save in run.saves if ground.tour.candidate.found_in(ground.bench, save)}
    _recommend(recovery, run, {index: gap for index, gap in gaps.items() if index > first}, saves)
    return run, recovery


def _take_peak(process: Process) -> int:
    """Since it was last taken."""
    assert process.hello
    peak = peak_memory(process.hello.pid)
    with contextlib.suppress(OSError):
        Path(f"/proc/{local_pid(process.hello.pid)}/clear_refs").write_text("5")
    return peak


def _is_validated(run: Run, clean: Run, first: int, exactly: bool) -> bool:
    ours, theirs = run.trace.lead, clean.trace.lead
    pairs = list(zip(ours.passes[first:], theirs.passes[first:], strict=False))[: ours.index_after(1) - first + 1]
    return len(pairs) > 1 and all(agree(a, b, "parameters") for a, b in (pairs if exactly else pairs[:1]))


def _began(process: Process, stage: str) -> float:
    return next((spent.start for spent in process.all(Spent) if spent.stage == stage), math.inf)


def critical_path(spent: list[Spent], launched: float, end: float) -> list[Stage]:
    """Each moment goes to the innermost stage that the training thread was in."""
    own = [one for one in spent if not one.in_background]
    loads = (one.start for one in own if one.stage not in ("process start", "input position"))
    loading = min(loads, default=end)
    own = [one for one in own if one.stage in STAGES]
    edges = sorted({launched, end, loading, *(min(max(t, launched), end) for one in own for t in (one.start, one.end))})
    spans: dict[str, list[tuple[float, float]]] = {name: [] for name in STAGES}
    waiting, entered = sorted(own, key=lambda one: (-one.start, one.end)), list[Spent]()
    for start, stop in itertools.pairwise(edges):
        while waiting and waiting[-1].start <= start:
            entered.append(waiting.pop())
        entered = [one for one in entered if one.end > start]
        listed = spans[entered[-1].stage if entered else "allocation" if start < loading else "other"]
        listed.append((listed.pop()[0] if listed and listed[-1][1] == start else start, stop))
    return [
        Stage(
            name,
            round(sum(stop - start for start, stop in found), 4) if found else None,
            [(round(a - launched, 4), round(b - launched, 4)) for a, b in _longest(found)],
            round(sum(one.end - one.start for one in spent if one.in_background and one.stage == name), 4),
        )
        for name, found in spans.items()
    ]


def _longest(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    return sorted(sorted(spans, key=lambda span: span[0] - span[1])[:MOST_SPANS])


def _recommend(recovery: Recovery, run: Run, gaps: dict[int, float], saves: set[int]) -> None:
    """Daly's first-order optimum: the square root of 2 x save x (MTBF + recovery)."""
    usual, lead = [gap for index, gap in gaps.items() if index not in saves], run.trace.lead
    if not usual or not lead.steps:
        return
    pass_seconds = statistics.median(usual)
    recovery.step_seconds = round(pass_seconds * lead.index_after(lead.steps) / lead.steps, 5)
    if costs := [gaps[index] - pass_seconds for index in saves if gaps.get(index, 0) > pass_seconds]:
        recovery.save_seconds = round(cost := statistics.median(costs), 5)
        recovery.interval_seconds = round(math.sqrt(2 * cost * (recovery.mtbf_seconds + recovery.seconds)), 1)
        recovery.interval_steps = max(1, round(recovery.interval_seconds / max(recovery.step_seconds, 1e-5)))
