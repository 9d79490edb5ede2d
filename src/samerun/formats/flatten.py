"""Turn nested state into one dictionary from dotted keys to tensors and scalars."""

import itertools
from collections.abc import Iterable
from typing import Any

import xxhash

from samerun.formats.contents import Scalar
from samerun.formats.damage import parsing, past_limit
from samerun.formats.dtypes import ITEM_SIZES
from samerun.formats.files.rebuild import Pending, Storage, as_span
from samerun.formats.files.unpickle import LongText, Name, Opaque, Unordered
from samerun.formats.span import Span
from samerun.formats.tensors import Stored, Tensor

Leaf = Tensor | Scalar
SCALARS = (bool, int, float, str, type(None))
CLASS = "__class__"
ROOT = "value"
MAX_DEPTH = 200
MAX_KEY = 8 << 10
MAX_TEXT = 16 << 20
MAX_SPELLED_DEPTH, MAX_SPELLED_PARTS = 2, 32
# A few bytes of pickle can repeat a list within a list without end.
MAX_REPEATED = 250_000


def flatten(state: Any, name: str, longest: int | None = None) -> dict[str, Leaf]:
    """A list of more than `longest` scalars is summed up in one string. An empty container leaves nothing."""
    with parsing(name, "checkpoint"):
        return Walk(name, longest).take("", state)


class Walk:
    def __init__(self, name: str, longest: int | None = None) -> None:
        self.name, self.longest = name, longest
        self.leaves: dict[str, Leaf] = {}
        self.ancestors: set[int] = set()
        self.seen: dict[int, Any] = {}
        self.clashes: dict[str, int] = {}
        self.repeated = 0

    def take(self, key: str, value: Any) -> dict[str, Leaf]:
        self.leaves = {}
        self.visit(key, value)
        return self.leaves

    def add(self, key: str, leaf: Leaf) -> None:
        key = key or ROOT
        while key in self.leaves:
            self.clashes[key] = self.clashes.get(key, 1) + 1
            key = f"{key}#{self.clashes[key]}"
        self.leaves[key] = leaf

    def visit(self, key: str, value: Any) -> None:
        while isinstance(value, Pending) and isinstance(value.state, Tensor):
            value = value.state
        if type(value) in SCALARS or isinstance(value, Tensor):
            self.add(key, value)
        elif isinstance(value, Storage):
            self.add(key, _whole(value.dtype, value.span))
        elif isinstance(value, dict | list | tuple | Opaque):
            self.descend(key, value)
        elif isinstance(value, Name):
            self.add(key, str(value))
        elif isinstance(value, LongText) and value.span.size <= MAX_TEXT:
            if id(value) not in self.seen:
                self.seen[id(value)] = value.span.whole().decode(errors="replace")
            self.add(key, self.seen[id(value)])
        else:
            self.add(key, _whole("uint8", value.span if isinstance(value, LongText) else as_span(value)))

    def descend(self, key: str, value: Any) -> None:
        if id(value) in self.ancestors or (type(value) is Opaque and value.state and id(value) in self.seen):
            # Objects refer to each other freely; each is described where it is first met.
            return self.add(key, "<described above>")
        if len(self.ancestors) >= MAX_DEPTH or len(key) > MAX_KEY:
            raise past_limit(self.name, f"is nested over {MAX_DEPTH} deep, or has a key over {MAX_KEY:,} long")
        children = list(self.children(value))
        if id(value) in self.seen:
            self.repeated += len(children)
            if self.repeated > MAX_REPEATED:
                raise past_limit(self.name, f"repeats its own contents more than {MAX_REPEATED:,} times")
        self.seen[id(value)] = value
        self.ancestors.add(id(value))
        for label, child in children:
            go_on = self.add if isinstance(child, Tensor) else self.visit
            go_on(f"{key}.{label}" if key and label != "" else key or str(label), child)
        return self.ancestors.remove(id(value))

    def children(self, value: Any) -> Iterable[tuple[str | int, Any]]:
        if isinstance(value, dict):
            if {str}.issuperset(map(type, value)):
                return value.items()
            return ((label(key, place), child) for place, (key, child) in enumerate(value.items()))
        if isinstance(value, Pending):
            return [("", value.state)]
        if isinstance(value, Opaque):
            state = value.state
            has_slots = type(state) is tuple and len(state) == 2 and isinstance(state[1], dict)
            attributes = state if has_slots and isinstance(state[0], dict | None) else [state]
            parts = [value.entries, value.items, *(part for part in attributes if part is not None)]
            return [(CLASS, value.kind), ("__args__", value.args), *(("", part) for part in parts)]
        if isinstance(value, Unordered):
            # A set's order depends on the hash seed of the process that saved it.
            value = sorted(value, key=lambda member: label(member, 0))
        if self.longest and len(value) > self.longest and all(type(item) in SCALARS for item in value):
            return [("", f"<{len(value)} values, {xxhash.xxh3_64_hexdigest(ascii(list(value)).encode())}>")]
        return enumerate(value)


def label(key: Any, place: int) -> str:
    """A key that has no value to go by, such as a parameter in a live optimizer, is named by its place."""
    return str(key) if isinstance(key, str) else _spelled(key, MAX_SPELLED_DEPTH) or str(place)


def _spelled(key: Any, depth: int) -> str:
    """Scalars, bytes, and what is made of them alone: a tuple, a frozen set, an enum's member, a path."""
    if isinstance(key, SCALARS) or type(key) is bytes:
        return repr(key)
    is_made = type(key) is Opaque and key.args and not (key.state or key.entries or key.items)
    held = key.args if is_made else key
    if not (depth and isinstance(held, tuple | Unordered) and len(held) <= MAX_SPELLED_PARTS):
        return ""
    parts = list(itertools.takewhile(bool, (_spelled(member, depth - 1) for member in held)))
    if len(parts) < len(held) or sum(map(len, parts)) > MAX_KEY:
        return ""
    kind = key.kind.rpartition(".")[2] if is_made else ""
    listed = ", ".join(sorted(parts) if isinstance(held, Unordered) else parts)
    return f"{kind}({listed}{',' * (len(parts) == 1 and not kind)})"


def _whole(dtype: str, span: Span) -> Tensor:
    return Stored(dtype, [span.size // ITEM_SIZES[dtype]], span)
