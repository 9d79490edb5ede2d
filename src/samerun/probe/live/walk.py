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
from collections import UserDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from samerun.probe import fingerprint, stack
from samerun.probe.live import parts, values
from samerun.probe.live.paths import Path
from samerun.probe.plan import Hop, Slot

MAX_OBJECTS = 100_000
MAX_DEPTH = 12
MAX_ENTERED = 64
"""A longer container is one value, or else only this many of its items are looked into."""

_MODULE_PLUMBING = frozenset(vars(torch.nn.Module()))
_OPTIMIZER_PLUMBING = frozenset({"state", "param_groups", "defaults"})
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
_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset, np.generic)
_OWNERS = {
    "data": ("Sampler", "Dataset", "DataLoader", "DataPipe", "Iterable"),
    "scheduler": ("Schedul",),
    "scaler": ("Scaler",),
    "callback": ("Callback",),
}


@dataclass
class Found:
    slot: Slot
    is_users: bool
    """Whether the user's own code holds it, and not a library's object."""
    owner: str | None
    source: str | None


@dataclass
class _Place:
    path: Path
    name: str
    is_users: bool
    source: str | None
    owner: str | None = None

    def then(self, hop: Hop, name: str) -> "_Place":
        return _Place((*self.path, hop), name, self.is_users, self.source, self.owner)


def walk() -> list[Found]:
    walker = _Walker()
    streams = ["torch", "python", "numpy", *(["cuda"] if torch.cuda.is_initialized() else [])]  # type: ignore[no-untyped-call]
    found = [Found(Slot((), f"rng.{stream}", f"{stream} RNG"), True, None, None) for stream in streams]
    on_stack = list(stack.frames())[::-1]
    users = [frame for frame in on_stack if stack.is_users(frame.f_code.co_filename)]
    found += walker.explore([*_frame_roots(users, True), *_module_roots()])
    return found + walker.explore(list(_frame_roots([f for f in on_stack if f not in users], False)))


def _frame_roots(frames: list[types.FrameType], is_users: bool) -> Iterator[tuple[_Place, Any]]:
    entered = set()
    for frame in frames:
        if frame.f_code not in entered:
            entered.add(frame.f_code)
            root = _Place((("frame", stack.code_id(frame.f_code)),), "", is_users, frame.f_code.co_filename)
            for name, value in list(frame.f_locals.items()):
                if not name.startswith("__"):
                    shown = type(value).__name__ if name == "self" and not is_users else name
                    yield root.then(("local", name), shown), value


def _module_roots() -> Iterator[tuple[_Place, Any]]:
    running = {id(frame.f_locals) for frame in stack.frames() if frame.f_code.co_name == "<module>"}
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {}) if type(module) is types.ModuleType else {}
        if stack.is_users(namespace.get("__file__") or "<none>") and id(namespace) not in running:
            root = _Place((("module", name),), name, True, namespace["__file__"])
            for key, value in list(namespace.items()):
                if not key.startswith("__"):
                    yield root.then(("attribute", key), f"{name}.{key}"), value


class _Walker:
    def __init__(self) -> None:
        shared = (torch.default_generator, random._inst, np.random.mtrand._rand)
        self.seen: dict[int, object] = {id(generator): generator for generator in shared}
        self.claimed: set[int] = set()

    def explore(self, roots: list[tuple[_Place, Any]]) -> list[Found]:
        found = []
        queue = deque(roots)
        while queue and len(self.seen) < MAX_OBJECTS:
            place, value = queue.popleft()
            if not issubclass(type(value), _IMMUTABLE):
                if id(value) in self.seen:
                    continue
                self.seen[id(value)] = value
            # Any object may misbehave when it is looked at, and that only hides that object.
            with contextlib.suppress(Exception):
                held, children = self._examine(place, value)
                found += [
                    Found(Slot(place.path, p, place.name), place.is_users, place.owner, place.source) for p in held
                ]
                if len(place.path) < MAX_DEPTH:
                    queue.extend(children)
        return found

    def _examine(self, place: _Place, value: Any) -> tuple[tuple[str, ...], list[tuple[_Place, Any]]]:
        """The parts that `value` holds, and the objects to look at next."""
        kind = type(value)
        if issubclass(kind, _INERT):
            return (), []
        if issubclass(kind, parts.GENERATORS):
            return ("rng.generator",), []
        if issubclass(kind, torch.nn.Module):
            children = [(place.then(("attribute", n), f"{place.name}.{n}"), m) for n, m in value._modules.items()]
            return self._claim(value), children + _attributes(place, value, _MODULE_PLUMBING)
        if issubclass(kind, torch.optim.Optimizer) and "param_groups" in vars(value):
            is_own = id(value.param_groups) not in self.seen and "state" in vars(value)
            self.seen |= {id(part): part for part in (value.param_groups, *value.param_groups, value.state)}
            return parts.OPTIMIZER_PARTS if is_own else (), _attributes(place, value, _OPTIMIZER_PLUMBING)
        if issubclass(kind, torch.optim.lr_scheduler.LRScheduler | torch.amp.GradScaler):
            rest = [(p, item) for p, item in _attributes(place, value) if not _is_plain(item)]
            return ("scaler" if issubclass(kind, torch.amp.GradScaler) else "scheduler",), rest
        if issubclass(kind, dict | UserDict | list | tuple | deque):
            return self._examine_container(place, value)
        if _is_plain(value):
            return self._parts_of_data(value), []
        return (), _inside(place, value)

    def _examine_container(self, place: _Place, value: Any) -> tuple[tuple[str, ...], list[tuple[_Place, Any]]]:
        is_mapping = isinstance(value, dict | UserDict)
        pairs = value.items() if is_mapping else enumerate(value)
        items = [(key, item) for _, (key, item) in zip(range(MAX_ENTERED), pairs, strict=False)]
        # A small dict with names for keys is a set of variables, unless it is a set of tensors.
        is_namespace = (
            is_mapping
            and 0 < len(value) <= MAX_ENTERED
            and all(key in _words_in(place.source) for key, _ in items)
            and not all(isinstance(item, torch.Tensor | np.ndarray) for _, item in items)
        )
        if not is_namespace and _is_plain(value):
            return self._parts_of_data(value), []
        is_data = not is_namespace and _is_plain(value, records=True)
        if is_data and (len(value) > MAX_ENTERED // 8 or isinstance(value, deque)):
            return ("value",), []
        children = [
            (place.then(("item", key), f"{place.name}[{_shown(key, place)}]"), item)
            for key, item in items
            if isinstance(key, int) or (isinstance(key, str) and key.isascii())
        ]
        return ("value",) if is_data else (), children

    def _claim(self, module: torch.nn.Module) -> tuple[str, ...]:
        """A module's tensors and modes go under the first name by which all of them are reached."""
        own = {id(part) for part in module.modules() if part._parameters or part._buffers or not part._modules}
        if own <= self.claimed:
            return ()
        self.claimed |= own | {id(parameter) for parameter in module.parameters()}
        return parts.MODULE_PARTS

    def _parts_of_data(self, value: Any) -> tuple[str, ...]:
        tensors = [tensor for _, tensor in fingerprint.tensors_in(value)]
        if not tensors or not all(tensor.requires_grad and tensor.is_leaf for tensor in tensors):
            return ("value",)
        if all(isinstance(t, torch.nn.Parameter) for t in tensors) and {*map(id, tensors)} <= self.claimed:
            return ()
        return ("parameters", "gradients")


def _shown(key: object, place: _Place) -> str:
    return repr(key) if isinstance(key, int) or key in _words_in(place.source) else "..."


@functools.cache
def _words_in(source: str | None) -> frozenset[str]:
    """A key that the source spells out is a name. Any other may be the user's data, and is never shown."""
    return frozenset(re.findall(r"[A-Za-z_]\w*", "".join(linecache.getlines(source or ""))))


def _is_plain(value: object, records: bool = False) -> bool:
    try:
        values.Encoded(value, records)
    except values.NotPlain:
        return False
    return True


def _inside(place: _Place, value: Any) -> list[tuple[_Place, Any]]:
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
            found += _attributes(inner, value) + _members(inner, value, "__defaults__", "__kwdefaults__")
        return found
    if isinstance(value, types.MethodType):
        return _members(place, value, "__self__")
    if isinstance(value, functools.partial):
        return _members(place, value, "func", "args", "keywords")
    if isinstance(value, type) and not values.is_users_class(value):
        return []
    return _attributes(place, value)


def _written_in(place: _Place, filename: str) -> _Place:
    return _Place(place.path, place.name, stack.is_users(filename), filename, place.owner)


def _members(place: _Place, value: Any, *names: str) -> list[tuple[_Place, Any]]:
    return [(place.then(("attribute", n), f"{place.name}.{n}"), getattr(value, n)) for n in names if getattr(value, n)]


def _attributes(place: _Place, value: Any, skipped: frozenset[str] = frozenset()) -> list[tuple[_Place, Any]]:
    kind = value if isinstance(value, type) else type(value)
    is_users = values.is_users_class(kind)
    inner = _Place(place.path, place.name, place.is_users, place.source, _owner(kind) or place.owner)
    if kind not in (types.FunctionType, types.SimpleNamespace) and kind.__module__ != "argparse":
        inner.is_users = is_users
        inner.source = sys.modules[kind.__module__].__file__ if is_users else place.source
    named = dict(getattr(value, "__dict__", {}))
    for name in () if value is kind else getattr(kind, "__slots__", ()):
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
def _owner(kind: type) -> str | None:
    names = " ".join(base.__name__ for base in kind.__mro__)
    if issubclass(kind, torch.nn.Module) or "Trainer" in names or "Accelerator" in names:
        return "model"
    return next((owner for owner, words in _OWNERS.items() if any(word in names for word in words)), None)
