"""The bytes of live tensors."""

import ctypes
from collections.abc import Iterable
from typing import Any

import torch

from samerun.store.manifest import DTYPES

TORCH_DTYPES: dict[str, torch.dtype] = {code: getattr(torch, name) for code, (name, _) in DTYPES.items()}
DTYPE_CODES = {dtype: code for code, dtype in TORCH_DTYPES.items()}
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
WRITABLE = 0x200

# Tensor.numpy() is several times slower, and forbids resizing the tensor's storage ever after.
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def is_sharded(tensor: torch.Tensor) -> bool:
    return type(tensor) not in PLAIN_TYPES and hasattr(tensor, "__create_chunk_list__")


def local(tensor: Any) -> torch.Tensor:
    """This rank's part of a DTensor, or else the tensor itself."""
    part: torch.Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor
    return part


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for two tensors that are the same view of the same memory, as tied weights are."""
    tensor = tensor if type(tensor) in PLAIN_TYPES else local(tensor)
    address = tensor.data_ptr() or tensor.untyped_storage()._cdata
    return address, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def wait_for_gpus(tensors: Iterable[torch.Tensor]) -> None:
    """For all the streams of their devices: the store's threads do not share the job's stream."""
    for device in {tensor.get_device() for tensor in tensors if tensor.is_cuda}:
        torch.cuda.synchronize(device)


def view_of(tensor: torch.Tensor) -> memoryview | None:
    """The tensor's own memory, if that is laid out as it is stored. It is valid while the tensor lives."""
    if tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        view: memoryview = _memory_at(tensor.data_ptr() or 1, tensor.nbytes, WRITABLE)
        return view
    return None


def copy_of(tensor: torch.Tensor, start: int, end: int) -> memoryview:
    """A range of the stored bytes of any tensor, copying only the rows that it touches."""
    if end <= start:
        return memoryview(b"")
    rows = tensor.detach().reshape(-1) if tensor.is_contiguous() else tensor.detach()
    row = tensor.nbytes // len(rows)
    if row > end - start and rows.dim() > 1 and start // row == (end - 1) // row:
        return copy_of(rows[start // row], start % row, start % row + end - start)
    touched = rows[start // row : -(-end // row)]
    data = torch.empty(touched.nbytes, dtype=torch.uint8, device="cpu", pin_memory=tensor.is_cuda)
    data.view(tensor.dtype).view(touched.shape).copy_(touched)
    return data.numpy().data[start % row :][: end - start]
