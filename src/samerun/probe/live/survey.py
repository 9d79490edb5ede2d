"""Fingerprint all live state, and say what each piece is for and whether training changes it."""

import contextlib
import inspect
import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from samerun.collector import collector_paused
from samerun.probe import fingerprint, observing, stack
from samerun.probe.events import Survey, Surveyed
from samerun.probe.fingerprint import Array
from samerun.probe.live import census, paths, values
from samerun.probe.live.parts import State
from samerun.probe.live.walk import Found, walk
from samerun.probe.plan import Slot

DAY_SECONDS = 86_400

_at_start: dict[Slot, int] = {}


@collector_paused()
def remember_start() -> None:
    _at_start.update((found.slot, value.quick_digest()) for found, value in _read(walk()))
    if sys.version_info < (3, 13) and sys.gettrace() is None:
        # Looking at a frame left a copy of its variables, which would keep them alive.
        for frame in stack.frames():
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                frame.f_locals.clear()


@collector_paused()
def take() -> Survey:
    found = walk()
    read = list(_read(found))
    counted = census.take({id(tensor): item.slot.name for item, value in reversed(read) for tensor in value.tensors})
    return Survey([surveyed for _, surveyed, _ in _surveyed(read, _Trained(found))], counted)


def everything() -> Iterator[tuple[Found, Surveyed, values.Encoded]]:
    found = walk()
    return _surveyed(_read(found), _Trained(found))


def _surveyed(
    read: Iterable[tuple[Found, values.Encoded]], trained: "_Trained"
) -> Iterator[tuple[Found, Surveyed, values.Encoded]]:
    for item, value in read:
        if item.slot.part == "value" and item.owner not in observing.reported and trained.is_view(value):
            continue
        evolves = _at_start.get(item.slot) != value.quick_digest()
        (digest, each), role = value.digests(), _role(item, value, trained)
        tensors = each if role == "weights" or item.slot.part == "optimizer-state" else []
        yield item, Surveyed(item.slot, digest, role, evolves, tensors), value


def _read(found: list[Found]) -> Iterator[tuple[Found, values.Encoded]]:
    state = State(item.slot for item in found)
    for item in found:
        with contextlib.suppress(paths.Missing, values.NotPlain):
            yield item, state.encoded(item.slot, item.target)


class _Trained:
    """The tensors that are being trained, and their optimizers' state."""

    def __init__(self, found: list[Found]) -> None:
        trained, others = _of_torch(found) if "torch" in sys.modules and not observing.reported else _reported()
        self.parameters = {_address(p): tuple(fingerprint.local(p).shape) for p in trained}
        self.addresses = set(map(_address, (*trained, *others))) - {0}

    def is_view(self, value: values.Encoded) -> bool:
        """As a `state_dict` is: it holds no state of its own."""
        return any(_address(tensor) in self.addresses for tensor in value.tensors)

    def has_any_of(self, value: values.Encoded) -> bool:
        return any(_address(tensor) in self.parameters for tensor in value.tensors)

    def is_shaped_like(self, value: values.Encoded) -> bool:
        matrices = {shape for shape in self.parameters.values() if len(shape) > 1}
        total = sum(map(math.prod, self.parameters.values()))
        floats = [array for array in value.tensors if "float" in str(array.dtype)]
        # To torch's jobs, a NumPy array is data, unless it is among others that have further shapes of the model's.
        shapes = (tuple(array.shape) for array in floats if observing.reported or fingerprint.is_tensor(array))
        has_several = len(matrices.intersection(tuple(array.shape) for array in floats)) > 1
        return has_several or any(shape in matrices or math.prod(shape) == total for shape in shapes)


def _reported() -> tuple[list[Array], list[Array]]:
    parameters = values.pieces(observing.reported.get("parameters"), "")
    moments = values.pieces(observing.reported.get("optimizer"), "")
    return list(filter(values.is_array, parameters.values())), list(filter(values.is_array, moments.values()))


def _of_torch(found: list[Found]) -> tuple[list[Array], list[Array]]:
    from samerun.probe.adapters.pytorch_state import named_parameters

    named = named_parameters(State(item.slot for item in found).models).values()
    held = [p for optimizer in observing.optimizers for group in optimizer.param_groups for p in group["params"]]
    moments = [t for o in observing.optimizers for _, t in fingerprint.tensors_in(list(o.state.values()))]
    # Sharding and mixed precision train stand-ins for a model's parameters.
    direct = {id(p) for p in held} & {id(p) for p in named}
    return held if direct else [p for p in named if p.requires_grad], [*named, *held, *moments]


def _address(array: Array) -> int:
    array = fingerprint.local(array)
    if fingerprint.is_tensor(array):
        import torch

        if array.layout != torch.strided or torch.nn.parameter.is_lazy(array):
            return 0
    return fingerprint.address(array)


def _role(
    found: Found, value: values.Encoded, trained: _Trained
) -> Literal["core", "weights", "schedule", "user", "library"]:
    part = found.slot.part
    if part == "parameters":
        return "core" if trained.has_any_of(value) else "weights"
    if part in ("scheduler", "scaler"):
        return "schedule"
    if part != "value" or found.owner in observing.reported:
        return "core"
    if trained.is_shaped_like(value):
        return "weights"
    if found.owner == "stopping":  # A library's other callbacks mostly keep what they show or log.
        return "schedule"
    if found.is_users:
        is_a_time = isinstance(found.target, float) and abs(found.target - time.time()) < DAY_SECONDS
        return "schedule" if found.owner in ("scheduler", "callback") and not is_a_time else "user"
    return "library"
