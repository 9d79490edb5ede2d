"""The two bars, never mixed: lose nothing, or lose nothing that a baseline kept."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T")

Bar = Literal["no-loss", "no-regression"]
Outcome = Literal["pass", "regression", "known-gap", "gap-closed"]
"""A known gap is a strict expected failure: once it closes, that fails until the baseline is updated."""

FAILING: tuple[Outcome, ...] = ("regression", "gap-closed")


@dataclass(frozen=True)
class Standing(Generic[T]):
    outcome: Outcome
    regressions: list[T]
    """Lost now, and not by the baseline."""
    known_gaps: list[T]
    """Lost by both."""
    closed: list[T]
    """Lost by the baseline alone."""

    @property
    def fails(self) -> bool:
        return self.outcome in FAILING


def judge(lost: Iterable[T], baseline_lost: Iterable[T] = (), bar: Bar = "no-loss") -> Standing[T]:
    """What is lost, or failing, now against what was in the baseline. Lists keep the order given."""
    now, before = dict.fromkeys(lost), dict.fromkeys(baseline_lost)
    regressions = [item for item in now if item not in before]
    known_gaps = [item for item in now if item in before]
    closed = [item for item in before if item not in now]
    outcome: Outcome = "pass"
    if regressions:
        outcome = "regression"
    elif bar == "no-loss" and before:
        outcome = "gap-closed" if closed else "known-gap"
    return Standing(outcome, regressions, known_gaps, closed)
