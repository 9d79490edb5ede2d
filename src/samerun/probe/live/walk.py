"""Find all the state that a job can reach, each piece under the shortest name that the user has for it."""

import contextlib
import functools
import io
import linecache
import logging
import random
import re
import sys
import threading
import types
import weakref
from collections import Counter, UserDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from samerun.probe import fingerprint, observing, stack
from samerun.probe.live import kinds, values
from samerun.probe.live.paths import Path
from samerun.probe.plan import Hop, Slot

MAX_OBJECTS = 100_000
MAX_DEPTH = 12
MAX_ENTERED = 64
"""A longer container is one value, or else only this many of its items are looked into."""

_INERT = (
    types.ModuleType,
    types.FrameType,
    types.CodeType,
    logging.Logger,
    threading.Thread,
    io.IOBase,
    weakref.ref,
    random.SystemRandom,
    BaseException,
)
_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset)
_OWNERS = {
    "data": ("Sampler", "Dataset", "DataLoader", "DataPipe", "Iterable"),
    "scheduler": ("Schedul",),
    "scaler": ("Scaler",),
    "stopping": ("EarlyStop", "Stopper"),
    "callback": ("Callback",),
}


@dataclass(slots=True)
class Found:
    slot: Slot
    target: Any
    is_users: bool
    """Whether the user's own code holds it, and not a library's object."""
    owner: str | None
    source: str | None


@dataclass(slots=True)
class Place:
    path: Path
    name: str
    is_users: bool
    source: str | None
    owner: str | None = None

    def then(self, hop: Hop, name: str) -> "Place":
        return Place((*self.path, hop), name, self.is_users, self.source, self.owner)

    def found(self, part: str, value: Any) -> Found:
        return Found(Slot(self.path, part, self.name), value, self.is_users, self.owner, self.source)


Children = list[tuple[Place, Any]]


def walk() -> list[Found]:
    if "torch" in sys.modules:
        from samerun.probe.live.torch_walk import TorchWalker

        walker: Walker = TorchWalker()
    else:
        walker = Walker()
    found = [Found(Slot((), exposed.part, name), None, True, None, None) for name, exposed in kinds.exposed().items()]
    on_stack = list(stack.frames())[::-1]
    users = [frame for frame in on_stack if stack.is_users(frame.f_code.co_filename)]
    found += walker.explore([*_frame_roots(users, True), *_module_roots()])
    return found + walker.explore(list(_frame_roots([f for f in on_stack if f not in users], False)))


def _frame_roots(frames: list[types.FrameType], is_users: bool) -> Iterator[tuple[Place, Any]]:
    entered = set()
    for frame in frames:
        if frame.f_code not in entered:
            entered.add(frame.f_code)
            root = Place((("frame", stack.code_id(frame.f_code)),), "", is_users, frame.f_code.co_filename)
            for name, value in list(stack.variables(frame).items()):
                if not name.startswith("__"):
                    shown = type(value).__name__ if name == "self" and not is_users else name
                    yield root.then(("local", name), shown), value


def _module_roots() -> Iterator[tuple[Place, Any]]:
    running = {id(stack.variables(frame)) for frame in stack.frames() if frame.f_code.co_name == "<module>"}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {}) if type(module) is types.ModuleType else {}
        if stack.is_users(namespace.get("__file__") or "<none>") and id(namespace) not in running:
            root = Place((("module", name),), name, True, namespace["__file__"])
            for key, value in list(namespace.items()):
                if not key.startswith("__"):
                    yield root.then(("attribute", key), f"{name}.{key}"), value


class Walker:
    def __init__(self) -> None:
        self.seen: dict[int, object] = {}
        self._renamed: Counter[str] = Counter()

    def explore(self, roots: list[tuple[Place, Any]]) -> list[Found]:
        found = []
        queue = deque(roots)
        # Each name of an immutable value is a variable of its own.
        immutable = (*_IMMUTABLE, getattr(sys.modules.get("numpy"), "generic", tuple), *kinds.value_types())
        while queue and len(self.seen) < MAX_OBJECTS:
            place, value = queue.popleft()
            if type(value) in values.SCALARS and not observing.reported:  # Most are.
                found.append(place.found("value", value))
                continue
            if not issubclass(type(value), immutable):
                if id(value) in self.seen:
                    continue
                self.seen[id(value)] = value
                self._rename(place, type(value))
            for role, reported in observing.reported.items():
                if value is reported and not (isinstance(value, int | float | None) or kinds.parts_of(value)):
                    place.owner = role
            # Any object may misbehave when it is looked at, and that only hides that object.
            with contextlib.suppress(Exception):
                held, children = self.examine(place, value)
                found += [place.found(part, value) for part in held]
                if len(place.path) < MAX_DEPTH:
                    queue.extend(children)
        return found

    def _rename(self, place: Place, kind: type) -> None:
        """An object of the user's that is reached only through a library's plumbing goes by its class."""
        if not place.is_users and "._" in place.name and values.is_users_class(kind):
            self._renamed[name := kind.__name__] += 1
            place.name = name if self._renamed[name] == 1 else f"{name}#{self._renamed[name]}"

    def examine(self, place: Place, value: Any) -> tuple[tuple[str, ...], Children]:
        """The parts that `value` holds, and the objects to look at next."""
        kind = type(value)
        if issubclass(kind, _INERT):
            return (), []
        if held := kinds.parts_of(value):
            return held, []
        if issubclass(kind, dict | UserDict | list | tuple | deque):
            held, items = self._examine_container(place, value)
            has_more = values.is_users_class(kind) and getattr(value, "__dict__", value) is not value
            return held, items + (attributes(place, value, frozenset({"data"})) if has_more else [])
        if is_plain(value):
            return self.parts_of_data(value), []
        return (), _inside(place, value)

    def _examine_container(self, place: Place, value: Any) -> tuple[tuple[str, ...], Children]:
        is_mapping = isinstance(value, dict | UserDict)
        pairs = value.items() if is_mapping else enumerate(value)
        items = [(key, item) for _, (key, item) in zip(range(MAX_ENTERED), pairs, strict=False)]
        if items and values.is_member(items[0][0]):
            return ("value",), []
        # A small dict with names for keys is a set of variables, unless it is a set of tensors.
        is_namespace = (
            is_mapping
            and 0 < len(value) <= MAX_ENTERED
            and all(key in _words_in(place.source) for key, _ in items)
            and not all(_is_weights(item) for _, item in items)
            and place.owner not in observing.reported
        )
        if hasattr(value, "_fields") and values.is_users_class(type(value)) and place.owner not in observing.reported:
            return (), [(place.then(("attribute", n), f"{place.name}.{n}"), getattr(value, n)) for n in value._fields]
        if not is_namespace and is_plain(value):
            return self.parts_of_data(value), []
        is_data = not is_namespace and is_plain(value, records=True)
        if is_data and (len(value) > MAX_ENTERED // 8 or isinstance(value, deque)):
            return ("value",), []
        children = [
            (place.then(("item", key), f"{place.name}[{_shown(key, place)}]"), item)
            for key, item in items
            if isinstance(key, int) or (isinstance(key, str) and key.isascii())
        ]
        return ("value",) if is_data else (), children

    def parts_of_data(self, value: Any) -> tuple[str, ...]:
        return ("value",)


def _is_weights(value: object) -> bool:
    is_array = fingerprint.is_tensor(value) or fingerprint.is_numpy(value) or kinds.codec_of(value) is not None
    return is_array and not kinds.parts_of(value) and all(value is not one for one in observing.reported.values())


def _shown(key: object, place: Place) -> str:
    return repr(key) if isinstance(key, int) or key in _words_in(place.source) else "..."


@functools.cache
def _words_in(source: str | None) -> frozenset[str]:
    """A key that the source spells out is a name. Any other may be the user's data, and is never shown."""
    return frozenset(re.findall(r"[A-Za-z_]\w*", "".join(linecache.getlines(source or ""))))


def is_plain(value: object, records: bool = False) -> bool:
    try:
        values.Encoded(value, records)
    except values.NotPlain:
        return False
    return True


def _inside(place: Place, value: Any) -> Children:
    if isinstance(value, types.GeneratorType):
        if not value.gi_frame or value.gi_running:
            return []
        inner = _written_in(place, value.gi_code.co_filename)
        return [(inner.then(("local", n), f"{place.name}.{n}"), v) for n, v in value.gi_frame.f_locals.items()]
    if isinstance(value, types.FunctionType):
        inner = _written_in(place, value.__code__.co_filename)
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        bound = [(name, cell.cell_contents) for name, cell in cells if cell != types.CellType()]
        found = [(inner.then(("cell", name), f"{place.name}.{name}"), item) for name, item in bound]
        if inner.is_users:
            found += attributes(inner, value) + _members(inner, value, "__defaults__", "__kwdefaults__")
        return found
    if isinstance(value, types.MethodType):
        return _members(place, value, "__self__")
    if isinstance(value, functools.partial):
        return _members(place, value, "func", "args", "keywords")
    if isinstance(value, type) and not values.is_users_class(value):
        return []
    return attributes(place, value)


def _written_in(place: Place, filename: str) -> Place:
    return Place(place.path, place.name, stack.is_users(filename), filename, place.owner)


def _members(place: Place, value: Any, *names: str) -> Children:
    return [(place.then(("attribute", n), f"{place.name}.{n}"), getattr(value, n)) for n in names if getattr(value, n)]


def attributes(place: Place, value: Any, skipped: frozenset[str] = frozenset()) -> Children:
    kind = value if isinstance(value, type) else type(value)
    is_users = values.is_users_class(kind)
    inherited = "callback" if place.owner == "stopping" else place.owner
    owner = place.owner if place.owner in observing.reported else _owner(kind) or inherited
    inner = Place(place.path, place.name, place.is_users, place.source, owner)
    if kind not in (types.FunctionType, types.SimpleNamespace) and kind.__module__ != "argparse":
        inner.is_users = is_users
        inner.source = sys.modules[kind.__module__].__file__ if is_users else place.source
    named = dict(getattr(value, "__dict__", {}))
    for name in () if value is kind else _slots_of(kind):
        with contextlib.suppress(AttributeError):
            named[name] = object.__getattribute__(value, name)
    found = [
        (inner.then(("attribute", name), f"{place.name}.{name}"), item)
        for name, item in named.items()
        if name not in skipped and not name.startswith(("__", "_samerun"))
    ]
    if is_users and value is not kind:
        found.append((inner.then(("type", ""), kind.__name__), kind))
    return found


@functools.cache
def _slots_of(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


@functools.cache
def _owner(kind: type) -> str | None:
    names = " ".join(base.__name__ for base in kind.__mro__)
    is_module = issubclass(kind, getattr(sys.modules.get("torch.nn"), "Module", ()))
    if is_module or re.search(r"Trainer(?!Callback)|Accelerator", names):
        return "model"
    return next((owner for owner, words in _OWNERS.items() if any(word in names for word in words)), None)
