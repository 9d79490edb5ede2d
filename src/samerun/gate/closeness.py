"""Weaker evidence, for a job that does not repeat itself: how far apart two runs are."""

import itertools
import math

from samerun.gate.alignment import Alignment
from samerun.jobs.trace import Trace

SPREAD_FACTOR = 3.0
"""How many times the widest gap between repeated resumes the control may be from the nearest one."""

Path = list[tuple[float, list[float]]]
"""The loss and a sample of the weights, at each pass of each rank."""


def path_of(trace: Trace, alignment: Alignment, end: int) -> Path:
    passes = (rank.passes[alignment.skipped : alignment.in_resume(end)] for rank in trace.ranks.values())
    return [(one.loss, one.weights) for one in itertools.chain(*passes)]


def distance(a: Path, b: Path) -> float:
    """The largest relative difference, in the loss or in the weights."""
    gaps = [
        gap
        for (loss, weights), (other_loss, other_weights) in zip(a, b, strict=True)
        for gap in (_relative([loss], [other_loss]), _relative(weights, other_weights))
    ]
    return max(gaps, default=math.inf)


def _relative(a: list[float], b: list[float]) -> float:
    if a == b:
        return 0.0
    gap = math.dist(a, b) / max(math.hypot(*a), math.hypot(*b)) if len(a) == len(b) else math.inf
    return gap if math.isfinite(gap) else math.inf


def spread(paths: list[Path]) -> float:
    return max(distance(a, b) for a, b in itertools.combinations(paths, 2))
