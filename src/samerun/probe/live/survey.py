"""Fingerprint all live state, and say what each piece is for and whether training changes it."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Literal

import torch

from samerun.probe import fingerprint, hooks, stack
from samerun.probe.events import Survey, Surveyed
from samerun.probe.live import paths, values
from samerun.probe.live.parts import State
from samerun.probe.live.walk import Found, walk
from samerun.probe.plan import Slot

_at_start: dict[Slot, int] = {}


def remember_start() -> None:
    _at_start.update((found.slot, value.quick_digest()) for found, value in _read(walk()))
    if sys.version_info < (3, 13) and sys.gettrace() is None:
        # Looking at a frame left a copy of its variables, which would keep them alive.
        for frame in stack.frames():
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                frame.f_locals.clear()


def take() -> Survey:
    return Survey([surveyed for _, surveyed, _ in everything()])


def everything() -> Iterator[tuple[Found, Surveyed, values.Encoded]]:
    found = walk()
    trained = _Trained(found)
    for item, value in _read(found):
        if item.slot.part == "value" and trained.is_view(value):
            continue
        evolves = _at_start.get(item.slot) != value.quick_digest()
        yield item, Surveyed(item.slot, value.digest(), _role(item, value, trained), evolves), value


def _read(found: list[Found]) -> Iterator[tuple[Found, values.Encoded]]:
    state = State(item.slot for item in found)
    for item in found:
        with contextlib.suppress(paths.Missing, values.NotPlain):
            yield item, state.encoded(item.slot)


class _Trained:
    """The tensors that are being trained, and their optimizers' state."""

    def __init__(self, found: list[Found]) -> None:
        named = State(item.slot for item in found).named_parameters().values()
        held = [p for optimizer in hooks.optimizers for group in optimizer.param_groups for p in group["params"]]
        moments = [t for o in hooks.optimizers for _, t in fingerprint.tensors_in(list(o.state.values()))]
        # Sharding and mixed precision train stand-ins for a model's parameters.
        direct = {id(p) for p in held} & {id(p) for p in named}
        trained = held if direct else [p for p in named if p.requires_grad]
        self.parameters = {_address(p): fingerprint.local(p).shape for p in trained}
        self.addresses = {_address(tensor) for tensor in (*named, *held, *moments)} - {0}

    def is_view(self, value: values.Encoded) -> bool:
        """As a `state_dict` is: it holds no state of its own."""
        return any(_address(tensor) in self.addresses for tensor in value.tensors)

    def has_any_of(self, value: values.Encoded) -> bool:
        return any(_address(tensor) in self.parameters for tensor in value.tensors)

    def is_shaped_like(self, value: values.Encoded) -> bool:
        matrices = {shape for shape in self.parameters.values() if len(shape) > 1}
        total = sum(shape.numel() for shape in self.parameters.values())
        floats = (tensor for tensor in value.tensors if tensor.is_floating_point())
        return any(tensor.shape in matrices or tensor.numel() == total for tensor in floats)


def _address(tensor: torch.Tensor) -> int:
    tensor = fingerprint.local(tensor)
    return 0 if tensor.layout != torch.strided or torch.nn.parameter.is_lazy(tensor) else tensor.data_ptr()


def _role(
    found: Found, value: values.Encoded, trained: _Trained
) -> Literal["core", "weights", "schedule", "user", "library"]:
    part = found.slot.part
    if part == "parameters":
        return "core" if trained.has_any_of(value) else "weights"
    if part in ("scheduler", "scaler"):
        return "schedule"
    if part != "value":
        return "core"
    if trained.is_shaped_like(value):
        return "weights"
    if found.is_users:
        return "schedule" if found.owner in ("scheduler", "callback") else "user"
    return "library"
