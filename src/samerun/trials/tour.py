"""Resume from every point worth trying, with a real kill and a resume of a resume among them."""

import contextlib
import dataclasses
import time
from dataclasses import dataclass

from samerun.errors import SamerunError
from samerun.gate.catalogue import IMMUNE_TO_NOISE
from samerun.gate.findings import Mismatch
from samerun.jobs.run import Run
from samerun.probe.events import Crash
from samerun.trials import points as choice
from samerun.trials.bench import Bench
from samerun.trials.control import STEPS_AFTER_SAVE, refuse_if_misused
from samerun.trials.points import Candidate, Point
from samerun.trials.resume import Resume, judge_files, resume

MOST_CANDIDATES = 5
LEAST_POINTS = 6
"""Tried whatever they cost, unless the job is slow. More are while the resumes are cheap."""
MOST_POINTS = 48
SLOW_SECONDS = 30
CHEAP_SECONDS = 1.0
EXTRA_SECONDS = 30


@dataclass
class Tour:
    control: Run
    candidate: Candidate
    offered: list[Point]
    resumes: list[Resume]
    passed_over: list[str] = dataclasses.field(default_factory=list)
    """Likelier checkpoints that the job could not resume from."""

    @property
    def failing(self) -> list[Resume]:
        """The earliest first, and of two from one point, the one that was followed further."""
        return sorted((one for one in self.resumes if one.failure), key=lambda one: (one.point.index, -one.reached))


def take_tour(bench: Bench, control: Run) -> Tour:
    tour = find_checkpoint(bench, control)
    first = tour.resumes[0]
    _inspect(bench, first)
    if not first.took_checkpoint:
        return tour
    if first.run.ending == "killed":
        point = after_kill(bench, control, tour.candidate, first)
        _add(bench, tour, point, window(control, point.index, tour.offered) if first.failure else end(control))
        if tour.resumes[-1].failure and point.index > first.point.index and not first.failure:
            # The first resume may have lost something already, and have been killed before that showed.
            further = without_clocks(bench, control, resume(bench, control, first.point, end(control)))
            tour.resumes += [further] if further.failure else []
    points = choice.wanted(bench, tour.offered)
    needed = LEAST_POINTS if _training_seconds(control) < SLOW_SECONDS else len({tuple(p.kinds) for p in points}) + 1
    started = time.monotonic()
    for number, point in enumerate(choice.in_order_of_interest(points)[1:MOST_POINTS], start=1):
        is_settled = any(one.failure and one.failure.check in IMMUNE_TO_NOISE for one in tour.resumes)
        budget = CHEAP_SECONDS if tour.failing else max(EXTRA_SECONDS, _training_seconds(control))
        if not bench.settings.at and (number >= needed or is_settled) and time.monotonic() - started > budget:
            break
        _add(bench, tour, point, end(control) if point is points[-1] else window(control, point.index, tour.offered))
    return tour


def _inspect(bench: Bench, first: Resume) -> None:
    """What `samerun inspect` finds wrong with a checkpoint is worth knowing, but only a resume can fail it."""
    from samerun.formats.inspection.describe import inspect_checkpoint  # Only here: it is slow to import.

    point, tree = first.point, bench.workspace.tree
    tree.restore(point.snapshot)
    with contextlib.suppress(SamerunError):  # A format of the job's own.
        faults = inspect_checkpoint(tree.root / point.checkpoint, nans=False).faults
        first.findings.made.add(("checkpoint-intact", None))
        if faults:
            first.findings.add(Mismatch("checkpoint-intact", None, point.index, point.step, faults[0].slug, "harmless"))


def end(control: Run) -> int:
    return control.index + 1


def window(control: Run, index: int, offered: list[Point], seconds: float = CHEAP_SECONDS) -> int:
    """How far to follow a resume: past the next save, and on for as many steps as fit in `seconds`."""
    lead = control.trace.lead
    following = next((point.save.index for point in offered if point.index > index), index)
    cheap = index + int(seconds * control.index / max(_training_seconds(control), 1e-3))
    return min(max(following, cheap, lead.index_after(lead.steps_before(index) + STEPS_AFTER_SAVE)), end(control))


def _training_seconds(control: Run) -> float:
    return control.last_pass_at - control.first_pass_at


def _add(bench: Bench, tour: Tour, point: Point, until: int) -> None:
    tour.resumes.append(without_clocks(bench, tour.control, resume(bench, tour.control, point, until)))


def without_clocks(bench: Bench, control: Run, first: Resume) -> Resume:
    """Saved tensors that differ even between two resumes of one checkpoint say nothing about the load."""
    small = {found for found in first.file_differences if found.may_be_a_clock}
    if small:
        again = resume(bench, control, first.point, first.reached - (first.run.ending == "killed"))
        if again.reached == first.reached and again.file_differences:
            bench.clocks |= {found.tensor for found in small - set(again.file_differences)}
            judge_files(bench, control, first)
    return first


def until_killed(
    bench: Bench, control: Run, candidate: Candidate, point: Point, offered: list[Point], name: str | None = None
) -> Resume:
    """A resume that is killed in mid-step: the first after its own next save, if it has one to make."""
    lead = control.trace.lead
    following = [later for later in offered if later.index > point.index]
    limit = lead.index_after(
        lead.steps_before(following[0].save.index if following else point.index) + STEPS_AFTER_SAVE
    )

    limit = min(limit, control.index - (control.ending == "killed"))

    def is_due(going: Resume) -> bool:
        saves = (save for save in going.run.saves if save.index > going.alignment.skipped)
        has_failed = going.failure is not None and bool(going.run.trace.lead.updates)
        return has_failed or any(candidate.found_in(bench, save) for save in saves)

    return without_clocks(bench, control, resume(bench, control, point, limit, name=name, kill_when=is_due))


def after_kill(bench: Bench, control: Run, candidate: Candidate, killed: Resume) -> Point:
    """The point that a killed resume left: its own newest checkpoint, or else the one that it began from."""
    lead, began = control.trace.lead, killed.point
    saves = [save for save in killed.run.saves if candidate.found_in(bench, save)]
    if killed.failure and any(save.index > killed.alignment.skipped for save in saves):
        return dataclasses.replace(began)  # What it saved since is of another run.
    if not saves or killed.failure:
        return dataclasses.replace(began, snapshot=killed.run.files, parent=began)
    index = killed.alignment.in_control(choice.held_index(bench, killed.run, saves[-1]))
    name = candidate.found_in(bench, saves[-1])
    assert name
    return Point(index, lead.step_of(index) - 1, name, saves[-1], killed.run.files, ["resume of a resume"], began)


def find_checkpoint(bench: Bench, control: Run) -> Tour:
    """Try the other candidates before blaming the job."""
    by_name = bench.workspace.resumes_by_name()
    failed: list[Tour] = []
    for candidate, offered in choice.offers(bench, control)[:MOST_CANDIDATES]:
        point = choice.wanted(bench, offered)[0]
        # Unless the job is told which file to load, only a later save can change what it finds.
        if not by_name and any(tour.resumes[0].point.index >= point.index for tour in failed):
            continue
        # Under its own name, or its log would replace that of the likeliest, which may yet be blamed.
        name = f"resume from step {point.step} of candidate {len(failed) + 1}" if failed else None
        tour = Tour(control, candidate, offered, [until_killed(bench, control, candidate, point, offered, name)])
        if tour.resumes[0].took_checkpoint:
            tour.passed_over = [other.resumes[0].point.checkpoint for other in failed if by_name]
            return tour
        failed.append(tour)
    return _blame(bench, failed)


def _blame(bench: Bench, failed: list[Tour]) -> Tour:
    shown = bench.workspace.shown
    best = failed[0]
    first = best.resumes[0]
    refuse_if_misused(first.run)
    if not best.candidate.is_known_format and not first.run.read and not first.run.trace.all(Crash):
        raise SamerunError(
            "no-checkpoint",
            f"The job wrote {shown(first.point.checkpoint)}, which is in no checkpoint format and is never read back.",
            "Make it save a checkpoint, and say how it resumes with --resume.",
        )
    rivals = [tour for tour in failed if tour.candidate.merit == best.candidate.merit]
    if len(rivals) > 1 and not any(tour.resumes[0].run.read for tour in rivals) and bench.workspace.resumes_by_name():
        names = " and ".join(shown(tour.resumes[0].point.checkpoint) for tour in rivals)
        raise SamerunError(
            "ambiguous-checkpoint",
            f"The checkpoint may be any of {names}, and the job resumed from none of them.",
            f"{first.run.log_tail()}\nSay which it is with --checkpoint GLOB.",
        )
    return best
