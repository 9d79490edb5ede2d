"""Reads a slot as plain data, and writes it back, as samerun has been taught to."""

import contextlib
from collections.abc import Iterable
from typing import Any

from samerun.probe import registry
from samerun.probe.live import kinds, members, paths, values
from samerun.probe.plan import Slot

models: list[Slot] = []
"""While a slot is read or written: the slots whose parameters give an optimizer's their names."""


class State:
    def __init__(self, slots: Iterable[Slot]) -> None:
        self.models = [slot for slot in slots if slot.part == "parameters"]

    def read(self, slot: Slot, target: Any = None) -> Any:
        """Raises `paths.Missing` if this process has no such thing. `target` is where its path leads, if known."""
        models[:] = self.models
        try:
            if not slot.path:
                return kinds.exposed()[slot.name].read()
            target = paths.follow(slot.path) if target is None else target
            if _is_data(slot, target):
                return members.named(target, models)
            return kinds.holders_of(target)[slot.part].read(target)
        except (AttributeError, TypeError, LookupError) as error:  # The name is bound to something else here.
            raise paths.Missing from error
        finally:
            models.clear()

    def encoded(self, slot: Slot, target: Any = None) -> values.Encoded:
        return values.Encoded(self.read(slot, target), records=True)

    def write_all(self, donated: Iterable[tuple[Slot, Any]]) -> None:
        models[:] = self.models
        try:
            for slot, value in sorted(donated, key=lambda pair: registry.PARTS.index(pair[0].part)):
                _write(slot, value)
        finally:
            models.clear()


def _write(slot: Slot, value: Any) -> None:
    if not slot.path:
        kinds.exposed()[slot.name].write(values.merged(None, value))
        return
    target = None
    with contextlib.suppress(paths.Missing):
        target = paths.follow(slot.path)
    if _is_data(slot, target):
        paths.bind(slot.path, values.merged(target, members.live(value, models)))
    elif target is None or not (holder := kinds.holders_of(target).get(slot.part)):
        raise paths.Missing
    elif (new := holder.write(target, value)) is not target and isinstance(new, type(target)):
        paths.bind(slot.path, new)


def _is_data(slot: Slot, target: object) -> bool:
    return slot.part == "value" and "value" not in kinds.parts_of(target)
