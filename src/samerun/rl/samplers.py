"""Samplers: when a prompt group may be reserved, which groups a step takes, and which are too old for any."""

from collections.abc import Collection
from dataclasses import dataclass, field

from samerun.rl.rollouts import Packed


@dataclass
class Slot:
    """A prompt group, from its reservation until it has been trained on or evicted."""

    id: int
    version: int
    """Of the weights when it was reserved. None of its rollouts is older."""
    target_step: int | None
    rollouts: list[Packed | None]
    running: set[int] = field(default_factory=set)
    """The rollouts that a generator has taken. Never saved: generators die with their process."""

    @property
    def is_complete(self) -> bool:
        return None not in self.rollouts


@dataclass(frozen=True)
class Windowed:
    """Takes any complete groups of the last `lag` versions. Generation is bounded only by room."""

    lag: int
    groups_per_step: int

    def admits(self, held: int) -> bool:
        return held < (self.lag + 1) * self.groups_per_step

    def target_step(self, slots: Collection[Slot], version: int) -> int | None:
        return None

    def is_stale(self, slot: Slot, version: int) -> bool:
        return slot.version < version - self.lag

    def next_batch(self, slots: Collection[Slot], version: int) -> list[Slot]:
        """What the step is to take, complete yet or not."""
        return sorted(slots, key=lambda slot: not slot.is_complete)[: self.groups_per_step]


class WeightFifo(Windowed):
    """Takes the oldest weight version first, and waits for it. So no group ever grows too old."""

    def next_batch(self, slots: Collection[Slot], version: int) -> list[Slot]:
        return sorted(slots, key=lambda slot: slot.version)[: self.groups_per_step]


class InOrder(Windowed):
    """Reserves each group for one step, up to `lag` steps ahead, and takes exactly those."""

    def target_step(self, slots: Collection[Slot], version: int) -> int | None:
        taken = [slot.target_step for slot in slots]
        return next(
            step for step in range(version, version + len(taken) + 1) if taken.count(step) < self.groups_per_step
        )

    def is_stale(self, slot: Slot, version: int) -> bool:
        return slot.target_step is not None and slot.target_step < version

    def next_batch(self, slots: Collection[Slot], version: int) -> list[Slot]:
        # Once the prompts have run out, later groups move up into the places of evicted ones.
        return sorted(slots, key=lambda slot: slot.target_step or 0)[: self.groups_per_step]


SAMPLERS = {"windowed": Windowed, "weight_fifo": WeightFifo, "in_order": InOrder}
