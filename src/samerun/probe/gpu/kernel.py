"""Compiles and launches the checksum kernel, with the compiler that CUDA builds of torch bring along."""

import array
import ctypes
import functools
import itertools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch

from samerun.probe.gpu.checksum import CONSTANTS

BLOCK_BYTES = 1 << 17
THREADS = 256

CUDA_MAJOR = int((torch.version.cuda or "0").partition(".")[0])
IS_SUPPORTED = CUDA_MAJOR >= 12
"""Not under ROCm, whose tensors also call themselves CUDA's."""

_library = functools.cache(ctypes.CDLL)


def _call(name: str, *args: object) -> None:
    library = _library(f"libnvrtc.so.{CUDA_MAJOR}" if name.startswith("nvrtc") else "libcuda.so.1")
    if status := getattr(library, name)(*args):
        raise RuntimeError(f"{name} failed with status {status}")


@functools.cache
def _compiled(major: int, minor: int) -> Any:
    macros = CONSTANTS | {"BLOCK_BYTES": BLOCK_BYTES, "THREADS": THREADS}
    options = [f"--gpu-architecture=sm_{major}{minor}", *(f"-D{name}={n}ULL" for name, n in macros.items())]
    program, size = c_void_p(), c_size_t()
    _call(
        "nvrtcCreateProgram", byref(program), Path(__file__).with_name("checksum.cu").read_bytes(), None, 0, None, None
    )
    _call("nvrtcCompileProgram", program, len(options), (c_char_p * len(options))(*map(str.encode, options)))
    _call("nvrtcGetCUBINSize", program, byref(size))
    _call("nvrtcGetCUBIN", program, image := ctypes.create_string_buffer(size.value))
    _call("nvrtcDestroyProgram", byref(program))
    return image


@functools.cache
def _loaded(device: int) -> c_void_p:
    module, function = c_void_p(), c_void_p()
    _call("cuModuleLoadData", byref(module), _compiled(*torch.cuda.get_device_capability(device)))
    _call("cuModuleGetFunction", byref(function), module, b"checksum")
    return function


def checksums(device: int, addresses: list[int], sizes: list[int]) -> Callable[[], list[int]]:
    """Queue one launch for all these spans, none of them empty, behind the job's own work."""
    count = len(sizes)
    *first_blocks, blocks = itertools.accumulate((-(-size // BLOCK_BYTES) for size in sizes), initial=0)
    rows = torch.frombuffer(array.array("q", [*addresses, *sizes, *first_blocks, *[0] * count]), dtype=torch.int64)
    with torch.cuda.device(device):
        table = rows.pin_memory().to("cuda", non_blocking=True)
        arguments = c_void_p(table.data_ptr()), c_uint64(count)
        pointers = (c_void_p * 2)(*map(ctypes.addressof, arguments))
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("cuLaunchKernel", _loaded(device), blocks, 1, 1, THREADS, 1, 1, 0, stream, pointers, None)
    return fetch(table[3 * count :].view(torch.uint64))


def fetch(tensor: torch.Tensor) -> Callable[[], list[Any]]:
    """Start to copy a few numbers to the host. The result waits for that copy, and for no work queued since."""
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()
    known: list[Any] = []

    def result() -> list[Any]:
        if not known:
            copied.synchronize()
            known.extend(copy.tolist())
        return known

    return result
