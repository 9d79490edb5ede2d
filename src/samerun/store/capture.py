"""Turns live training state into JSON trees and a list of tensors to write."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from samerun.errors import SamerunError
from samerun.store import rng
from samerun.store.codec import Encoder, unsupported
from samerun.store.manifest import Algorithm, Object, Shard, Tree
from samerun.store.memory import DTYPE_CODES, identity, is_sharded, local

RNG = "$rng"


class Part(NamedTuple):
    """A tensor that this rank holds, and its record, which is filled in as the save goes on."""

    record: Object
    tensor: torch.Tensor


class Snapshot(NamedTuple):
    trees: dict[str, Tree]
    parts: list[Part]


def kind_of(value: object, path: str) -> str | None:
    """What sort of live object this is, or None for data."""
    if isinstance(value, DataLoader) and not hasattr(value, "resumes_exactly"):
        raise SamerunError(
            "inexact-loader",
            f"{path} is a {type(value).__name__}, which cannot resume with the same random numbers.",
            "Use samerun.DataLoader, which takes the same arguments.",
        )
    if isinstance(value, torch.nn.Module):
        return "module"
    if isinstance(value, torch.optim.Optimizer):
        return "optimizer"
    if isinstance(value, rng.GENERATORS):
        return "generator"
    return "object" if hasattr(value, "state_dict") and hasattr(value, "load_state_dict") else None


def unwrap(value: Any) -> Any:
    """Look through DDP and torch.compile, so that names do not depend on how a model is run."""
    while isinstance(value, torch.nn.Module):
        if isinstance(value, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            value = value.module
        elif (compiled := value._modules.get("_orig_mod")) is not None:
            value = compiled
        else:
            break
    return value


def class_of(value: Any) -> str:
    if isinstance(value, torch.optim.Optimizer):
        value = getattr(value, "optimizer", value)  # Accelerate and Lightning wrap theirs
    return f"torch.{type(value).__name__}" if isinstance(value, torch.Generator) else type(value).__name__


def associations(optimizer: torch.optim.Optimizer, names: Mapping[object, str]) -> list[list[Any]]:
    """For each group, the name and shape of each parameter. One that is not in the state has no name."""
    groups = optimizer.param_groups
    return [[[names.get(identity(it)), list(it.shape)] for it in group["params"]] for group in groups]


def check_state(state: object) -> None:
    if not isinstance(state, Mapping) or not state or any(type(k) is not str or k[:1] == "$" for k in state):
        advice = 'For example: {"model": model, "optimizer": optimizer}. A name cannot start with $.'
        raise SamerunError("bad-argument", "The state must be a dict from names to values.", advice)


def capture(state: Mapping[str, Any], algorithm: Algorithm, allowed: Sequence[str], rngs: bool) -> Snapshot:
    check_state(state)
    encoder = Encoder(allowed)
    optimizers: list[tuple[dict[str, Any], torch.optim.Optimizer]] = []

    def walk(value: Any, path: str) -> Tree:
        if isinstance(value, torch.Tensor) or not (kind := kind_of(value, path)):
            return encoder.encode(value, path, walk)
        value = unwrap(value)
        held = rng.state_of(value) if kind == "generator" else value.state_dict()
        tree = encoder.plain(dict(held) if kind == "module" else held, path)
        node = {"kind": kind, "class": class_of(value), "state": tree}
        if kind == "optimizer":
            optimizers.append((node, value))
        return {"$live": node}

    trees = {key: walk(value, key) for key, value in state.items()}
    for node, optimizer in optimizers:
        node["params"] = associations(optimizer, encoder.names)
    if rngs:
        trees[RNG] = encoder.plain(rng.global_state(), RNG)
    return Snapshot(trees, [_part(name, tensor, algorithm) for name, tensor in encoder.tensors.items()])


def shard_of(tensor: Any, name: str) -> Shard | None:
    if not is_sharded(tensor):
        return None
    if any(placement.is_partial() for placement in tensor.placements):
        raise unsupported(name, "a DTensor with a pending reduction")
    (chunk,) = tensor.__create_chunk_list__()
    return Shard(tuple(chunk.offsets), tuple(tensor.shape))


def _part(name: str, tensor: torch.Tensor, algorithm: Algorithm) -> Part:
    shard, tensor = shard_of(tensor, name), local(tensor)
    dtype, device = DTYPE_CODES[tensor.dtype], "cpu" if tensor.is_cpu else tensor.device.type
    record = Object(name, dtype, tuple(tensor.shape), tensor.nbytes, algorithm, "", 0, [], 0, device, shard)
    return Part(record, tensor)
