"""Tell a job that does not repeat itself from one that lost state."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from samerun.errors import SamerunError
from samerun.gate import closeness
from samerun.gate.alignment import Alignment
from samerun.gate.catalogue import BY_EFFECT, IMMUNE_TO_NOISE, PROCESS
from samerun.gate.findings import Findings, Mismatch
from samerun.gate.trajectory import compare_runs, first_difference
from samerun.result import Evidence
from samerun.trials.bench import Bench
from samerun.trials.resume import Resume, resume
from samerun.trials.tour import Tour

T = TypeVar("T")
DETERMINISTIC_NOTE = "Two resumes of one checkpoint differed, so the job was run in torch's deterministic mode."
_FROM_FILES = ("later-checkpoints", "final-files", "live-state")


@dataclass
class Noise:
    entry: str
    """Where it first shows."""
    unsteady: set[str]
    """The checks on which two resumes of one checkpoint differ."""

    def excuses(self, mismatch: Mismatch) -> bool:
        """Once the weights differ, so may batches that the model makes, and schedules that follow a metric."""
        return mismatch.check not in IMMUNE_TO_NOISE or mismatch.check in self.unsteady

    def spare(self, findings: Findings) -> None:
        """Leave as failures only what noise cannot explain."""
        first = findings.first_failure
        for key, found in findings.mismatches.items():
            is_exact = found is first and found.check in IMMUNE_TO_NOISE
            if found.status == "failed" and self.excuses(found) and not is_exact:
                findings.mismatches[key] = Mismatch(found.check, found.rank, found.index, found.step, None, "unknown")


class Twins:
    """Two resumes of the earliest failing point. The second is made only if it is asked for."""

    def __init__(self, bench: Bench, tour: Tour) -> None:
        self.bench, self.tour, self.failing = bench, tour, tour.failing[0]
        assert self.failing.failure
        self.failure = self.failing.failure

    @functools.cached_property
    def twin(self) -> Resume:
        failing = self.failing
        made = (one for one in self.tour.resumes if one is not failing and one.point.save is failing.point.save)
        return next(made, None) or resume(self.bench, self.tour.control, failing.point, failing.until)

    @functools.cached_property
    def between(self) -> Findings:
        alignment = Alignment(self.failing.alignment.skipped, self.twin.alignment.skipped)
        return compare_runs(self.failing.run.trace, self.twin.run.trace, alignment)

    def differ(self) -> bool:
        return self.failure.check not in (*PROCESS, *_FROM_FILES) and self.between.first_failure is not None

    def beyond_noise(self) -> Mismatch | None:
        """A failure that noise does not account for. Noise in building a batch shows at once, and between the two."""
        for one in self.tour.failing:
            first = one.failure
            assert first
            is_noisy_input = first.index == one.alignment.start and self.between.failed(first.check)
            if first.check in IMMUNE_TO_NOISE and not is_noisy_input:
                return first
        return None


def find(twins: Twins) -> Noise | None:
    """If the two differ though they began alike, the job is noisy."""
    failing, failure, tour = twins.failing, twins.failure, twins.tour
    if failure.check in IMMUNE_TO_NOISE or failure.check in _FROM_FILES or _began_otherwise(failing):
        return None
    twin, between = twins.twin, twins.between
    first = between.first_failure
    if first is None or failing.alignment.in_control(first.index) > failure.index + 1:
        return None
    step = tour.control.trace.lead.step_of(failing.alignment.in_control(first.index))
    ours, theirs = (one.run.trace.ranks[first.rank or 0].passes for one in (failing, twin))
    # A layer's noise may be rounded out of the loss, and show first in the gradients.
    layers = (passes[min(first.index, len(passes) - 1)].prints.get("activations") for passes in (ours, theirs))
    layer = first_difference(next(layers), next(layers), failing.run.trace.names | twin.run.trace.names)
    if layer or first.check == "losses":
        entry = f"the forward pass of step {step}" + (f", in {_layer_name(layer)}" if layer else "")
    else:
        entry = f"the backward pass ({first.detail})" if first.check == "gradients" else str(first)
        entry += f" of step {step}"
    return Noise(entry, {mismatch.check for mismatch in between.having("failed")})


def deterministically(bench: Bench, attempt: Callable[[Bench], T], tour_of: Callable[[T], Tour]) -> T:
    """Start over in torch's deterministic mode.

    Attention repeats itself only in the strict mode, in which a kernel that cannot do so ends the job.
    """
    bench.reset()
    try:
        made = attempt(dataclasses.replace(bench, deterministic="strictly"))
        if not any(one.findings.failed("resume-exit") for one in tour_of(made).resumes):
            return made
    except SamerunError as error:
        if error.slug != "job-failed":
            raise
    bench.reset()
    return attempt(dataclasses.replace(bench, deterministic="where it can"))


def _layer_name(recorded: str) -> str:
    _, kind, *name = recorded.split(" ", 2)
    return f"{kind} ({name[0]})" if name else kind


def _began_otherwise(failing: Resume) -> bool:
    """Whether state that the first step went on to use was wrong after the load."""
    unused = {"restored-scheduler", "checkpoint-evaluation"}
    if "mid-accumulation" not in failing.point.kinds:
        unused.add("restored-gradients")
    return any(
        found.detail and found.check in BY_EFFECT.keys() - unused for found in failing.findings.having("harmless")
    )


def judge_weakly(bench: Bench, tour: Tour) -> tuple[Evidence, bool, str] | None:
    """If asked to: the kind of evidence, whether the resumes pass by it, and what was measured."""
    settings, control = bench.settings, tour.control

    def path(one: Resume, end: int) -> closeness.Path:
        return closeness.path_of(one.run.trace, one.alignment, end)

    def gap(one: Resume, end: int) -> float:
        start = one.alignment.start
        return closeness.distance(closeness.path_of(control.trace, Alignment(start, start), end), path(one, end))

    if settings.tolerance:
        worst = max(gap(one, one.reached) for one in tour.resumes)
        measured = f"the loss and a sample of the weights differ by at most {worst:.2g}"
        return ("close", worst <= settings.tolerance, f"{measured}, against a tolerance of {settings.tolerance:g}")
    if not settings.repeats:
        return None
    ratios = []
    for first in (one for one in tour.resumes if not one.point.parent):
        repeats = [first, *(resume(bench, control, first.point, first.reached) for _ in range(settings.repeats - 1))]
        end = min(one.reached for one in repeats)
        nearest, spread = (min(gap(one, end) for one in repeats), closeness.spread([path(one, end) for one in repeats]))
        ratios.append(nearest / spread if spread else float("inf") if nearest else 0.0)
    measured = f"the control lies {max(ratios):.2g} times the spread of {settings.repeats} resumes from the nearest"
    return ("statistical", max(ratios) <= closeness.SPREAD_FACTOR, f"{measured}, against {closeness.SPREAD_FACTOR:g}")
