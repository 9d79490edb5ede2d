"""Do two checkpoints hold the same logical state, and if not, what happened to it?"""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path

from samerun.collector import collector_paused
from samerun.credentials import redacted, shown
from samerun.formats.comparison import alignment, ties
from samerun.formats.comparison.differences import Comparison, Difference, Kind, Tolerance, Verdict
from samerun.formats.comparison.equality import Pair, equal, unequal_keys
from samerun.formats.flatten import Leaf
from samerun.formats.logical import STATE_KEY, State, logical_state, plain
from samerun.formats.parts import Part
from samerun.formats.reader import read_checkpoint
from samerun.formats.tensors import Tensor
from samerun.formats.workers import load, spread
from samerun.text import counted

COUNTER = re.compile(r"(^|[._])(steps?|epoch|iter|iteration|iter_num|count|updates|tracked|samples|ready|completed)$")
SAMPLED = 256
MAX_LOOKALIKES = 16


@collector_paused()
def diff_checkpoints(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    only: Collection[str] = (),
    ignore: Collection[str] = (),
    key_map: Mapping[str, str] | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
) -> Comparison:
    """Compare B with the original, A. `key_map` renames A's keys; `ignore` takes globs of keys."""
    first, second = read_checkpoint(Path(a)), read_checkpoint(Path(b))
    parts, notes = {Part(part) for part in only}, [*first.notes, *second.notes]
    ours = alignment.mapped(logical_state(first.state, Path(a).name), key_map or {})
    ours, theirs = alignment.aligned(ours, logical_state(second.state, Path(b).name), notes)
    ours, theirs = (alignment.selected(state, parts, ignore) for state in (ours, theirs))
    if Part.CONFIG not in parts:
        ours, theirs = (
            alignment.without_lone_config(ours, theirs, "A", notes),
            alignment.without_lone_config(theirs, ours, "B", notes),
        )
    ties.restore_dropped(ours, theirs, "A", notes)
    ties.restore_dropped(theirs, ours, "B", notes)

    diff = Diff(ours, theirs, Tolerance(atol, rtol) if atol or rtol else None)
    found = [Difference(Kind.DAMAGED, "A", fault.message) for fault in first.faults]
    found += [Difference(Kind.DAMAGED, "B", fault.message) for fault in second.faults]
    found += diff.differences()
    size = sum(tensor.nbytes for tensor, _ in diff.tensors.values())
    # A scheduler is all scalars. A model or a whole checkpoint with no tensor is no evidence.
    has_evidence = size > 0 or bool(diff.scalars and parts and Part.MODEL not in parts)
    unheld = parts - {entry.part for state in (ours, theirs) for entry in state.values()}
    notes += [f"Neither holds any {part} state." for part in sorted(unheld)] + _hints(ours, theirs, found)
    verdict: Verdict = "different" if found else "same" if has_evidence and not unheld else "inconclusive"
    return Comparison(
        verdict=verdict,
        evidence="none" if verdict != "same" else "close" if diff.close else "bitwise",
        paths=(os.fspath(a), os.fspath(b)),
        formats=(first.format, second.format),
        tensors_compared=len(diff.tensors),
        scalars_compared=len(diff.scalars),
        bytes_compared=size,
        within_tolerance=diff.close,
        differences=sorted(map(_safe, found), key=lambda difference: list(Kind).index(difference.kind)),
        notes=list(dict.fromkeys(map(redacted, notes))),
    )


class Diff:
    def __init__(self, a: State, b: State, tolerance: Tolerance | None) -> None:
        self.a, self.b, self.tolerance, self.close = a, b, tolerance, 0
        self.tensors: dict[str, Pair] = {}
        self.scalars: dict[str, tuple[Leaf, Leaf]] = {}
        self.missing: list[str] = []
        for key, entry in a.items():
            if (twin := b.get(key)) is None:
                self.missing.append(key)
                continue
            ours, theirs = entry.leaf, twin.leaf
            if isinstance(ours, Tensor) and isinstance(theirs, Tensor) and not _is_count(key, ours):
                self.tensors[key] = ours, theirs
            else:
                self.scalars[key] = plain(ours), plain(theirs)

    def differences(self) -> Iterator[Difference]:
        unequal = unequal_keys(self.tensors)
        changes = self.explain([key for key in self.tensors if key in unequal])
        missing, extra = self.missing, [key for key in self.b if key not in self.a]
        changes |= {moved.key: moved for moved in self.moves([*changes, *missing], [*changes, *extra])}
        for own, other, side in ((self.a, self.b, "B"), (self.b, self.a, "A")):
            for broken in ties.broken_ties(own, other, side, set(changes)):
                # What else happened to the tensor says more than that it no longer matches its twin.
                if broken.key not in changes or changes[broken.key].kind is Kind.CHANGED:
                    changes[broken.key] = broken
        yield from changes.values()
        explained = {key for change in changes.values() for key in (change.key, change.other_key)}
        yield from filter(None, (self.scalar(key, *pair) for key, pair in self.scalars.items()))
        yield from _unpaired(Kind.MISSING, [key for key in missing if key not in explained], self.a, self.b)
        yield from _unpaired(Kind.EXTRA, [key for key in extra if key not in explained], self.b, self.a)

    def scalar(self, key: str, ours: Leaf, theirs: Leaf) -> Difference | None:
        if ours == theirs or (ours != ours and theirs != theirs):
            return None
        kind = Kind.CHANGED
        if COUNTER.search(key) and isinstance(ours, int | float) and isinstance(theirs, int | float):
            # A new scheduler has already counted one step.
            is_reset = theirs < ours and theirs <= (1 if key.endswith("_step_count") else 0)
            kind = Kind.COUNTER_RESET if is_reset else kind
        elif self.is_close(ours, theirs):
            self.close += 1
            return None
        return Difference(kind, key, f"{_described(key, ours)} became {_described(key, theirs)}")

    def is_close(self, ours: Leaf, theirs: Leaf) -> bool:
        if not (self.tolerance and isinstance(ours, float) and isinstance(theirs, float)):
            return False
        return math.isfinite(ours) and bool(abs(ours - theirs) <= self.tolerance.around(abs(ours)))

    def explain(self, keys: list[str]) -> dict[str, Difference]:
        if not keys:
            return {}
        from samerun.formats.comparison.explanations import explain

        found = spread(
            lambda key: explain(key, *self.tensors[key], self.tolerance), keys, lambda k: load(*self.tensors[k])
        )
        self.close += found.count(None)
        return {difference.key: difference for difference in found if difference}

    def moves(self, sources: list[str], targets: list[str]) -> Iterator[Difference]:
        """Values of A that are not under their own key in B, but are under another."""
        if not (sources and targets):
            return
        waiting = defaultdict[Hashable, dict[str, None]](dict)
        for key in sources:
            waiting[_signature(key, self.a[key].leaf)][key] = None
        origins: dict[str, str] = {}
        for key in targets:
            theirs, candidates = self.b[key].leaf, waiting[_signature(key, self.b[key].leaf)]
            for source in itertools.islice(candidates, MAX_LOOKALIKES):
                ours = self.a[source].leaf
                if source != key and _same(ours, theirs):
                    origins[key] = source
                    del candidates[source]
                    break
        for key, source in origins.items():
            slots = [STATE_KEY.fullmatch(name) for name in (key, source)]
            if key not in self.a and source not in self.b:
                yield Difference(Kind.RENAMED, source, f"is {key} in B", key)
            elif slots[0] and slots[1] and slots[0]["parameter"] != slots[1]["parameter"]:
                yield Difference(Kind.WRONG_PARAMETER, key, f"holds what A has in {source}", source)
            else:
                yield Difference(Kind.SWAPPED, key, f"holds what A has in {source}", source)


def _unpaired(kind: Kind, keys: list[str], own: State, other: State) -> Iterator[Difference]:
    """What the other side lacks altogether, such as an optimizer, is one difference."""
    their_roots, by_root = {key.partition(".")[0] for key in other}, defaultdict(list)
    for key in keys:
        by_root[key.partition(".")[0]].append(key)
    for root, members in by_root.items():
        if root in their_roots or len(members) == 1:
            yield from (Difference(kind, key, _described(key, own[key].leaf)) for key in members)
        else:
            tensors = sum(isinstance(own[key].leaf, Tensor) for key in members)
            yield Difference(kind, root, f"{counted(tensors, 'tensor')}, {counted(len(members) - tensors, 'scalar')}")


def _is_count(key: str, tensor: Tensor) -> bool:
    return not tensor.shape and bool(COUNTER.search(key)) and tensor.item() is not None


def _same(a: Leaf, b: Leaf) -> bool:
    return equal(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else a == b


def _signature(key: str, leaf: Leaf) -> Hashable:
    """Equal for equal values. A scalar or a constant could be anything's, so its name has to agree too."""
    name = key.rpartition(".")[2]
    if not isinstance(leaf, Tensor):
        return tuple(key.split(".")[-2:]), leaf
    sample = leaf.read(0, min(SAMPLED, leaf.count)) + leaf.read(max(leaf.count - SAMPLED, 0), leaf.count)
    is_constant = sample == sample[: leaf.itemsize] * (len(sample) // leaf.itemsize)
    return leaf.dtype, leaf.shape, hash(sample), name if is_constant else None


def _described(key: str, leaf: Leaf) -> str:
    return f"{leaf.dtype} {list(leaf.shape)}" if isinstance(leaf, Tensor) else shown(key, leaf)


def _safe(difference: Difference) -> Difference:
    difference.key, difference.detail = redacted(difference.key), redacted(difference.detail)
    difference.other_key = difference.other_key and redacted(difference.other_key)
    return difference


def _hints(a: State, b: State, found: Iterable[Difference]) -> list[str]:
    ours, theirs = ({entry.part for entry in state.values()} for state in (a, b))
    hints = []
    if ours != theirs and Part.MODEL in ours & theirs:
        lone = ", ".join(part for part in Part if part in ours ^ theirs)
        hints.append(f"Only one side has these parts: {lone}. To compare the weights alone, pass --only model.")
    rules = {_rule(change.key, change.other_key or "") for change in found if change.kind is Kind.RENAMED}
    if 0 < len(rules) <= 4:
        hints.append(f"If the new names are meant, pass {' '.join(f'--map {rule}' for rule in sorted(rules))}")
    return hints


def _rule(old: str, new: str) -> str:
    """The shortest `OLD=NEW` that turns one key into the other."""
    olds, news = old.split("."), new.split(".")
    for end in (-1, 0):
        while len(olds) > 1 and news and olds[end] == news[end]:
            del olds[end], news[end]
    return f"{'.'.join(olds)}={'.'.join(news)}"
