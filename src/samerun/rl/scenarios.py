"""Scenarios: what a buffer holds as it is saved, written as one would say it."""

from typing import Literal, Self

from msgspec import Struct

from samerun.errors import SamerunError
from samerun.rl.record import State


class PromptGroup(Struct, frozen=True):
    id: int
    state: State
    finished: int
    version: int
    target_step: int | None


class Scenario(Struct, frozen=True):
    """Groups are reserved in the order of their ids, so the cursor stands after the last."""

    name: str
    lag: int = 1
    group_size: int = 2
    restarts: int = 1
    """How many times in a row the buffer is saved and restored."""
    groups: tuple[PromptGroup, ...] = ()

    def __post_init__(self) -> None:
        if self.lag < 0 or self.group_size < 1 or self.restarts < 1:
            self._refuse("lag is at least 0, and group_size and restarts at least 1")
        if len({group.id for group in self.groups}) < len(self.groups):
            self._refuse("it names a group twice")

    def reserved(self, *ids: int, version: int = 0, for_step: int | None = None) -> Self:
        return self._with(ids, "reserved", 0, version, for_step)

    def partly_generated(self, *ids: int, finished: int = 1, version: int = 0, for_step: int | None = None) -> Self:
        if not 0 < finished < self.group_size:
            self._refuse(f"a partly generated group has more than 0 and fewer than {self.group_size} rollouts")
        return self._with(ids, "partly generated", finished, version, for_step)

    def committed(self, *ids: int, version: int = 0, for_step: int | None = None) -> Self:
        return self._with(ids, "committed", self.group_size, version, for_step)

    def trained(self, *ids: int, version: int = 0, for_step: int | None = None) -> Self:
        return self._with(ids, "trained", self.group_size, version, for_step)

    def evicted(self, *ids: int, version: int = 0, for_step: int | None = None) -> Self:
        return self._with(ids, "evicted", self.group_size, version, for_step)

    def having(self, *states: State) -> list[int]:
        return [group.id for group in self.groups if group.state in states]

    @property
    def in_flight(self) -> list[int]:
        return self.having("reserved", "partly generated", "committed")

    def __repr__(self) -> str:
        """The code that makes it, to paste into a test."""
        given = {"lag": self.lag, "group_size": self.group_size, "restarts": self.restarts}
        options = (f", {key}={value}" for key, value in given.items() if value != getattr(Scenario(""), key))
        text = f"Scenario({self.name!r}{''.join(options)})"
        for group in self.groups:
            finished = f", finished={group.finished}" if group.state == "partly generated" else ""
            version = f", version={group.version}" if group.version else ""
            target = "" if group.target_step is None else f", for_step={group.target_step}"
            text += f".{group.state.replace(' ', '_')}({group.id}{finished}{version}{target})"
        return text

    def _with(self, ids: tuple[int, ...], state: State, finished: int, version: int, target_step: int | None) -> Self:
        if not all(type(one) is int and one >= 0 for one in ids):
            self._refuse("a group's id is a whole number from 0 up")
        groups = (*self.groups, *(PromptGroup(one, state, finished, version, target_step) for one in ids))
        ordered = tuple(sorted(groups, key=lambda group: group.id))
        return type(self)(self.name, self.lag, self.group_size, self.restarts, ordered)

    def _refuse(self, problem: str) -> None:
        raise SamerunError("bad-scenario", f"In the scenario {self.name!r}, {problem}.")


def _then_a_partial_batch(scenario: Scenario, middle: Literal["committed", "trained"] = "committed") -> Scenario:
    scenario = scenario.partly_generated(12, version=1, for_step=5).reserved(14, version=1, for_step=5)
    return (scenario.committed if middle == "committed" else scenario.trained)(13, version=1, for_step=5)


SCENARIOS = (
    Scenario("next step complete").trained(9, 10, 11).committed(12, 13, 14, version=1, for_step=5),
    Scenario("far outside the window").committed(9, version=0, for_step=1).committed(10, version=7, for_step=8),
    _then_a_partial_batch(Scenario("partly generated").trained(9, 10, 11)),
    _then_a_partial_batch(Scenario("two batches in flight", lag=2).trained(9, 10, 11))
    .committed(15, version=2, for_step=6)
    .partly_generated(16, version=2, for_step=6)
    .reserved(17, version=2, for_step=6),
    _then_a_partial_batch(Scenario("an evicted group").trained(9, 11).evicted(10)),
    _then_a_partial_batch(Scenario("leaving a hole").trained(9, 10, 11), middle="trained"),
)
