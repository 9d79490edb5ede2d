"""What the calls in a pickle would have made: tensors, arrays and containers, described and not built."""

import codecs
from collections.abc import Callable
from typing import Any, NamedTuple

from samerun.errors import SamerunError
from samerun.formats.damage import Malformed, text
from samerun.formats.dtypes import ITEM_SIZES, TORCH_STORAGES
from samerun.formats.files.arrays import array
from samerun.formats.files.reading import Reading
from samerun.formats.files.unpickle import LongText, Name, Opaque, Unordered, Unpickler, hashable
from samerun.formats.span import Span
from samerun.formats.tensors import Stored, sizes
from samerun.formats.views import permuted

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Storage(NamedTuple):
    dtype: str
    span: Span


class TorchView(Stored):
    """A tensor from torch.save, the one format that records which tensors share their elements."""

    __slots__ = ()


class Pending(Opaque):
    """An array, which a pickle makes empty and fills later. `state` is then its tensor, or its objects."""

    def build(self, state: Any) -> None:
        _, shape, dtype, fortran, data = state[:5]
        is_objects = isinstance(data, list)
        self.state = data if is_objects else array(_descriptor(dtype), shape, fortran, as_span(data))


def as_span(data: Any) -> Span:
    if isinstance(data, Span):
        return data
    if not isinstance(data, str | bytes):
        raise Malformed("an array's data are not bytes")
    return Span.of_bytes(data.encode("latin1") if isinstance(data, str) else data)


def load_pickle(span: Span, reading: Reading, locate: Callable[[Any, int], Span] | None = None) -> Any:
    """A pickle's value and the bytes after it. `locate` finds a torch storage from its key and size."""

    def persistent(reference: Any) -> Any:
        if locate is None:
            return Opaque("persistent", (reference,))
        if reference[0] == "module":
            return reference[1]
        _, kind, key, _, count, *view = reference
        if any(view):
            raise Malformed("a storage is a view of another")
        dtype = TORCH_STORAGES[kind.rpartition(".")[2].removesuffix("Storage")]
        return Storage(dtype, locate(text(key), sizes([count])[0] * ITEM_SIZES[dtype]))

    def call(name: str, args: Any) -> Any:
        if rebuilder := REBUILDERS.get(name):
            return rebuilder(*args)
        if name == "torch._tensor._rebuild_from_type_v2":
            return _subclass(call(args[0], args[2]), args[1], args[3])
        if name == "_codecs.encode" and args[1] == "latin1":
            return _latin1(args[0], reading)
        if name == "torch.storage._load_from_bytes":
            with reading.unwrapping():
                return load_pickles(as_span(args[0]), reading)
        if name.endswith(".NumpyArrayWrapper"):
            raise SamerunError("unknown-format", f"{span.name} is a joblib file, which samerun does not read.")
        return Opaque(name, args)

    return Unpickler(span, call, persistent).load()


def load_pickles(span: Span, reading: Reading) -> Any:
    """One pickle, several in a row, or the row that is torch's legacy format."""
    value, rest = load_pickle(span, reading)
    if type(value) is int and value == LEGACY_MAGIC:
        if not reading.wrappers:
            reading.format = "torch.save (legacy)"
        return _load_legacy(rest, reading)
    values = [value]
    while rest.read(0, 1) == b"\x80":
        value, rest = load_pickle(rest, reading)
        values.append(value)
    return values if len(values) > 1 else value


def _load_legacy(span: Span, reading: Reading) -> Any:
    for _ in ("protocol version", "system information"):
        _, span = load_pickle(span, reading)
    # Storages follow the pickle that refers to them, so their offsets are filled in afterwards.
    storages: dict[str, Span] = {}
    value, rest = load_pickle(span, reading, lambda key, size: storages.setdefault(key, Span(span.source, 0, size)))
    keys, rest = load_pickle(rest, reading)
    if sorted(map(text, keys)) != sorted(storages):
        raise Malformed("its list of storages is not those that it uses")
    for key in keys:
        storages[key].offset = rest.part(8, storages[key].size).offset
        rest = rest.after(8 + storages[key].size)
    return value


def _latin1(value: Any, reading: Reading) -> Any:
    if isinstance(value, LongText):
        return reading.unpack(part.encode("latin1") for part in codecs.iterdecode(value.span.blocks(), "utf-8"))
    return value.encode("latin1")


def _tensor(storage: Storage, first: int, shape: Any, strides: Any, *rest: Any, dtype: str = "") -> Any:
    if not isinstance(storage, Storage):
        raise Malformed("a tensor has no storage")
    tensor = TorchView(dtype or storage.dtype, shape, storage.span, first, strides)
    # Flags such as `conj` change what the bytes mean.
    return Opaque("torch.Tensor", state={"data": tensor, **rest[2]}) if rest[2:] and rest[2] else tensor


def _subclass(tensor: Any, kind: Name, state: Any) -> Any:
    if kind.endswith(".DTensor"):
        # The rest is a mesh, with thread ids and hashes that differ from one process to the next.
        local = (state[1] if isinstance(state, tuple) else state)["_local_tensor"]
        is_whole = local.shape == sizes(tensor.args[2])
        return local if is_whole else Opaque(kind, state={"_local_tensor": local})
    if kind.startswith("torch.") and isinstance(tensor, Stored):
        return tensor
    described = Opaque(kind, state=state)
    described[""] = tensor
    return described


def _descriptor(dtype: Opaque) -> str:
    return text(dtype.state[1]) + text(dtype.args[0])


def _numpy_scalar(dtype: Opaque, data: Any = b"") -> Any:
    tensor = array(_descriptor(dtype), (), False, as_span(data))
    return tensor if tensor.item() is None else tensor.item()


def _numpy_buffer(data: Any, dtype: Opaque, shape: Any, order: str, axes: Any = None) -> Any:
    tensor = array(_descriptor(dtype), shape, order == "F", as_span(data))
    return tensor if axes is None else permuted(tensor, axes)


def _dictionary(pairs: Any = ()) -> dict[Any, Any]:
    if not pairs:
        return {}
    return dict(pairs) if isinstance(pairs, dict) else {hashable(key): value for key, value in pairs}


REBUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _dictionary,
    "collections.Counter": _dictionary,
    "collections.defaultdict": lambda factory=None: {},
    "collections.deque": lambda items=(), limit=None: list(items),
    "builtins.set": Unordered,
    "builtins.frozenset": Unordered,
    "builtins.bytes": lambda data=b"": as_span(data),
    "builtins.bytearray": lambda data=b"", encoding=None: as_span(data),
    "copyreg._reconstructor": lambda kind, base, value: Opaque(text(kind), () if value is None else (value,)),
    "torch.Size": sizes,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": lambda *args: _tensor(
        *args[:6], *args[7:], dtype=args[6].removeprefix("torch.")
    ),
    "torch._utils._rebuild_qtensor": lambda *args: Opaque(
        "torch.Tensor", state={"data": _tensor(*args[:4]), "quantizer": args[4]}
    ),
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,
    "torch._utils._rebuild_device_tensor_from_numpy": lambda data, *_: data,
    "numpy.core.multiarray._reconstruct": lambda *_: Pending("numpy.ndarray"),
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "numpy.core.numeric._frombuffer": _numpy_buffer,
}
REBUILDERS |= {name.replace(".core.", "._core."): known for name, known in REBUILDERS.items()}
REBUILDERS["copy_reg._reconstructor"] = REBUILDERS["copyreg._reconstructor"]
