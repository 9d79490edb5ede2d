"""The losses, saves, kills and checks of a few resumes, step by step, at a size that does not grow with the job."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator

from samerun.gate.alignment import Alignment
from samerun.gate.catalogue import CHECKS, TRAJECTORY
from samerun.gate.findings import Findings
from samerun.gate.trajectory import RankComparison
from samerun.jobs.run import Run
from samerun.jobs.trace import Process
from samerun.result import Course, Curve, Point, Timeline
from samerun.trials.resume import Resume
from samerun.trials.tour import Tour

MOST_COURSES = 8
MOST_SAVES = 200
STRETCHES = 200
GRID_STEPS, STEPS_BEFORE = 32, 8
"""The grid follows a resume from its start, or from a little before its first difference."""

_MARKS = {"passed": "=", "harmless": "~", "unknown": "?", "failed": "x"}
"""The worst last."""


def timeline_of(tour: Tour, resumes: list[tuple[Resume, Point]], to_blame: Collection[str]) -> Timeline:
    lead, diagnosed = tour.control.trace.lead, next(iter(tour.failing), None)
    victim = tour.resumes[0] if any(one.point.parent for one in tour.resumes) else None

    def dullness(pair: tuple[Resume, Point]) -> tuple[int, ...]:
        one, point = pair
        return one is not diagnosed, not point.after_kill, one is not victim, point.step - point.last_step

    width, courses, close_up = math.ceil((lead.steps + 1) / STRETCHES), [], set[int]()
    for one, point in sorted(resumes, key=dullness)[:MOST_COURSES]:
        failure, end = one.failure, lead.steps_before(one.reached - 1) + 1
        focus = failure.step if failure else point.step + 1
        start = min(focus, max(point.step + 1, focus - STEPS_BEFORE))
        steps = range(start, min(start + GRID_STEPS, max(end, focus) + 1))
        close_up.update(range(start - STEPS_BEFORE, steps.stop))
        course = Course(
            point=point,
            curve=thinned(_losses(lead, one.run.trace.lead, one.alignment), width, steps),
            killed_in=lead.step_of(one.reached - 1) if one is victim else None,
            first_divergent_step=failure.step if failure else None,
            first_difference=str(failure) if failure else None,
            grid_start=start,
            grid=_grid(tour.control, one, steps, to_blame if one is diagnosed else ()),
        )
        courses.append(course)
    saves = [point.step for point in tour.offered]
    control = thinned(_losses(lead, lead, Alignment(0)), width, close_up)
    return Timeline(control, saves[:: math.ceil(len(saves) / MOST_SAVES) or 1], courses)


def _losses(control: Process, run: Process, alignment: Alignment) -> dict[int, float]:
    indexes = range(alignment.start, min(len(control.passes), alignment.in_control(len(run.passes))))
    firsts = (index for index in indexes if index == 0 or control.step_of(index) != control.step_of(index - 1))
    return {control.step_of(index): run.passes[alignment.in_resume(index)].loss for index in firsts}


def thinned(losses: dict[int, float], width: int, whole: Collection[int]) -> Curve:
    """Stretches begin at the same steps in every curve, so that equal runs are drawn alike. Spikes are kept."""
    kept = {step for step in whole if step in losses} | {*itertools.islice(losses, 1), *list(losses)[-1:]}
    for _, group in itertools.groupby(losses, lambda step: step // width):
        stretch = list(group)
        finite = [step for step in stretch if math.isfinite(losses[step])] or stretch
        kept |= {min(finite, key=losses.__getitem__), max(finite, key=losses.__getitem__)}
    return Curve(sorted(kept), [losses[step] if math.isfinite(losses[step]) else None for step in sorted(kept)])


def _grid(control: Run, one: Resume, steps: range, to_blame: Collection[str]) -> dict[str, str]:
    seen = list(_compared(control, one, steps))
    seen += ((found.check, found.step, found.status) for found in one.findings.mismatches.values())
    # The verdict has the last word: a cause makes a harmless difference a fault, and noise excuses one.
    revised = {(check, "harmless"): "failed" for check in to_blame}
    revised |= {(found.check, "failed"): "unknown" for found in one.findings.having("unknown") if not one.failure}
    seen.sort(key=lambda cell: list(_MARKS).index(cell[2]))
    cells = {(check, step): _MARKS[revised.get((check, status), status)] for check, step, status in seen}
    rows = {check: "".join(cells.get((check, step), ".") for step in steps) for check in CHECKS}
    return {check: row for check, row in rows.items() if row.strip(".")}


def _compared(control: Run, one: Resume, steps: range) -> Iterator[tuple[str, int, str]]:
    """The gate keeps only each check's first mismatch, so it is run again, with a clean slate at every pass."""
    alignment, trace = one.alignment, one.run.trace
    for rank in control.trace.ranks.keys() & trace.ranks.keys():
        theirs, ours = control.trace.ranks[rank], trace.ranks[rank]
        start = max(alignment.start, theirs.index_after(steps.start - 1))
        end = min(one.reached, theirs.index_after(steps.stop - 1) + 1)
        if one.findings.failed("resumed") or start >= end:
            continue
        so_far = dataclasses.replace(ours, passes=ours.passes[: alignment.in_resume(start)])
        comparison = RankComparison(theirs, so_far, rank, alignment, trace.names, Findings())
        comparison.next = start
        for index in range(start, end + (end == one.reached)):
            found = comparison.findings = Findings()
            if index < end:
                so_far.passes.append(ours.passes[alignment.in_resume(index)])
                comparison.advance()
            else:
                comparison.resume = ours
                comparison.finish(control.ending == "finished", one.run.ending == "finished")
            yield from ((mismatch.check, mismatch.step, mismatch.status) for mismatch in found.mismatches.values())
            for check, _ in found.made - found.mismatches.keys():
                # What a pass finds on its way in is the outcome of the step before, or of the load.
                at = index if check in ("batches", "losses") else index - 1 if check in TRAJECTORY else alignment.start
                yield check, theirs.step_of(at), "passed"
