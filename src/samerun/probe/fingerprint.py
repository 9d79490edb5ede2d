"""64-bit fingerprints of tensors, read in place. Nothing here changes a tensor or draws a random number."""

import ctypes
import functools
import os
import random
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from xxhash import xxh3_64_intdigest as xxh3

from samerun.probe.events import salt

THREADED_BYTES = 1 << 24
MAX_ROWS = 4096
_READ_ONLY = 0x100

# Not Tensor.numpy(): that forbids resizing the storage ever after, which FSDP relies on.
_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a sharded tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous CPU tensor that stands for this one's values; itself, where it is one."""
    tensor = local(tensor)
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        if torch.nn.parameter.is_lazy(tensor):
            return torch.empty(0, device="cpu")
        if hasattr(tensor, "__tensor_flatten__"):
            return _joined(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    if tensor.is_nested:
        return _joined(tensor.detach().unbind())
    if tensor.layout != torch.strided:
        sparse = tensor.detach().to_sparse(layout=torch.sparse_coo).coalesce()
        return _joined([sparse.indices(), sparse.values()])
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    if tensor.is_meta or not tensor.data_ptr() or not tensor.untyped_storage().nbytes():
        return torch.empty(0, device="cpu")
    if tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()


def _joined(parts: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([dense(part).detach().reshape(-1).view(torch.uint8) for part in parts])


def memory(tensor: torch.Tensor) -> memoryview:
    """The bytes of a `dense` tensor, valid while the caller holds that tensor."""
    return _memory(tensor.data_ptr(), tensor.nbytes, _READ_ONLY) if tensor.numel() else memoryview(b"")


@functools.lru_cache(maxsize=4096)
def _salt(dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    return salt(str(dtype).removeprefix("torch."), shape)


def digest(tensor: torch.Tensor) -> int:
    values = dense(tensor)
    return xxh3(memory(values)) ^ _salt(values.dtype, tuple(values.shape))


def digests(tensors: list[torch.Tensor]) -> list[int]:
    if sum(local(tensor).nbytes for tensor in tensors if not tensor.is_sparse) < THREADED_BYTES:
        return [digest(tensor) for tensor in tensors]
    # One core cannot fill the memory bus. The threads end here, so the job never forks with them.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(digest, tensors))


def of_number(number: float) -> int:
    return xxh3(struct.pack("<d", number))


def of_text(text: str) -> int:
    return xxh3(text.encode(errors="replace"))


def packed(numbers: list[int]) -> bytes:
    return struct.pack(f"{len(numbers)}Q", *numbers)


def of_all(tensors: Iterable[torch.Tensor]) -> int:
    return xxh3(packed([digest(tensor) for tensor in tensors]))


def rows(tensor: torch.Tensor) -> bytes:
    values = dense(tensor)
    if not values.dim() or not values.numel() or len(values) > MAX_ROWS or values.shape != tensor.shape:
        return b""
    data = memory(values)
    size = len(data) // len(values)
    return packed([xxh3(data[start : start + size]) for start in range(0, len(data), size)])


def rng_streams() -> dict[str, int]:
    _, words, spare = random.getstate()
    streams = {"torch": digest(torch.get_rng_state()), "python": hash((words, spare or 0.0)) % 2**64}
    if "numpy.random" in sys.modules:
        state = sys.modules["numpy.random"].get_state(legacy=False)
        words = state["state"].pop("key", b"")
        streams["numpy"] = xxh3(words) ^ of_text(repr(state))
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        streams["cuda"] = digest(torch.cuda.get_rng_state())
    return streams


def tensors_in(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in a module's arguments or results, each with the way to it."""
    if isinstance(value, torch.Tensor):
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
