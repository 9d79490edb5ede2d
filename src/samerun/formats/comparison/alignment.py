"""Decide which entry of one checkpoint answers to which of another, before any values are compared."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from samerun.formats.logical import (
    MEMBER_KEY,
    PARAMETER_SHAPED,
    STATE_KEY,
    Entry,
    State,
    of_part,
    put,
    tensors_of,
    with_parameter_names,
)
from samerun.formats.parts import Part
from samerun.formats.tensors import Shape, Tensor

# Where and with what a run was made, which says nothing of its state.
PROVENANCE = re.compile(r"(_dir|_path|run_name|[._]version)$")


def mapped(state: State, key_map: Mapping[str, str]) -> State:
    """Replace runs of whole words in each key. All at once, so that two names can trade places."""
    if not key_map:
        return state
    dotted = {f"{old.strip('.')}.": f"{new.strip('.')}.".lstrip(".") for old, new in key_map.items()}
    pattern = re.compile(r"(?<![^.])(" + "|".join(map(re.escape, sorted(dotted, key=len, reverse=True))) + ")")

    def rewrite(key: str, root: str) -> str:
        # The part's own name goes only where the map gives it back: `model.=` means a prefix inside it.
        first = pattern.match(f"{key}.")
        kept = root if key.startswith(root) and not (first and dotted[first[0]].startswith(root)) else ""
        return (kept + pattern.sub(lambda found: dotted[found[0]], f"{key}."[len(kept) :])).removesuffix(".")

    result = State()
    for key, entry in state.items():
        if entry.part is Part.OPTIMIZER and MEMBER_KEY.fullmatch(key) and not str(entry.leaf).isdigit():
            entry = Entry(entry.part, entry.saved_as, rewrite(f"model.{entry.leaf}", "model.")[len("model.") :])
        new_key = rewrite(key, f"{entry.part}.")
        put(result, new_key, entry if new_key == key else Entry(entry.part, new_key, entry.leaf))
    return result


def aligned(a: State, b: State, notes: list[str]) -> tuple[State, State]:
    a, b = _named_like(a, b, "A", notes), _named_like(b, a, "B", notes)
    _sort_named_members(a)
    _sort_named_members(b)
    # One format's flat keys may have hidden the parts that the other's nesting shows.
    unpaired = {entry.saved_as: key for key, entry in a.items() if key not in b}
    for key in [key for key, entry in b.items() if unpaired and key not in a and entry.saved_as in unpaired]:
        if (twin := unpaired.pop(b[key].saved_as, None)) and Part.OPTIMIZER not in (a[twin].part, b[key].part):
            side, old, new, part = (a, twin, key, b[key].part) if len(key) < len(twin) else (b, key, twin, a[twin].part)
            entry = side.pop(old)
            side[new] = Entry(part, entry.saved_as, entry.leaf)
    return a, b


def _named_like(own: State, other: State, side: str, notes: list[str]) -> State:
    """Give state that is kept by index the names that the other side has for it."""
    names: dict[tuple[str, str], str] = {}
    if not (theirs := _optimizers(other)):
        return own
    weights = {key.partition(".")[2]: tensor.shape for key, tensor in tensors_of(own, Part.MODEL).items()}
    for name, optimizer in _optimizers(own).items():
        if name not in theirs or not optimizer.is_indexed or theirs[name].is_indexed:
            continue
        guesses = list(_guesses(optimizer, theirs[name], list(weights)))
        fitting = [(basis, guess) for basis, guess in guesses if optimizer.fits(guess, weights)]
        basis, guess = (fitting or guesses)[0]
        names |= {(name, index): parameter for index, parameter in guess.items()}
        notes.append(f"{side} keeps {name} state by index. It was matched to names by {basis}.")
        if fitting and fitting[-1][1] != guess:
            notes.append(f"The model's order would fit as well, and differs. {side} does not record which is right.")
    return with_parameter_names(own, names) if names else own


@dataclass
class Optimizer:
    groups: dict[str, list[str]] = field(default_factory=dict)
    # For each parameter that has state, the shapes of its moments.
    shapes: dict[str, set[Shape]] = field(default_factory=dict)

    @property
    def members(self) -> list[str]:
        return [parameter for group in self.groups.values() for parameter in group]

    @property
    def is_indexed(self) -> bool:
        return all(parameter.isdecimal() and len(parameter) < 19 for parameter in [*self.members, *self.shapes])

    def fits(self, names: dict[str, str], weights: dict[str, Shape]) -> bool:
        return all(self.shapes.get(index, set()) <= {weights.get(name)} for index, name in names.items())


def _optimizers(state: State) -> dict[str, Optimizer]:
    optimizers = defaultdict[str, Optimizer](Optimizer)
    for key, entry in of_part(state, Part.OPTIMIZER).items():
        if found := STATE_KEY.fullmatch(key):
            shapes = optimizers[found["optimizer"]].shapes.setdefault(found["parameter"], set())
            if found["slot"] in PARAMETER_SHAPED and isinstance(entry.leaf, Tensor):
                shapes.add(entry.leaf.shape)
        elif found := MEMBER_KEY.fullmatch(key):
            optimizers[found["optimizer"]].groups.setdefault(found["group"], []).append(str(entry.leaf))
    return optimizers


def _guesses(indexed: Optimizer, named: Optimizer, model: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    places = {name: place for place, name in enumerate(model)}
    groups = named.groups.values() or [list(named.shapes)]
    in_model_order = [name for group in groups for name in sorted(group, key=lambda name: places.get(name, 0))]
    if indexed.members and len(indexed.members) == len(named.members):
        yield "place in param_groups, as torch does", dict(zip(indexed.members, named.members, strict=True))
        yield "the order of the model", dict(zip(indexed.members, in_model_order, strict=True))
    else:
        # One side lists frozen parameters, which have no state, or lists none at all.
        stateful = [name for name in in_model_order if name in named.shapes]
        yield "the order of the model", dict(zip(sorted(indexed.shapes, key=int), stateful, strict=False))


def _sort_named_members(state: State) -> None:
    """Once state is kept by name, the order in which a group lists its parameters means nothing."""
    for name, optimizer in _optimizers(state).items():
        if optimizer.is_indexed:
            continue
        for group, members in optimizer.groups.items():
            for place, member in enumerate(sorted(members)):
                key = f"{name}.param_groups.{group}.params.{place}"
                if key in state and isinstance(state[key].leaf, str):
                    state[key] = Entry(Part.OPTIMIZER, state[key].saved_as, member)


def selected(state: State, only: Collection[Part], ignore: Collection[str]) -> State:
    if not (only or ignore):
        return state
    ignored = re.compile("|".join(fnmatch.translate(glob) for name in ignore for glob in (name, f"{name}.*")))
    return {
        key: entry
        for key, entry in state.items()
        if (not only or entry.part in only) and not (ignore and ignored.match(key))
    }


def without_lone_config(own: State, other: State, side: str, notes: list[str]) -> State:
    """Configuration is compared where both sides carry it. Most formats have no place for it."""

    def root(key: str) -> str:
        return key[: key.index(".json") + len(".json")] if ".json" in key else key.partition(".")[0]

    mine, theirs = (set(map(root, of_part(state, Part.CONFIG))) for state in (own, other))
    if not mine:
        return own
    if mine - theirs:
        notes.append(f"Configuration that only {side} has was not compared: {', '.join(sorted(mine - theirs))}.")
    return {
        key: entry
        for key, entry in own.items()
        if entry.part is not Part.CONFIG or (root(key) in theirs and not PROVENANCE.search(key))
    }
