"""Python values as JSON trees that refer to tensors by name. Types survive, and nothing is pickled."""

import collections
import math
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from samerun.errors import SamerunError
from samerun.store.credentials import refuse_credential
from samerun.store.manifest import Tree, split
from samerun.store.memory import DTYPE_CODES, PLAIN_TYPES, identity, is_sharded
from samerun.store.problems import Damaged

Encode = Callable[[Any, str], Tree]

SEQUENCES: dict[str, Any] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset, "$size": torch.Size}
MAPPINGS: dict[str, Any] = {"$dict": dict, "$ordered": collections.OrderedDict, "$counter": collections.Counter}
TEXTS: dict[str, Any] = {
    "$int": int,
    "$float": float,
    "$complex": complex,
    "$path": pathlib.Path,
    "$device": torch.device,
}
FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}
TAGS = {kind: tag for tag, kind in (SEQUENCES | MAPPINGS | TEXTS).items()} | {type(pathlib.Path()): "$path"}
DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
ARRAY_DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQefdF"}


def unsupported(path: str, what: str) -> SamerunError:
    advice = "Give it state_dict() and load_state_dict() methods over tensors and plain values."
    return SamerunError("unsupported-value", f"{path} is {what}, which a store cannot hold.", advice)


class Encoder:
    def __init__(self, allowed_secrets: Sequence[str]) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.names: dict[object, str] = {}
        self._allowed = allowed_secrets

    def plain(self, value: Any, path: str) -> Tree:
        return self.encode(value, path, self.plain)

    def encode(self, value: Any, path: str, inner: Encode) -> Tree:
        """Encode one level, and hand what a container holds to `inner`."""
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return {"$tensor": self._add(value, path)}
        if value is None or kind is bool or (kind is int and abs(value) < 1 << 63):
            return value
        if kind is float and math.isfinite(value):
            return value
        if kind is str:
            refuse_credential(value, path, self._allowed)
            return value
        if kind is list:
            return [inner(item, f"{path}/{index}") for index, item in enumerate(value)]
        if kind is dict and all(type(key) is str and key[:1] != "$" for key in value):
            return {key: inner(item, f"{path}/{key}") for key, item in value.items()}
        tag = TAGS.get(kind)
        if tag in MAPPINGS:
            return {tag: [[self.plain(key, path), inner(it, f"{path}/{key}")] for key, it in value.items()]}
        if tag in SEQUENCES:
            return {tag: inner(sorted(value, key=repr) if "set" in tag else list(value), path)}
        if tag in TEXTS:
            return {tag: self.plain(str(value), path)}
        if kind is collections.deque:
            return {"$deque": [value.maxlen, self.plain(list(value), path)]}
        if kind is collections.defaultdict and value.default_factory in FACTORIES.values():
            return {"$defaultdict": [value.default_factory.__name__, self.plain(dict(value), path)]}
        if kind is torch.dtype:
            return {"$dtype": str(value)}
        if kind is bytes:
            refuse_credential(value.decode("latin-1"), path, self._allowed)
            return {"$bytes": value.hex()}
        if isinstance(value, np.generic) and value.dtype in ARRAY_DTYPES:
            return {"$scalar": [value.dtype.name, self.plain(value.item(), path)]}
        if kind is np.ndarray and value.dtype in ARRAY_DTYPES:
            return {"$array": self._add(torch.from_numpy(np.require(value, requirements=["C", "W"])), path)}
        raise unsupported(path, f"an array of {value.dtype}" if kind is np.ndarray else f"a {kind.__name__}")

    def _add(self, tensor: torch.Tensor, path: str) -> str:
        check_storable(tensor, path)
        # The keys 1 and "1" spell the same path, and safetensors keeps one name for itself.
        while path in self.tensors or path == "__metadata__":
            path += "~"
        name = self.names.setdefault(identity(tensor), path)
        self.tensors.setdefault(name, tensor)
        return name


def check_storable(tensor: torch.Tensor, path: str) -> None:
    if type(tensor) not in PLAIN_TYPES and not is_sharded(tensor):
        raise unsupported(path, f"a {type(tensor).__name__}")
    if tensor.dtype not in DTYPE_CODES or tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise unsupported(path, f"a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}")


def members(tree: Tree) -> dict[Any, Tree] | None:
    """The undecoded members of a mapping, or None if the node is something else."""
    tag, body = split(tree)
    if tag in MAPPINGS:
        return {key if type(key) is str else decode(key, _no_tensor): item for key, item in body}
    return body if not tag and type(body) is dict else None


def _no_tensor(name: str) -> torch.Tensor:
    raise unsupported(name, "a tensor used as a key")


def decode(tree: Tree, tensor: Callable[[str], torch.Tensor]) -> Any:
    if type(tree) is list:
        return [decode(item, tensor) for item in tree]
    if type(tree) is not dict:
        return tree
    tag, body = split(tree)
    match tag:
        case "$tensor":
            return tensor(body)
        case "":
            return {key: decode(item, tensor) for key, item in body.items()}
        case "$array":
            return tensor(body).numpy()
        case "$live":
            return decode(body["state"], tensor)
        case "$deque":
            return collections.deque(decode(body[1], tensor), body[0])
        case "$defaultdict":
            return collections.defaultdict(FACTORIES[body[0]], decode(body[1], tensor))
        case "$dtype":
            return DTYPES[body]
        case "$bytes":
            return bytes.fromhex(body)
        case "$scalar":
            return np.dtype(body[0]).type(decode(body[1], tensor))
    if tag in MAPPINGS:
        return MAPPINGS[tag]({decode(key, tensor): decode(item, tensor) for key, item in body})
    if tag in SEQUENCES:
        return SEQUENCES[tag](decode(body, tensor))
    if tag in TEXTS:
        return TEXTS[tag](body)
    raise Damaged(problem=f"its manifest holds a value of the unknown type {tag}")
