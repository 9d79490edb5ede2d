"""Plain data: numbers, text, tensors, arrays, and containers and simple objects made of them.

A file holds one value: an 8-byte length, a MessagePack tree, then the bytes of its tensors. No pickle.
"""

import enum
import inspect
import mmap
import sys
from collections import UserDict, deque
from collections.abc import Iterator, Mapping
from typing import IO, Any

import msgspec
from xxhash import xxh3_64_intdigest as xxh3

from samerun.probe import fingerprint, stack
from samerun.probe.fingerprint import Array, is_numpy, is_tensor
from samerun.probe.live import kinds

MAX_DEPTH = 12
MAX_ITEMS = 2_000_000
SAMPLED_ELEMENTS = 4096
ALIGNMENT = 16

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = frozenset({dict, list, tuple, set})
_JUDGED_BY_EFFECT = ("ties", "modes", "gradients", "optimizer-parameters", "optimizer-settings")
_pack = msgspec.msgpack.encode


class NotPlain(Exception):
    pass


def is_record(value: object) -> bool:
    """An object that is nothing but its attributes: a dataclass, or of a class that the user wrote."""
    kind = type(value)
    if not hasattr(value, "__dict__") or kind.__new__ is not object.__new__:
        return False
    return (hasattr(kind, "__dataclass_fields__") or is_users_class(kind)) and not kinds.parts_of(value)


def is_member(value: object) -> bool:
    """A parameter or a module."""
    nn: Any = sys.modules.get("torch.nn")
    return nn is not None and issubclass(type(value), (nn.Parameter, nn.Module))


def is_array(value: Any) -> bool:
    return is_tensor(value) or (is_numpy(value) and not (value.dtype.hasobject or value.dtype.names))


def is_users_class(kind: type) -> bool:
    return stack.is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<unknown>")


class Encoded:
    """A value as a tree of tagged lists, with its tensors set aside."""

    def __init__(self, value: object, records: bool = False) -> None:
        self.tensors: list[Array] = []
        self._records, self._items = records, 0
        self.tree = _pack(self._encode(value, MAX_DEPTH))

    @property
    def nbytes(self) -> int:
        return len(self.tree) + sum(fingerprint.plain(t).nbytes for t in self.tensors)

    def digest(self) -> int:
        return self.digests()[0]

    def digests(self) -> tuple[int, list[int]]:
        """Of all of it, and of each tensor."""
        each = fingerprint.digests(self.tensors) if self.tensors else []
        return xxh3(self.tree + fingerprint.packed(each) if each else self.tree), each

    def quick_digest(self) -> int:
        """From a sample of each large tensor: enough to see that a value has changed."""
        if not self.tensors:
            return xxh3(self.tree)
        flat = map(fingerprint.flat, self.tensors)
        return xxh3(self.tree) ^ fingerprint.of_all(t[:: len(t) // SAMPLED_ELEMENTS + 1] for t in flat)

    def write(self, file: IO[bytes]) -> None:
        file.write(len(self.tree).to_bytes(8) + self.tree)
        for tensor in map(fingerprint.dense, self.tensors):
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(fingerprint.memory(tensor))

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return ["int", str(value)] if kind is int and value.bit_length() > 63 else value
        if not depth:
            raise NotPlain
        if is_tensor(value):
            return self._tensor(fingerprint.local(value))
        if is_numpy(value) or is_numpy(value, "generic"):
            if not is_array(array := sys.modules["numpy"].asarray(value)):
                raise NotPlain
            self.tensors.append(array)
            # A type that another library has added, such as bfloat16, is known only by its name.
            name = array.dtype.name if array.dtype.isbuiltin == 2 else array.dtype.str
            return ["array", name, array.shape, not is_numpy(value)]
        if kind not in _CONTAINERS and (codec := kinds.codec_of(value)):
            try:
                data = codec[1].encode(value)
            except Exception as error:  # As for an array whose memory has been given away.
                raise NotPlain from error
            return ["value", codec[0], self._encode(data, depth - 1)]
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

    def _tensor(self, tensor: Array) -> list[Any]:
        import torch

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
                import torch

                empty = torch.empty(shape, dtype=getattr(torch, name), device="meta")
                if not (raw := take(empty.nbytes)):
                    return torch.empty_like(empty, device=device)
                return torch.frombuffer(raw, dtype=empty.dtype).view(shape).to(device)
            case ["array", name, shape, is_scalar]:
                import numpy as np

                size = np.dtype(name).itemsize * int(np.prod(shape))
                array = np.frombuffer(take(size), name).reshape(shape)
                return array[()] if is_scalar else array
            case ["value", name, data]:
                return kinds.codec_named(name).decode(decode(data), None)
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


def fill(tensor: Array, values: Array) -> bool:
    """Overwrite a tensor where it lies, unseen by autograd. False if the values do not fit it."""
    target = fingerprint.local(tensor).data
    fits: bool = target.shape == values.shape and target.dtype == values.dtype
    if fits and fingerprint.plain(target).numel():
        target.copy_(values)
    return fits


def merged(current: Any, new: Any) -> Any:
    """What a variable should hold to equal `new`.

    Containers and trained tensors are changed where they lie, as other names may refer to them. Any other
    tensor is replaced, as it may be a view of the dataset.
    """
    if type(new) in SCALARS or is_member(new):
        return new
    if is_tensor(new):
        if not is_tensor(current):
            return new.clone()
        kept = (current.requires_grad and current.is_leaf) or fingerprint.local(current) is not current
        if kept and fill(current, new):
            return current
        # A file says which kind of device a tensor was on, but not which one.
        return new.to(current.device if current.device.type == new.device.type else new.device, copy=True)
    if is_numpy(new):
        return new.copy()
    if found := kinds.codec_of(new):
        _, codec = found
        return codec.decode(merged(None, codec.encode(new)), current if isinstance(current, codec.kind) else None)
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
            # A named tuple of a local class is read as a plain one.
            is_named = type(new) is tuple and len(getattr(current, "_fields", ())) == len(new) > 0
            return tuple.__new__(type(current if is_named else new), merged_items)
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


def _items(value: Any, key: str) -> Iterator[tuple[str, Any]] | None:
    """What a container or a record holds. None for anything else."""
    if isinstance(value, list | tuple | deque) and not hasattr(value, "_fields"):
        return ((f"{key}[{index}]", item) for index, item in enumerate(value))
    if isinstance(value, tuple):
        value = value._asdict()  # type: ignore[attr-defined]
    elif not isinstance(value, Mapping):
        if not is_record(value):
            return None
        value = vars(value)
    return ((f"{key}.{name}" if key else str(name), item) for name, item in value.items())


def leaves(value: Any, key: str = "", encoded: bool = False) -> Iterator[tuple[str, Any]]:
    """If `encoded`, a registered value is given as the plain data that stands for it."""
    codec = None if type(value) in SCALARS else kinds.codec_of(value)
    if codec and encoded:
        yield from leaves(codec[1].encode(value), key, encoded)
    elif codec or (items := _items(value, key)) is None:
        yield key, value
    else:
        for name, item in items:
            yield from leaves(item, name, encoded)


def pieces(value: Any, name: str) -> dict[str, Any]:
    """The arrays and other data in what a job reports, by name."""
    if codec := kinds.codec_of(value):
        return pieces(codec[1].encode(value), name)
    if held := kinds.parts_of(value):
        holders = kinds.holders_of(value)
        read = [holders[part].read(value) for part in held if part not in _JUDGED_BY_EFFECT]
        return pieces(read[0] if len(read) == 1 else read, name)
    if is_numpy(value, "generic"):
        return {name: value[...]}
    is_row = isinstance(value, list | tuple | deque) and len(value) > 0 and SCALARS.issuperset(map(type, value))
    if is_row or (items := _items(value, name)) is None:
        return {} if value is None or inspect.isroutine(value) else {name: value}
    found: dict[str, Any] = {}
    for key, item in items:
        for inner, piece in pieces(item, key).items():
            found[inner + "'" * (inner in found)] = piece  # The keys 1 and "1" spell one name.
    return found
