"""Other arrangements of a tensor's elements, as lazy as the tensor itself."""

from collections.abc import Sequence

from samerun.formats.span import Span
from samerun.formats.tensors import Joined, Shape, Stored, Tensor, c_strides


class Elements:
    """A tensor as a source of bytes."""

    name = "a tensor"

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def read(self, offset: int, size: int) -> bytes:
        return self.tensor.read(offset // self.tensor.itemsize, (offset + size) // self.tensor.itemsize)


def strided(tensor: Tensor, shape: Sequence[int], first: int, strides: Sequence[int]) -> Tensor:
    return Stored(tensor.dtype, shape, Span(Elements(tensor), 0, tensor.nbytes), first, strides)


def permuted(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    strides = c_strides(tensor.shape)
    return strided(tensor, [tensor.shape[axis] for axis in axes], 0, [strides[axis] for axis in axes])


def narrowed(tensor: Tensor, axis: int, start: int, length: int) -> Tensor:
    strides, shape = c_strides(tensor.shape), (*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])
    return strided(tensor, shape, start * strides[axis], strides)


def corner(tensor: Tensor, shape: Shape) -> Tensor:
    return strided(tensor, shape, 0, c_strides(tensor.shape))


def reshaped(tensor: Tensor, shape: Shape, first: int = 0) -> Tensor:
    """As many elements as fill `shape`, from `first` on."""
    return Joined(tensor.dtype, shape, [(tensor, first, first + Tensor(tensor.dtype, shape).count)])
