"""Where things go on a chart, in percent of its box, so that it fits any screen with no script."""

import itertools
import math
from collections.abc import Iterable

from samerun.result import Curve

LARGEST = 1e150
"""Beyond it the arithmetic of an axis would overflow."""


class Axis:
    def __init__(self, low: float, high: float, least_gap: float = 0.0) -> None:
        if high - low <= max(abs(high), 1e-100) * 1e-9:
            margin = max(abs(high) / 100, least_gap) or 1
            low, high = low - margin, high + margin
        self.low, self.high = low, high
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        gap = max(next(power * n for n in (1, 2, 5, 10, 20) if (high - low) / (power * n) <= 6), least_gap)
        self.ticks = [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]

    def __call__(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def __contains__(self, value: float | None) -> bool:
        return value is not None and self.low <= value <= self.high


class Chart:
    """Of losses by step, from `first` to `last`."""

    def __init__(self, curves: Iterable[Curve], first: int, last: int) -> None:
        self.x = Axis(first, last, least_gap=1)
        losses = [loss for curve in curves for _, loss in self._points(curve) if loss is not None]
        low, high = min(losses, default=0), max(losses, default=0)
        self.y = Axis(low - (high - low) / 20, high + (high - low) / 20)
        self.is_empty = not losses

    def _points(self, curve: Curve) -> list[tuple[int, float | None]]:
        pairs = zip(curve.steps, curve.losses, strict=False)
        return [(step, loss and max(-LARGEST, min(loss, LARGEST))) for step, loss in pairs if step in self.x]

    def path(self, curve: Curve) -> str:
        """A loss that is not finite leaves a gap. A lone point is drawn as a dot."""
        runs = itertools.groupby(self._points(curve), lambda point: point[1] is None)
        lines = (
            " ".join(f"{self.x(step):g},{100 - self.y(loss or 0):g}" for step, loss in run)
            for is_gap, run in runs
            if not is_gap
        )
        return "".join(f"M{line}h0" for line in lines)
