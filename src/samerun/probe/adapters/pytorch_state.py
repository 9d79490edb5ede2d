"""How each part of torch's objects is read as plain data, and written back."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch

from samerun import adapt
from samerun.probe import fingerprint
from samerun.probe.live import parts, paths, values
from samerun.probe.models import ModelView
from samerun.probe.plan import Slot


def teach() -> None:
    def is_module(value: object) -> bool:
        return issubclass(type(value), torch.nn.Module)

    module, optimizer, scaler = torch.nn.Module, torch.optim.Optimizer, torch.amp.GradScaler
    scheduler = torch.optim.lr_scheduler.LRScheduler
    adapt.expose("torch RNG", torch.get_rng_state, torch.set_rng_state, part="rng.torch")
    adapt.expose("cuda RNG", _cuda_rng, _write_cuda_rng, part="rng.cuda")
    adapt.register(
        torch.Generator,
        lambda generator: generator.get_state(),
        lambda generator, state: generator.set_state(state.clone()),
        part="rng.generator",
        when=lambda generator: generator is not torch.default_generator,
    )
    # The walk also gives these two parts to trained tensors that are in no module.
    adapt.register(object, _parameters, _write_parameters, part="parameters", when=is_module)
    adapt.register(object, _gradients, _write_gradients, part="gradients", when=is_module)
    adapt.register(module, lambda model: ModelView.of(model).ties(), _write_ties, part="ties")
    adapt.register(module, _buffers, _write_buffers, part="buffers")
    adapt.register(module, _modes, _write_modes, part="modes")
    adapt.register(optimizer, _held_names, _write_held, part="optimizer-parameters", when=_has_groups)
    adapt.register(optimizer, _optimizer_state, _write_optimizer_state, part="optimizer-state", when=_has_groups)
    adapt.register(optimizer, _settings, _write_settings, part="optimizer-settings", when=_has_groups)
    adapt.register(scheduler, lambda schedule: _plain_items(vars(schedule)), _write_attributes, part="scheduler")
    adapt.register(scaler, lambda one: one.state_dict(), lambda one, new: one.load_state_dict(new), part="scaler")


def _has_groups(optimizer: object) -> bool:
    """A wrapper may only pass on those of the optimizer that it holds."""
    return "param_groups" in vars(optimizer)


def _cuda_rng() -> list[torch.Tensor]:
    if generators := fingerprint.cuda_generators():
        return [generator.get_state() for generator in generators]
    raise LookupError("no GPU is in use")


def _write_cuda_rng(states: list[torch.Tensor]) -> None:
    torch.cuda.init()  # type: ignore[no-untyped-call]
    for generator, state in zip(fingerprint.cuda_generators(), states, strict=False):
        generator.set_state(state)


def named_parameters(models: Iterable[Slot]) -> dict[str, torch.Tensor]:
    named = {}
    for slot in models:
        with contextlib.suppress(paths.Missing):
            for name, parameter in _parameters(paths.follow(slot.path)).items():
                named[f"{slot.name}.{name}"] = parameter
    return named


def named_members(models: list[Slot]) -> dict[str, Any]:
    named: dict[str, Any] = named_parameters(models)
    for slot in models:
        with contextlib.suppress(paths.Missing):
            if isinstance(model := paths.follow(slot.path), torch.nn.Module):
                named |= model.named_modules(prefix=slot.name)
    return named


def _held_by(optimizer: Any) -> dict[str, torch.Tensor]:
    names = {id(p): name for name, p in reversed(named_parameters(parts.models).items())}
    held = (p for group in optimizer.param_groups for p in group["params"])
    return {names.get(id(p), f"[{position}]"): p for position, p in enumerate(held)}


def _parameters(model: Any) -> dict[str, torch.Tensor]:
    if isinstance(model, torch.nn.Module):
        return ModelView.of(model).parameters
    return dict(fingerprint.tensors_in(model))


def _write_parameters(model: Any, new: dict[str, torch.Tensor]) -> None:
    for name, parameter in _parameters(model).items():
        if name in new and not values.fill(parameter, new[name]):
            parameter.data = new[name].clone()


def _buffers(module: Any) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): buffer
        for path, part in module.named_modules()
        for name, buffer in part._buffers.items()
    }


def _write_buffers(module: Any, new: dict[str, Any]) -> None:
    current = _buffers(module)
    for name in new.keys() & current.keys():
        if current[name] is None or new[name] is None or not values.fill(current[name], new[name]):
            path, _, last = name.rpartition(".")
            module.get_submodule(path)._buffers[last] = values.merged(None, new[name])


def _modes(module: Any) -> dict[str, bool]:
    training = {f"{path}.training".lstrip("."): part.training for path, part in module.named_modules()}
    return training | {f"{name}.requires_grad": p.requires_grad for name, p in module.named_parameters()}


def _write_modes(module: Any, new: dict[str, bool]) -> None:
    for path, part in module.named_modules():
        part.training = new.get(f"{path}.training".lstrip("."), part.training)
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(new.get(f"{name}.requires_grad", parameter.requires_grad))


def _gradients(model: Any) -> dict[str, torch.Tensor]:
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


def _write_gradients(model: Any, new: dict[str, torch.Tensor]) -> None:
    for name, parameter in _parameters(model).items():
        parameter.grad = _like(parameter, new[name]) if name in new else None


def _write_ties(module: Any, ties: list[list[str]]) -> None:
    homes = {
        f"{path}.{name}".lstrip(".").replace("_orig_mod.", ""): (part._parameters, name)
        for path, part in module.named_modules()
        for name in part._parameters
    }
    for first, *others in ties:
        for other in others:
            homes[other][0][homes[other][1]] = homes[first][0][homes[first][1]]


def _held_names(optimizer: Any) -> list[list[str]]:
    names = {id(p): name for name, p in _held_by(optimizer).items()}
    return [sorted(names[id(p)] for p in group["params"]) for group in optimizer.param_groups]


def _write_held(optimizer: Any, groups: list[list[str]]) -> None:
    named = _held_by(optimizer) | named_parameters(parts.models)
    before = [list(group["params"]) for group in optimizer.param_groups]
    for index, names in enumerate(groups):
        if index == len(optimizer.param_groups):
            optimizer.param_groups.append(dict(optimizer.defaults))
        optimizer.param_groups[index]["params"] = [named[name] for name in names if name in named]
    # An optimizer left holding replaced tensors has the right state for the new ones, in the model's order.
    rank = {id(p): position for position, p in enumerate(named_parameters(parts.models).values())}
    for old, group in zip(before, optimizer.param_groups, strict=False):
        group["params"].sort(key=lambda p: rank.get(id(p), 0))
        for stale, live in zip(old, group["params"], strict=False):
            if id(stale) not in rank and stale in optimizer.state and stale.shape == live.shape:
                optimizer.state[live] = optimizer.state.pop(stale)


def _optimizer_state(optimizer: Any) -> dict[str, Any]:
    held = sorted(_held_by(optimizer).items())
    return {name: dict(sorted(optimizer.state[p].items())) for name, p in held if optimizer.state.get(p)}


def _write_optimizer_state(optimizer: Any, new: dict[str, Any]) -> None:
    for name, parameter in _held_by(optimizer).items():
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


def _settings(optimizer: Any) -> list[dict[str, Any]]:
    return [
        _plain_items({key: value for key, value in group.items() if key not in ("params", "param_names")})
        for group in optimizer.param_groups
    ]


def _write_settings(optimizer: Any, groups: list[dict[str, Any]]) -> None:
    for group, settings in zip(optimizer.param_groups, groups, strict=False):
        group.update(values.merged(None, settings))


def _write_attributes(target: Any, new: dict[str, Any]) -> None:
    vars(target).update({key: values.merged(vars(target).get(key), value) for key, value in new.items()})
