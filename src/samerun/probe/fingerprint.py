"""64-bit fingerprints of tensors and NumPy arrays, read where they lie.

Nothing here changes one, draws a random number, or imports a library that the job has not.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import random
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, TypeGuard

from xxhash import xxh3_64_intdigest as xxh3

from samerun.probe.events import salt

if TYPE_CHECKING:
    import torch

THREADED_BYTES = 1 << 24
MAX_ROWS = 4096
_READ_ONLY = 0x100

Array = Any
"""A tensor or a NumPy array."""
Digest = SupportsIndex

# Not Tensor.numpy(): that forbids resizing the storage ever after, which FSDP relies on.
_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


class Later:
    """A number that a GPU is still working out. To use it as an int or a float waits for that."""

    __slots__ = ("finish", "position", "result")

    def __init__(self, result: Callable[[], list[Any]], position: int, finish: Callable[[Any], Any]) -> None:
        self.result, self.position, self.finish = result, position, finish

    def __index__(self) -> int:
        return self.finish(self.result()[self.position])  # type: ignore[no-any-return]

    def __float__(self) -> float:
        return float(self.finish(self.result()[self.position]))


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_numpy(value: object, kind: str = "ndarray") -> TypeGuard[Any]:
    return isinstance(value, getattr(sys.modules.get("numpy"), kind, ()))


def local(tensor: Array) -> Array:
    """This rank's part of a sharded tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def plain(array: Array) -> Array:
    """An ordinary strided tensor that stands for this one's values, on its device; itself, where it is one."""
    torch: Any = sys.modules.get("torch")
    tensor = array
    if not (torch and (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)):
        if not is_tensor(array):
            return array
        tensor = local(tensor)
        if torch.nn.parameter.is_lazy(tensor):
            return torch.empty(0, device="cpu")
        if hasattr(tensor, "__tensor_flatten__"):
            return _joined(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    if tensor.is_nested:
        return _joined(tensor.detach().unbind())
    if tensor.layout is not torch.strided:
        sparse = tensor.detach().to_sparse(layout=torch.sparse_coo).coalesce()
        return _joined([sparse.indices(), sparse.values()])
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    # A storage that was freed, as FSDP's are, has no address, but a view of it still adds its offset.
    if tensor.is_meta or tensor.data_ptr() <= tensor.storage_offset() * tensor.itemsize:
        return torch.empty(0, device="cpu")
    return tensor.detach().resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def _joined(parts: Iterable[torch.Tensor]) -> torch.Tensor:
    import torch

    flat = [plain(part).detach().contiguous().view(-1).view(torch.uint8) for part in parts]
    device = max(flat, key=len).device
    return torch.cat([part.to(device) for part in flat])


def flat(array: Array) -> Array:
    values = plain(array)
    return (values.detach() if is_tensor(values) else values).reshape(-1)


def dense(array: Array) -> Array:
    """The values, contiguous and on the host."""
    return _on_host(plain(array))


def _on_host(array: Array) -> Array:
    if hasattr(array, "is_cpu"):
        return array if array.is_cpu and array.is_contiguous() else array.detach().contiguous().cpu()
    return array if array.flags.c_contiguous else array.copy()


def address(array: Array) -> int:
    return int(array.data_ptr() if hasattr(array, "data_ptr") else array.__array_interface__["data"][0])


def memory(array: Array) -> memoryview:
    """The bytes of a `dense` array, valid while the caller holds that array."""
    return _memory(address(array), size, _READ_ONLY) if (size := array.nbytes) else memoryview(b"")


@functools.lru_cache(maxsize=4096)
def _salted(dtype: object, shape: tuple[int, ...]) -> Callable[[int], int]:
    return salt(str(dtype).removeprefix("torch."), tuple(shape)).__xor__


def _digest_on_host(array: Array) -> int:
    values = _on_host(array)
    return _salted(values.dtype, values.shape)(xxh3(memory(values)))


def on_gpu(arrays: Sequence[Array]) -> dict[int, torch.Tensor]:
    """Those that are fingerprinted on their device, by position."""
    found = {position: array for position, array in enumerate(arrays) if getattr(array, "is_cuda", False)}
    if not found:
        return found
    from samerun.probe.gpu import kernel

    return found if kernel.IS_SUPPORTED else {}


def begin(arrays: Iterable[Array]) -> list[Digest]:
    """Their fingerprints as they are now, without waiting for a GPU."""
    return _by_device(list(map(plain, arrays)), _digests_on_gpu, _digests_on_host)


def _by_device(
    arrays: list[Array],
    there: Callable[[dict[int, torch.Tensor]], dict[int, Later]],
    here: Callable[[list[Array]], list[Any]],
) -> list[Any]:
    if not (tensors := on_gpu(arrays)):
        return here(arrays)
    found = there(tensors)
    rest = iter(here([array for position, array in enumerate(arrays) if position not in found]))
    return [found.get(position) or next(rest) for position in range(len(arrays))]


def _digests_on_gpu(tensors: dict[int, torch.Tensor]) -> dict[int, Later]:
    from samerun.probe.gpu import batching

    return {
        key: Later(result, position, _salted(tensors[key].dtype, tensors[key].shape))
        for keys, result in batching.checksums(tensors)
        for position, key in enumerate(keys)
    }


def _digests_on_host(arrays: list[Array]) -> list[int]:
    if len(arrays) < 2 or sum([array.nbytes for array in arrays]) < THREADED_BYTES:
        return list(map(_digest_on_host, arrays))
    # One core cannot fill the memory bus. The threads end here, so the job never forks with them.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(_digest_on_host, arrays))


def digests(arrays: Iterable[Array]) -> list[int]:
    return list(map(operator.index, begin(arrays)))


def digest(array: Array) -> int:
    return digests([array])[0]


def numbers(scalars: Sequence[Array], finish: Callable[[Any], Any] = float) -> list[Any]:
    """`finish` of the value of each tensor of no dimensions, without waiting for a GPU."""

    def there(tensors: dict[int, torch.Tensor]) -> dict[int, Later]:
        from samerun.probe.gpu import batching

        groups = batching.numbers(tensors)
        return {key: Later(result, position, finish) for keys, result in groups for position, key in enumerate(keys)}

    return _by_device(list(map(local, scalars)), there, lambda rest: [finish(scalar.item()) for scalar in rest])


def of_number(number: SupportsFloat) -> int:
    return xxh3(struct.pack("<d", number))


def of_text(text: str) -> int:
    return xxh3(text.encode(errors="replace"))


def packed(digests: Sequence[Digest]) -> bytes:
    return struct.pack(f"{len(digests)}Q", *digests)


def combined(digests: Sequence[Digest]) -> int:
    return xxh3(packed(digests))


def of_all(arrays: Iterable[Array]) -> int:
    return combined(begin(arrays))


def rows(array: Array) -> list[Digest]:
    """A fingerprint of each sample in a batch."""
    values = plain(array)
    if not values.ndim or not values.nbytes or len(values) > MAX_ROWS or values.shape != array.shape:
        return []
    size = values.nbytes // len(values)
    starts = range(0, values.nbytes, size)
    if on_gpu([values]):
        from samerun.probe.gpu import kernel

        values = values.detach().contiguous()
        result = kernel.checksums(values.get_device(), [values.data_ptr() + at for at in starts], [size] * len(values))
        return [Later(result, position, int) for position in range(len(values))]
    data = memory(values := _on_host(values))
    return [xxh3(data[start : start + size]) for start in starts]


def cuda_generators() -> list[torch.Generator]:
    """Those of the GPUs that this process uses. To ask opens none."""
    import torch

    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return []
    is_open = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined]
    used = [generator for device, generator in enumerate(torch.cuda.default_generators) if is_open(device)]
    return used or [torch.cuda.default_generators[torch.cuda.current_device()]]


def rng_streams() -> dict[str, int]:
    _, words, spare = random.getstate()
    streams = {"python": hash((words, spare or 0.0)) % 2**64}
    if "numpy.random" in sys.modules:
        state = sys.modules["numpy.random"].get_state(legacy=False)
        words = state["state"].pop("key", b"")
        streams["numpy"] = xxh3(words) ^ of_text(repr(state))
    if "torch" in sys.modules:
        streams["torch"] = _digest_on_host(sys.modules["torch"].get_rng_state())
        if generators := cuda_generators():
            streams["cuda"] = combined([_digest_on_host(generator.get_state()) for generator in generators])
    return streams


def tensors_in(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in a module's arguments or results, each with the way to it."""
    if is_tensor(value):
        yield name, value
    elif not depth:
        return
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(item, f"{name}.{key}" if name else str(key), depth - 1)
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], str | int | float)):
        for index, item in enumerate(value[:MAX_ROWS]):
            yield from tensors_in(item, f"{name}[{index}]", depth - 1)
    elif hasattr(value, "__dataclass_fields__") and hasattr(value, "__dict__"):
        yield from tensors_in(vars(value), name, depth)
