"""A rollout buffer that loses nothing: its state is a consistent cut of the data cursor and all work in flight."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from samerun import ledger
from samerun.errors import SamerunError
from samerun.rl.rollouts import Packed, gather
from samerun.rl.samplers import SAMPLERS, Slot

_NO_TARGET = -1


class Task(NamedTuple):
    """One rollout to generate."""

    group: int
    """The data cursor's number for its prompt."""
    rollout: int


class Group(NamedTuple):
    id: int
    version: int
    rollouts: list[Any]


class RolloutBuffer:
    """Generators call `next_task` and `finish`; one trainer calls `select` and `advance`. Any thread may save."""

    def __init__(
        self,
        *,
        group_size: int,
        groups_per_step: int,
        sampler: str = "windowed",
        lag: int = 1,
        prompts: int | None = None,
    ) -> None:
        if sampler not in SAMPLERS:
            raise SamerunError("bad-argument", f"sampler is one of {', '.join(SAMPLERS)}; not {sampler!r}.")
        counts = {"group_size": (group_size, 1), "groups_per_step": (groups_per_step, 1), "lag": (lag, 0)}
        for name, (value, least) in (counts | {"prompts": (prompts or 0, 0)}).items():
            if not isinstance(value, int) or value < least:
                raise SamerunError("bad-argument", f"{name} must be a whole number from {least} up, not {value!r}.")
        self._shape = {"sampler": sampler, "group_size": group_size, "groups_per_step": groups_per_step, "lag": lag}
        self._sampler, self._group_size, self._prompts = SAMPLERS[sampler](lag, groups_per_step), group_size, prompts
        self.cursor = 0
        self.version = 0
        """How many steps have been trained."""
        self._slots: dict[int, Slot] = {}
        self._open: dict[int, Slot] = {}
        """Those with a rollout that no generator has."""
        self._selected: list[Slot] = []
        self._error: BaseException | None = None
        self._is_closed = False
        self._changed, self._saving = threading.Condition(), threading.Lock()

    def next_task(self, timeout: float | None = None) -> Task | None:
        """Wait for a rollout to generate: a missing one first. None once all is trained, or the buffer is closed."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._open or self._admits() or self._is_over(), timeout):
                raise TimeoutError("The buffer is full.")
            if self._is_over():
                return None
            if not self._open:
                self.reserve(self.version, self._sampler.target_step(self._slots.values(), self.version))
            slot = self._slots[min(self._open)]
            rollout = _unclaimed(slot)[0]
            slot.running.add(rollout)
            self._review(slot)
            return Task(slot.id, rollout)

    def reserve(self, version: int, target_step: int | None = None) -> int:
        """Take the cursor's next group, whatever the sampler would admit. `next_task` does this as needed."""
        with self._changed:
            slot = Slot(self.cursor, version, target_step, [None] * self._group_size)
            self._slots[slot.id], self.cursor = slot, self.cursor + 1
            ledger.issued([slot.id], version)
            self._review(slot)
            return slot.id

    def finish(self, task: Task, rollout: object) -> None:
        """Keep a copy of a finished rollout. One that has been evicted, or finished already, is ignored."""
        packed = Packed.of(rollout)
        with self._changed:
            if not (0 <= task.group < self.cursor and 0 <= task.rollout < self._group_size):
                raise SamerunError("bad-argument", f"{task} was never handed out.")
            if (slot := self._slots.get(task.group)) and slot.rollouts[task.rollout] is None:
                slot.rollouts[task.rollout] = packed
                if slot.is_complete:
                    ledger.ready([slot.id])
                self._review(slot)

    def retry(self, task: Task) -> None:
        """Hand a task out again, as when its generator has died."""
        with self._changed:
            if slot := self._slots.get(task.group):
                slot.running.discard(task.rollout)
                self._review(slot)

    def select(self, timeout: float | None = None, *, groups: Iterable[int] | None = None) -> list[Group]:
        """Wait for the next step's groups: the sampler's, or those named. Empty once all is trained.

        They stay in the buffer, and in its checkpoints, until `advance`.
        """
        with self._changed:
            if groups is not None:
                self._selected = self._held(groups)
            if not self._changed.wait_for(self._choose, timeout):
                raise TimeoutError("The step's groups are not complete.")
            if self._error:
                raise self._error
            chosen = [] if self._is_closed else self._selected
        return [Group(slot.id, slot.version, [one.unpack() for one in slot.rollouts if one]) for slot in chosen]

    def advance(self) -> None:
        """The selected groups have been trained on, and generators can get the new weights."""
        with self._changed:
            if not self._selected:
                raise SamerunError("bad-argument", "advance() was called with no groups selected.")
            ledger.trained([slot.id for slot in self._selected], self.version)
            self._remove(self._selected)
            self._selected, self.version = [], self.version + 1

    def evict(self, groups: Iterable[int], reason: str = "evicted") -> None:
        with self._changed:
            if slots := self._held(groups):
                ledger.dropped([slot.id for slot in slots], reason)
                self._remove(slots)
                self._selected = [slot for slot in self._selected if slot.id in self._slots]

    def close(self, error: BaseException | None = None) -> None:
        """Release all who wait. Given a generator's `error`, `select` raises it."""
        with self._changed:
            self._is_closed, self._error = True, self._error or error
            self._changed.notify_all()

    def held(self) -> dict[int, int]:
        """Each group in flight, with how many of its rollouts have finished."""
        with self._changed:
            return {slot.id: self._group_size - slot.rollouts.count(None) for slot in self._slots.values()}

    def state_dict(self) -> dict[str, Any]:
        """Generation waits only while the groups are listed, and not while their bytes are copied."""
        with self._saving:
            with self._changed:
                slots = self._slots.values()
                state: dict[str, Any] = {**self._shape, "cursor": self.cursor, "version": self.version}
                groups = [(s.id, s.version, _NO_TARGET if s.target_step is None else s.target_step) for s in slots]
                finished = [(s.id, number, one) for s in slots for number, one in enumerate(s.rollouts) if one]
            gather([one for _, _, one in finished])
            segments = {id(one.place[0]): one.place[0] for _, _, one in finished}
            numbers = {key: number for number, key in enumerate(segments)}
            places = [(*task, numbers[id(one.place[0])], one.place[1], one.length) for *task, one in finished]
        tables = {"groups": np.array(groups, np.int64), "rollouts": np.array(places, np.int64)}
        return state | tables | {"segments": list(segments.values())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in self._shape.items():
            if state[name] != value:
                problem = f"The checkpoint does not fit: the buffer's {name} is {value!r}, and was {state[name]!r}."
                raise SamerunError("state-mismatch", problem)
        slots = {
            group: Slot(group, version, None if target == _NO_TARGET else target, [None] * self._group_size)
            for group, version, target in state["groups"].tolist()
        }
        for group, number, segment, start, length in state["rollouts"].tolist():
            slots[group].rollouts[number] = Packed((state["segments"][segment], start), length, is_alone=False)
        with self._changed:
            if any(slot.running for slot in self._slots.values()):
                raise SamerunError("bad-argument", "Restore the buffer before its generators start.")
            self.cursor, self.version, self._slots, self._selected = state["cursor"], state["version"], slots, []
            self._open = {group: slot for group, slot in slots.items() if not slot.is_complete}
            ledger.restored(list(slots))
            self._changed.notify_all()

    def _choose(self) -> bool:
        if not (self._selected or self._is_closed):
            self.evict([s.id for s in self._slots.values() if self._sampler.is_stale(s, self.version)], "stale")
            batch = self._sampler.next_batch(self._slots.values(), self.version)
            if len(batch) == self._sampler.groups_per_step or not self._has_prompts():
                self._selected = batch if all(slot.is_complete for slot in batch) else []
        return self._is_over() or (bool(self._selected) and all(slot.is_complete for slot in self._selected))

    def _has_prompts(self) -> bool:
        return self._prompts is None or self.cursor < self._prompts

    def _admits(self) -> bool:
        return self._has_prompts() and self._sampler.admits(len(self._slots))

    def _is_over(self) -> bool:
        return self._is_closed or not (self._slots or self._has_prompts())

    def _held(self, groups: Iterable[int]) -> list[Slot]:
        try:
            return [self._slots[group] for group in dict.fromkeys(groups)]
        except KeyError as error:
            raise SamerunError("bad-argument", f"The buffer does not hold group {error}.") from None

    def _review(self, slot: Slot) -> None:
        if _unclaimed(slot):
            self._open[slot.id] = slot
        else:
            self._open.pop(slot.id, None)
        if slot.id in self._open or slot.is_complete:
            self._changed.notify_all()

    def _remove(self, slots: list[Slot]) -> None:
        for slot in slots:
            del self._slots[slot.id]
            self._open.pop(slot.id, None)
        self._changed.notify_all()


def _unclaimed(slot: Slot) -> list[int]:
    return [number for number, one in enumerate(slot.rollouts) if one is None and number not in slot.running]
