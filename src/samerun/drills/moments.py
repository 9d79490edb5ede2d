"""The crashes that a recorded save allows: by a kill, and by a loss of power."""

import itertools
from collections.abc import Iterator

from samerun.drills.disk import Crash, Disk, Effect

MOST_COMBINED = 4
MOST_SINGLED_OUT = 8


def kills(disk: Disk) -> Iterator[Crash]:
    """In each write, and after each call that changes anything."""
    for at, effect in enumerate(disk.effects):
        if effect.call.kind != "sync" and not effect.is_ours:
            if effect.call.torn_size:
                yield Crash(at, is_torn=True)
            yield Crash(at + 1)


def power_losses(disk: Disk) -> Iterator[Crash]:
    """POSIX promises a file's data only after its fsync, and a name only after its folder's.

    The most is at stake just before each sync, and at the end. What came before this save is taken to be safe.
    """
    unsynced: dict[object, Effect] = {}
    for at, effect in enumerate(disk.effects):
        if effect.call.kind == "sync":
            yield from _losses(at, list(unsynced.values()))
            unsynced = {key: early for key, early in unsynced.items() if not _covers(effect, early)}
        elif effect.names and not effect.is_ours:
            unsynced[effect] = effect
        elif effect.call.kind == "write" and not (effect.is_ours or effect.call.is_synced):
            unsynced.setdefault(effect.node, effect)
    yield from _losses(len(disk.effects), list(unsynced.values()))


def _covers(sync: Effect, effect: Effect) -> bool:
    return sync.node is None or sync.node is (effect.names[-1][0] if effect.names else effect.node)


def _losses(at: int, unsynced: list[Effect]) -> Iterator[Crash]:
    choices: list[tuple[Effect, ...]]
    if len(unsynced) <= MOST_COMBINED:
        choices = [lost for size in range(len(unsynced) + 1) for lost in itertools.combinations(unsynced, size)]
    else:
        data = tuple(effect for effect in unsynced if not effect.names)
        new_names = tuple(effect for effect in unsynced if effect.names and effect.call.kind != "remove")
        choices = [(), data, new_names]
        for alike in (data, new_names):
            choices += [(effect,) for effect in alike[:: -(len(alike) // MOST_SINGLED_OUT + 1)]]
    for lost in dict.fromkeys(map(frozenset, choices)):
        yield Crash(at, lost=lost)
        if any(not effect.names for effect in lost):
            yield Crash(at, lost=lost, manner="holed")
