"""Matches a checkpoint to live state. Every check is made before the first byte is loaded."""

import collections
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from samerun.errors import SamerunError
from samerun.store import rng, tensors
from samerun.store.capture import RNG, associations, class_of, kind_of, unwrap
from samerun.store.codec import check_storable, decode, members
from samerun.store.manifest import DTYPES, Object, Tree, split
from samerun.store.memory import DTYPE_CODES, TORCH_DTYPES, identity, is_sharded
from samerun.store.problems import Damaged
from samerun.store.reader import Reader

NAMES_SHOWN = 5


def mismatch(problem: str, advice: str = "") -> SamerunError:
    return SamerunError("state-mismatch", f"The checkpoint does not fit: {problem}.", advice)


def check_keys(path: str, saved: Collection[Any], live: Collection[Any], more: bool = False) -> None:
    """`more` lets the checkpoint hold keys that the live value does not have yet."""
    for keys, others, problem in ((live, saved, "it lacks {}"), (() if more else saved, live, "it has {} too")):
        if odd := [f"{path}{key}" for key in keys if key not in others]:
            rest = f" and {len(odd) - NAMES_SHOWN} more" if len(odd) > NAMES_SHOWN else ""
            advice = "Pass partial=True to restore only some entries." if keys is saved and not path else ""
            raise mismatch(problem.format(", ".join(odd[:NAMES_SHOWN]) + rest), advice)


def holds_live(value: Any) -> bool:
    """Whether anything in this value is restored in place."""
    if isinstance(value, dict | list | tuple):
        return any(map(holds_live, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor) or kind_of(value, "A value") is not None


def tensor_pairs(tree: Tree, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The saved tensors that have a live tensor in the same place."""
    tag, body = split(tree)
    if tag == "$tensor" and isinstance(value, torch.Tensor):
        yield body, value
    elif isinstance(value, Mapping) and (saved := members(tree)):
        for key in saved.keys() & value.keys():
            yield from tensor_pairs(saved[key], value[key])
    elif isinstance(value, list | tuple) and tag in ("", "$tuple") and type(body) is list:
        for pair in zip(body, value, strict=False):
            yield from tensor_pairs(*pair)


class Binding:
    def __init__(self, reader: Reader, rank: int) -> None:
        self.reader, self._stored = reader, reader.manifest.objects_of(rank)
        self.live: dict[str, torch.Tensor] = {}  # the user's own tensors, overwritten in place
        self._fresh: dict[str, torch.Tensor] = {}
        self._names: dict[object, str] = {}
        self._optimizers: list[tuple[Tree, torch.optim.Optimizer, str]] = []
        self._pending: list[tuple[Tree, Callable[[Any], object]]] = []
        self._loads: list[Callable[[], object]] = []

    def bind(self, trees: dict[str, Tree], state: MutableMapping[str, Any], partial: bool) -> None:
        check_keys("", trees.keys() - {RNG}, state, more=partial)
        for key, value in state.items():
            self._bind(trees[key], value, key, functools.partial(state.__setitem__, key))
        for node, optimizer, path in self._optimizers:
            self._bind_optimizer(node, optimizer, path)
        if RNG in trees:
            self._pending.append((trees[RNG], rng.set_global_state))
        self._loads = [functools.partial(load, decode(tree, self._tensor)) for tree, load in self._pending]

    def read(self) -> None:
        for tensor in self.live.values():  # torch 2.3 takes no list.
            torch.autograd.graph.increment_version(tensor)
        tensors.fill(self.reader, ((self._stored[name], it) for name, it in (self.live | self._fresh).items()))

    def load(self) -> None:
        for load in self._loads:
            load()

    def _bind(self, tree: Tree, value: Any, path: str, replace: Callable[[Any], object] | None) -> None:
        tag, body = split(tree)
        if isinstance(value, torch.Tensor):
            if tag != "$tensor":
                raise mismatch(f"{path} is a tensor, and was saved as something else")
            self._claim(body, value, path)
        elif kind := kind_of(value, path):
            value = unwrap(value)
            if tag != "$live" or body["kind"] != kind or (kind != "module" and body["class"] != class_of(value)):
                saved = body["class"] if tag == "$live" else "data"
                raise mismatch(f"{path} is {class_of(value)}, and was saved as {saved}")
            self._bind_live(body, value, path)
        elif tag == "$live" and value is not None:
            raise mismatch(f"{path} is {type(value).__name__}, and was saved as {body['class']}")
        elif type(value) in (dict, collections.OrderedDict):
            self._bind_dict(tree, value, path)
        elif isinstance(value, list | tuple) and holds_live(value):
            if tag not in ("", "$tuple") or type(body) is not list or len(body) != len(value):
                raise mismatch(f"{path} was not saved as a sequence of {len(value)}")
            for index, item in enumerate(value):
                put = functools.partial(value.__setitem__, index) if isinstance(value, list) else None
                self._bind(body[index], item, f"{path}/{index}", put)
        elif tag == "$array" and type(value) is np.ndarray and value.flags.writeable:
            self._claim(body, torch.from_numpy(value), path)
        elif replace is None:
            raise mismatch(f"{path} is a plain value in a tuple, so it cannot be put back", "Use a list.")
        else:
            self._pending.append((tree, functools.partial(_put_back, value, replace)))

    def _bind_dict(self, tree: Tree, value: dict[Any, Any], path: str) -> None:
        if (saved := members(tree)) is None:
            raise mismatch(f"{path} is a dict, and was saved as something else")
        if value.keys() == {"state", "param_groups"}:
            raise mismatch(f"{path} is a copy of an optimizer's state", "Pass the optimizer itself.")
        check_keys(f"{path}/", saved, value, more=not holds_live(value))
        for key, item in saved.items():
            self._bind(item, value.get(key), f"{path}/{key}", functools.partial(value.__setitem__, key))

    def _bind_live(self, node: Tree, value: Any, path: str) -> None:
        tree = node["state"]
        if node["kind"] == "generator":
            self._pending.append((tree, functools.partial(rng.set_state, value)))
        elif node["kind"] == "optimizer":
            self._optimizers.append((node, value, path))  # later, when its parameters have their names
        elif node["kind"] == "module":
            current, saved = value.state_dict(), members(tree) or {}
            check_keys(f"{path}/", saved, current)
            for key, item in current.items():
                put = functools.partial(current.__setitem__, key)
                if key.endswith("_extra_state"):
                    self._pending.append((saved[key], put))
                else:
                    self._bind(saved[key], item, f"{path}/{key}", put)
            # Copying a tensor onto itself costs nothing, and the module's own hooks must run.
            self._pending.append((None, lambda _: value.load_state_dict(current)))
        else:
            current = value.state_dict()
            if isinstance(current, Mapping):
                check_keys(f"{path}/", members(tree) or {}, current, more=True)
            for name, tensor in tensor_pairs(tree, current):
                if is_sharded(tensor):
                    self._allocate_like(name, tensor)
            self._pending.append((tree, value.load_state_dict))

    def _bind_optimizer(self, node: Tree, optimizer: torch.optim.Optimizer, path: str) -> None:
        groups = associations(optimizer, self._names)
        sizes = [[len(group) for group in side] for side in (groups, node["params"])]
        if sizes[0] != sizes[1]:
            raise mismatch(f"{path} has groups of {sizes[0]} parameters, and was saved with {sizes[1]}")
        for group, saved_group in zip(groups, node["params"], strict=True):
            for (name, shape), (saved, saved_shape) in zip(group, saved_group, strict=True):
                if shape != saved_shape or name != (saved if saved in self.live else None):
                    now, then = (it or "a tensor outside the state" for it in (name, saved))
                    raise mismatch(f"{path} holds {now} {shape} where it held {then} {saved_shape}")
        current = optimizer.state_dict()
        for name, tensor in tensor_pairs(node["state"], current):
            if name not in self.live and identity(tensor) not in self._names and self._fits(name, tensor):
                self._claim(name, tensor, path)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for index, moments in (members((members(node["state"]) or {}).get("state")) or {}).items():
            for key, tree in (members(moments) or {}).items() if type(index) is int else ():
                if key != "step" and split(tree)[0] == "$tensor":
                    self._allocate_like(tree["$tensor"], parameters[index])
        self._pending.append((node["state"], functools.partial(_load_optimizer, optimizer, parameters, path)))

    def _record(self, name: str) -> Object:
        if name not in self._stored:
            raise Damaged(problem=f"its manifest lists no bytes for {name}")
        return self._stored[name][0]

    def _fits(self, name: str, tensor: torch.Tensor) -> bool:
        record = self._record(name)
        return record.whole == tensor.shape and record.dtype == DTYPE_CODES.get(tensor.dtype)

    def _claim(self, name: str, tensor: torch.Tensor, path: str) -> None:
        check_storable(tensor, path)
        if not self._fits(name, tensor):
            record = self._record(name)
            now = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
            raise mismatch(f"{path} is {now}, and was saved as {DTYPES[record.dtype][0]} {list(record.whole)}")
        key = identity(tensor)
        if name in self.live and self._names.get(key) != name:
            raise mismatch(f"{path} is not tied to the other uses of {name}, as it was when saved")
        if self._names.setdefault(key, name) != name:
            raise mismatch(f"{path} is tied to {self._names[key]}, and was not when saved")
        self.live[name] = tensor
        self._fresh.pop(name, None)

    def _allocate_like(self, name: str, template: torch.Tensor) -> None:
        """Give a saved tensor the template's device, strides and sharding, if it has its shape."""
        record = self._record(name)
        if name not in self.live and record.whole == template.shape:
            self._fresh[name] = torch.empty_like(template, dtype=TORCH_DTYPES[record.dtype])

    def _tensor(self, name: str) -> torch.Tensor:
        if name in self.live:
            return self.live[name]
        if name not in self._fresh:
            record = self._record(name)
            accelerator = torch.accelerator.current_accelerator(True) if record.device != "cpu" else None
            self._fresh[name] = tensors.allocate(record, accelerator.type if accelerator else "cpu")
        return self._fresh[name]


def _put_back(live: Any, replace: Callable[[Any], object], saved: Any) -> None:
    """Refill a container, since the script may hold other references to it. Replace anything else."""
    if type(live) is type(saved) and isinstance(live, list | collections.deque | dict | set):
        live.clear()
        (live.extend if isinstance(live, list | collections.deque) else live.update)(saved)
    else:
        replace(saved)


def _load_optimizer(optimizer: torch.optim.Optimizer, parameters: list[Any], path: str, saved: Any) -> None:
    optimizer.load_state_dict(saved)
    for index, moments in saved.get("state", {}).items():
        if type(index) is not int:
            continue
        loaded = optimizer.state[parameters[index]]
        for key, value in moments.items():
            # load_state_dict casts state to its parameter's dtype, and garbles strings.
            now = loaded.get(key)
            if isinstance(value, torch.Tensor) and isinstance(now, torch.Tensor) and now.dtype != value.dtype:
                loaded[key] = value.to(now.device)
            elif isinstance(value, str):
                loaded[key] = value
        if "step" in moments and not torch.equal(*(_counter(it.get("step", -1)) for it in (moments, loaded))):
            raise mismatch(f"{path} did not take the step count of its parameter {index}")


def _counter(step: Any) -> torch.Tensor:
    return torch.as_tensor(step).to("cpu", torch.float64)
