"""How each part of a live object is read as plain data, and written back."""

import contextlib
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from samerun.probe import fingerprint
from samerun.probe.live import paths, values
from samerun.probe.models import ModelView
from samerun.probe.plan import Slot

GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
MODULE_PARTS = ("ties", "parameters", "buffers", "modes", "gradients")
OPTIMIZER_PARTS = ("optimizer-parameters", "optimizer-state", "optimizer-settings")


class _CudaGenerators:
    def get_state(self) -> list[torch.Tensor]:
        torch.cuda.init()
        return [generator.get_state() for generator in fingerprint.cuda_generators()]

    def set_state(self, states: list[torch.Tensor]) -> None:
        torch.cuda.init()
        for generator, state in zip(fingerprint.cuda_generators(), states, strict=False):
            generator.set_state(state)


def global_generator(part: str) -> Any:
    if part == "rng.cuda":
        return _CudaGenerators()
    return {"rng.torch": torch.default_generator, "rng.python": random, "rng.numpy": np.random}[part]


class State:
    """Reads and writes slots. `models` are the slots whose parameters give an optimizer's their names."""

    def __init__(self, slots: Iterable[Slot]) -> None:
        self.models = [slot for slot in slots if slot.part == "parameters"]

    def read(self, slot: Slot) -> Any:
        """Raises `paths.Missing` if this process has no such thing."""
        target = paths.follow(slot.path) if slot.path else global_generator(slot.part)
        try:
            return _part(slot).read(target, self)
        except (AttributeError, TypeError) as error:  # The name is bound to something else here.
            raise paths.Missing from error

    def encoded(self, slot: Slot) -> values.Encoded:
        return values.Encoded(self.read(slot), records=True)

    def write_all(self, donated: Iterable[tuple[Slot, Any]]) -> None:
        order = list(_PARTS)
        for slot, value in sorted(donated, key=lambda pair: order.index(_part_name(pair[0]))):
            if slot.part == "value":
                current = None
                with contextlib.suppress(paths.Missing):
                    current = paths.follow(slot.path)
                paths.bind(slot.path, values.merged(current, value))
            else:
                target = paths.follow(slot.path) if slot.path else global_generator(slot.part)
                _part(slot).write(target, value, self)

    def named_parameters(self) -> dict[str, torch.Tensor]:
        named = {}
        for slot in self.models:
            with contextlib.suppress(paths.Missing):
                for name, parameter in _parameters(paths.follow(slot.path)).items():
                    named[f"{slot.name}.{name}"] = parameter
        return named

    def held_by(self, optimizer: Any) -> dict[str, torch.Tensor]:
        names = {id(p): name for name, p in reversed(self.named_parameters().items())}
        held = (p for group in optimizer.param_groups for p in group["params"])
        return {names.get(id(p), f"[{position}]"): p for position, p in enumerate(held)}


class _Part(NamedTuple):
    read: Callable[[Any, State], Any]
    write: Callable[[Any, Any, State], None]


def _read_generator(generator: Any, _: State) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state()
    return getattr(generator, "bit_generator", generator).state


def _write_generator(generator: Any, state: Any, _: State) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(values.merged(None, state))
    else:
        getattr(generator, "bit_generator", generator).state = state


def _parameters(model: Any) -> dict[str, torch.Tensor]:
    if isinstance(model, torch.nn.Module):
        return ModelView.of(model).parameters
    return dict(fingerprint.tensors_in(model))


def _write_parameters(model: Any, new: dict[str, torch.Tensor], _: State) -> None:
    for name, parameter in _parameters(model).items():
        if name in new and not values.fill(parameter, new[name]):
            parameter.data = new[name].clone()


def _buffers(module: Any, _: State) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, part in module.named_modules()
        for name, buffer in part._buffers.items()
    }


def _write_buffers(module: Any, new: dict[str, Any], state: State) -> None:
    current = _buffers(module, state)
    for name in new.keys() & current.keys():
        if current[name] is None or new[name] is None or not values.fill(current[name], new[name]):
            path, _, last = name.rpartition(".")
            module.get_submodule(path)._buffers[last] = values.merged(None, new[name])


def _modes(module: Any, _: State) -> dict[str, bool]:
    training = {f"{path}.training".lstrip("."): part.training for path, part in module.named_modules()}
    return training | {f"{name}.requires_grad": p.requires_grad for name, p in module.named_parameters()}


def _write_modes(module: Any, new: dict[str, bool], _: State) -> None:
    for path, part in module.named_modules():
        part.training = new.get(f"{path}.training".lstrip("."), part.training)
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(new.get(f"{name}.requires_grad", parameter.requires_grad))


def _gradients(model: Any, _: State) -> dict[str, torch.Tensor]:
    grads = {name: p.grad for name, p in _parameters(model).items() if p.is_leaf and p.grad is not None}
    return {name: grad for name, grad in grads.items() if not grad.is_sparse and fingerprint.local(grad).any()}


def _like(parameter: torch.Tensor, value: Any) -> Any:
    """A copy of `value`, sharded as the parameter is if it has that parameter's local shape."""
    part = fingerprint.local(parameter)
    if part is parameter or not isinstance(value, torch.Tensor) or value.shape != part.shape:
        return values.merged(None, value)
    sharded = torch.zeros_like(parameter, dtype=value.dtype)
    values.fill(sharded, value)
    return sharded


def _write_gradients(model: Any, new: dict[str, torch.Tensor], _: State) -> None:
    for name, parameter in _parameters(model).items():
        parameter.grad = _like(parameter, new[name]) if name in new else None


def _write_ties(module: Any, ties: list[list[str]], _: State) -> None:
    homes = {
        f"{path}.{name}".lstrip(".").replace("_orig_mod.", ""): (part._parameters, name)
        for path, part in module.named_modules()
        for name in part._parameters
    }
    for first, *others in ties:
        for other in others:
            homes[other][0][homes[other][1]] = homes[first][0][homes[first][1]]


def _held_names(optimizer: Any, state: State) -> list[list[str]]:
    names = {id(p): name for name, p in state.held_by(optimizer).items()}
    return [sorted(names[id(p)] for p in group["params"]) for group in optimizer.param_groups]


def _write_held(optimizer: Any, groups: list[list[str]], state: State) -> None:
    named = state.held_by(optimizer) | state.named_parameters()
    before = [list(group["params"]) for group in optimizer.param_groups]
    for index, names in enumerate(groups):
        if index == len(optimizer.param_groups):
            optimizer.param_groups.append(dict(optimizer.defaults))
        optimizer.param_groups[index]["params"] = [named[name] for name in names if name in named]
    # An optimizer left holding replaced tensors has the right state for the new ones, in the model's order.
    rank = {id(p): position for position, p in enumerate(state.named_parameters().values())}
    for old, group in zip(before, optimizer.param_groups, strict=False):
        group["params"].sort(key=lambda p: rank.get(id(p), 0))
        for stale, live in zip(old, group["params"], strict=False):
            if id(stale) not in rank and stale in optimizer.state and stale.shape == live.shape:
                optimizer.state[live] = optimizer.state.pop(stale)


def _optimizer_state(optimizer: Any, state: State) -> dict[str, Any]:
    held = sorted(state.held_by(optimizer).items())
    return {name: dict(sorted(optimizer.state[p].items())) for name, p in held if optimizer.state.get(p)}


def _write_optimizer_state(optimizer: Any, new: dict[str, Any], state: State) -> None:
    for name, parameter in state.held_by(optimizer).items():
        optimizer.state.pop(parameter, None)
        if name in new:
            optimizer.state[parameter] = {key: _like(parameter, value) for key, value in new[name].items()}


def _plain_items(mapping: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for key, value in sorted(mapping.items()):
        with contextlib.suppress(values.NotPlain):
            values.Encoded(value)
            plain[key] = value
    return plain


def _settings(optimizer: Any, _: State) -> list[dict[str, Any]]:
    return [
        _plain_items({key: value for key, value in group.items() if key not in ("params", "param_names")})
        for group in optimizer.param_groups
    ]


def _write_settings(optimizer: Any, groups: list[dict[str, Any]], _: State) -> None:
    for group, settings in zip(optimizer.param_groups, groups, strict=False):
        group.update(values.merged(None, settings))


def _write_attributes(target: Any, new: dict[str, Any], _: State) -> None:
    vars(target).update({key: values.merged(vars(target).get(key), value) for key, value in new.items()})


# In the order in which they are written: what a tensor is comes before what it holds.
_PARTS = {
    "ties": _Part(lambda module, _: ModelView.of(module).ties(), _write_ties),
    "optimizer-parameters": _Part(_held_names, _write_held),
    "parameters": _Part(lambda model, _: _parameters(model), _write_parameters),
    "buffers": _Part(_buffers, _write_buffers),
    "modes": _Part(_modes, _write_modes),
    "gradients": _Part(_gradients, _write_gradients),
    "optimizer-state": _Part(_optimizer_state, _write_optimizer_state),
    "optimizer-settings": _Part(_settings, _write_settings),
    "scheduler": _Part(lambda scheduler, _: _plain_items(vars(scheduler)), _write_attributes),
    "scaler": _Part(lambda scaler, _: scaler.state_dict(), lambda scaler, new, _: scaler.load_state_dict(new)),
    "rng": _Part(_read_generator, _write_generator),
    "value": _Part(lambda value, _: value, lambda *_: None),
}


def _part_name(slot: Slot) -> str:
    return slot.part.partition(".")[0]


def _part(slot: Slot) -> _Part:
    return _PARTS[_part_name(slot)]
