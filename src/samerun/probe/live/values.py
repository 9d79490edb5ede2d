"""Plain data: numbers, text, tensors, arrays, and containers and simple objects made of them.

A file holds one value: an 8-byte length, a MessagePack tree, then the bytes of its tensors. No pickle.
"""

import enum
import mmap
import sys
from collections import UserDict, deque
from collections.abc import Iterator, Mapping
from typing import IO, Any

import msgspec
import numpy as np
import torch
from xxhash import xxh3_64_intdigest as xxh3

from samerun.probe import fingerprint, stack

MAX_DEPTH = 12
MAX_ITEMS = 2_000_000
SAMPLED_ELEMENTS = 4096
ALIGNMENT = 16

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_pack = msgspec.msgpack.encode


class NotPlain(Exception):
    pass


def is_record(value: object) -> bool:
    """An object that is nothing but its attributes: a dataclass, or of a class that the user wrote."""
    kind = type(value)
    if not hasattr(value, "__dict__") or kind.__new__ is not object.__new__ or isinstance(value, torch.nn.Module):
        return False
    return hasattr(kind, "__dataclass_fields__") or is_users_class(kind)


def is_users_class(kind: type) -> bool:
    return stack.is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<unknown>")


class Encoded:
    """A value as a tree of tagged lists, with its tensors set aside."""

    def __init__(self, value: object, records: bool = False) -> None:
        self.tensors: list[torch.Tensor] = []
        self._records, self._items = records, 0
        self.tree = _pack(self._encode(value, MAX_DEPTH))

    @property
    def nbytes(self) -> int:
        return len(self.tree) + sum(fingerprint.plain(t).nbytes for t in self.tensors)

    def digest(self) -> int:
        return xxh3(self.tree + fingerprint.packed(fingerprint.begin(self.tensors)))

    def quick_digest(self) -> int:
        """From a sample of each large tensor: enough to see that a value has changed."""
        flat = (fingerprint.plain(t).detach().reshape(-1) for t in self.tensors)
        return xxh3(self.tree) ^ fingerprint.of_all(t[:: len(t) // SAMPLED_ELEMENTS + 1] for t in flat)

    def write(self, file: IO[bytes]) -> None:
        file.write(len(self.tree).to_bytes(8) + self.tree)
        for tensor in map(fingerprint.dense, self.tensors):
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(fingerprint.memory(tensor))

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return ["int", str(value)] if kind is int and value.bit_length() > 63 else value
        if not depth:
            raise NotPlain
        if isinstance(value, torch.Tensor):
            return self._tensor(fingerprint.local(value))
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.hasobject or value.dtype.names:
                raise NotPlain
            raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            self.tensors.append(torch.from_numpy(raw if raw.flags.writeable else raw.copy()))
            return ["array", value.dtype.str, value.shape, isinstance(value, np.generic)]
        if isinstance(value, enum.Enum):
            return ["enum", _class_name(kind), value.name]
        if isinstance(value, dict | UserDict):
            return ["dict", self._each(value.keys(), depth), self._each(value.values(), depth)]
        if isinstance(value, set | frozenset):
            return ["set", sorted(self._each(value, depth), key=_pack)]
        if isinstance(value, deque):
            return ["deque", self._each(value, depth), value.maxlen]
        if isinstance(value, tuple):
            return ["tuple", self._each(value, depth), _class_name(kind) if hasattr(kind, "_fields") else None]
        if isinstance(value, list):
            return ["list", self._each(value, depth)]
        if self._records and is_record(value):
            return ["record", _class_name(kind), self._encode(vars(value), depth - 1)]
        raise NotPlain

    def _each(self, items: Any, depth: int) -> list[Any]:
        self._items += len(items)
        if self._items > MAX_ITEMS:
            raise NotPlain
        return [self._encode(item, depth - 1) for item in items]

    def _tensor(self, tensor: torch.Tensor) -> list[Any]:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or tensor.layout != torch.strided:
            raise NotPlain
        stored = fingerprint.dense(tensor) if tensor.is_cpu or tensor.is_meta else tensor
        self.tensors.append(stored)
        return ["tensor", str(stored.dtype).removeprefix("torch."), list(stored.shape), stored.device.type]


def _class_name(kind: type) -> list[str]:
    return [kind.__module__, kind.__qualname__]


def _class_named(module: str, name: str) -> Any:
    """Only ever a class that the job has already imported."""
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part)
    if not isinstance(found, type):
        raise NotPlain
    return found


def read(path: str, offset: int = 0) -> Any:
    """The value in a file. Its tensors are mapped, not loaded, and writing to them leaves the file alone."""
    with open(path, "rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    position = offset + 8 + int.from_bytes(data[offset : offset + 8])
    tree = msgspec.msgpack.decode(data[offset + 8 : position])

    def take(size: int) -> memoryview:
        nonlocal position
        start = position + -position % ALIGNMENT
        position = start + size
        return data[start:position]

    def decode(node: Any) -> Any:
        match node:
            case ["int", digits]:
                return int(digits)
            case ["tensor", name, shape, device]:
                empty = torch.empty(shape, dtype=getattr(torch, name), device="meta")
                if not (raw := take(empty.nbytes)):
                    return torch.empty_like(empty, device=device)
                return torch.frombuffer(raw, dtype=empty.dtype).view(shape).to(device)
            case ["array", name, shape, is_scalar]:
                size = np.dtype(name).itemsize * int(np.prod(shape))
                array = np.frombuffer(take(size), name).reshape(shape)
                return array[()] if is_scalar else array
            case ["enum", kind, name]:
                return _class_named(*kind).__members__[name]
            case ["dict", keys, items]:
                return dict(zip(list(map(decode, keys)), map(decode, items), strict=True))
            case ["set", items]:
                return set(map(decode, items))
            case ["deque", items, limit]:
                return deque(map(decode, items), limit)
            case ["tuple", items, kind]:
                local = not kind or "<locals>" in kind[1]
                return tuple.__new__(tuple if local else _class_named(*kind), map(decode, items))
            case ["list", items]:
                return list(map(decode, items))
            case ["record", kind, attributes]:
                record = object.__new__(_class_named(*kind))
                vars(record).update(decode(attributes))
                return record
        return node

    return decode(tree)


def fill(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    """Overwrite a tensor where it lies, unseen by autograd. False if the values do not fit it."""
    target = fingerprint.local(tensor).data
    fits = target.shape == values.shape and target.dtype == values.dtype
    if fits and fingerprint.plain(target).numel():
        target.copy_(values)
    return fits


def merged(current: Any, new: Any) -> Any:
    """What a variable should hold to equal `new`.

    Containers and trained tensors are changed where they lie, as other names may refer to them. Any other
    tensor is replaced, as it may be a view of the dataset.
    """
    if isinstance(new, torch.Tensor):
        is_tensor = isinstance(current, torch.Tensor)
        kept = is_tensor and ((current.requires_grad and current.is_leaf) or fingerprint.local(current) is not current)
        if kept and fill(current, new):
            return current
        # A file says which kind of device a tensor was on, but not which one.
        return new.to(current.device if is_tensor and current.device.type == new.device.type else new.device, copy=True)
    if isinstance(new, np.ndarray):
        return new.copy()
    if isinstance(new, dict):
        target = current if isinstance(current, dict | UserDict) else {}
        items = {key: merged(target.get(key), value) for key, value in new.items()}
        target.clear()
        for key, value in items.items():
            target[key] = value
        return target
    if isinstance(new, list | tuple | deque):
        old = list(current) if isinstance(current, list | tuple | deque) else []
        merged_items = [merged(old[n] if n < len(old) else None, item) for n, item in enumerate(new)]
        if isinstance(new, tuple):
            return tuple.__new__(type(new), merged_items)
        sequence = current if isinstance(current, type(new)) else new
        sequence.clear()
        sequence.extend(merged_items)
        return sequence
    if isinstance(new, set) and isinstance(current, set):
        current.clear()
        current.update(new)
        return current
    if type(current) is type(new) and is_record(new):
        merged(vars(current), vars(new))
        return current
    return new


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from leaves(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple | deque):
        for index, item in enumerate(value):
            yield from leaves(item, f"{key}[{index}]")
    elif is_record(value):
        yield from leaves(vars(value), key)
    else:
        yield key, value
