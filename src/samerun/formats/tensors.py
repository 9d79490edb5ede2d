"""Tensors that stay on disk. However it is stored, each reads out as C-ordered little-endian bytes."""

import bisect
import functools
import itertools
import math
import struct
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import xxhash

from samerun.formats.damage import Malformed, past_limit
from samerun.formats.dtypes import ITEM_SIZES, STRUCT_CODES
from samerun.formats.span import BLOCK, Span

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = tuple[int, ...]
MAX_DIMENSIONS = 32
MAX_EXPANDED = 256 << 20
# Gathering a block may pass over the whole storage, so scattered tensors are read in few, large blocks.
GATHERED_BLOCK = 16 << 20


def sizes(values: Iterable[Any]) -> Shape:
    found = tuple(values)
    for value in found:
        if type(value) is not int or not 0 <= value < 1 << 63:
            raise Malformed("a size or an offset is negative, absurd or no integer")
    if len(found) > MAX_DIMENSIONS:
        raise Malformed(f"a tensor has more than {MAX_DIMENSIONS} dimensions")
    return found


@functools.lru_cache(maxsize=256)
def c_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def dot(index: Iterable[int], strides: Iterable[int]) -> int:
    return sum(map(int.__mul__, index, strides))


class Tensor:
    """A format's own tensor subclasses this and provides `read`."""

    __slots__ = ("count", "dtype", "itemsize", "shape")

    def __init__(self, dtype: str, shape: Iterable[int]) -> None:
        self.dtype, self.itemsize, self.shape = dtype, ITEM_SIZES[dtype], sizes(shape)
        self.count = math.prod(self.shape)

    def read(self, start: int, stop: int) -> bytes:
        """The elements from `start` up to `stop`, counted in C order."""
        raise NotImplementedError

    @property
    def identity(self) -> Hashable:
        """Equal for two tensors that are views of the very same elements."""
        return id(self)

    @property
    def block_count(self) -> int:
        """How many elements are best read at once."""
        return BLOCK // self.itemsize

    @property
    def nbytes(self) -> int:
        return self.count * self.itemsize

    @property
    def is_scattered(self) -> bool:
        return self.block_count * self.itemsize > 4 * BLOCK

    def blocks(self) -> Iterator[bytes]:
        for start in range(0, self.count, self.block_count):
            data = self.read(start, min(start + self.block_count, self.count))
            yield from (data[at : at + BLOCK] for at in range(0, len(data), BLOCK))

    def digest(self) -> int:
        state = xxhash.xxh3_64()
        for block in self.blocks():
            state.update(block)
        return state.intdigest()

    def item(self) -> float | None:
        """The only element as a Python number, or None if there is no such thing."""
        if self.count != 1 or self.dtype not in STRUCT_CODES:
            return None
        number: float = struct.unpack("<" + STRUCT_CODES[self.dtype], self.read(0, 1))[0]
        return number


class Stored(Tensor):
    """A view of one span. `strides` is None if it is contiguous."""

    __slots__ = ("first", "span", "strides")

    def __init__(
        self, dtype: str, shape: Iterable[int], span: Span, first: int = 0, strides: Iterable[int] | None = None
    ) -> None:
        super().__init__(dtype, shape)
        self.span, (self.first,), self.strides, reach = span, sizes([first]), None, self.count
        if strides is not None and strides != (dense := c_strides(self.shape)) and self.count:
            strides = sizes(strides)
            if any(size > 1 and a != b for size, a, b in zip(self.shape, strides, dense, strict=True)):
                self.strides, reach = strides, _reach(self.shape, strides)
        if self.count and (first + reach) * self.itemsize > span.size:
            raise Malformed(f"a tensor of shape {list(self.shape)} does not fit its {span.size:,} bytes")
        if self.strides and self.nbytes > max(span.size, MAX_EXPANDED):
            raise past_limit(span.name, f"expands {span.size:,} bytes into a tensor of more than 256 MiB")

    @property
    def identity(self) -> Hashable:
        start = self.span.offset + self.first * self.itemsize
        return (id(self.span.source), start, self.dtype, self.shape, self.strides)

    @property
    def block_count(self) -> int:
        return (BLOCK if self.strides is None else GATHERED_BLOCK) // self.itemsize

    def read(self, start: int, stop: int) -> bytes:
        if self.strides is None:
            return self.span.read((self.first + start) * self.itemsize, (stop - start) * self.itemsize)
        blocks = []
        for corner, extent in boxes(self.shape, start, stop):
            box = _empty(extent, self.itemsize)
            self._gather(box, self.first + dot(corner, self.strides), self.strides)
            blocks.append(box.tobytes())
        return b"".join(blocks)

    def _gather(self, box: "NDArray[Any]", first: int, strides: Shape) -> None:
        import numpy

        size = _reach(box.shape, strides) * self.itemsize
        if size <= 4 * BLOCK:
            data = self.span.read(first * self.itemsize, size)
            steps = [step * self.itemsize * (n > 1) for n, step in zip(box.shape, strides, strict=True)]
            box[...] = numpy.ndarray(box.shape, box.dtype, data, strides=steps)
            return
        axis = max(range(box.ndim), key=lambda axis: strides[axis] * (box.shape[axis] > 1))
        half = box.shape[axis] // 2
        low, high = numpy.split(box, [half], axis)
        self._gather(low, first, strides)
        self._gather(high, first + half * strides[axis], strides)


class Joined(Tensor):
    """Runs of other tensors' elements, end to end. Each run is `(tensor, start, stop)`."""

    __slots__ = ("runs", "starts")

    def __init__(self, dtype: str, shape: Iterable[int], runs: Iterable[tuple[Tensor, int, int]]) -> None:
        super().__init__(dtype, shape)
        self.runs = [run for run in runs if run[2] > run[1]]
        *self.starts, total = itertools.accumulate((stop - start for _, start, stop in self.runs), initial=0)
        fits = all(part.dtype == dtype and 0 <= start < stop <= part.count for part, start, stop in self.runs)
        if total != self.count or not fits:
            raise Malformed(f"the shards of a tensor of shape {list(self.shape)} do not add up to it")

    @property
    def block_count(self) -> int:
        return max((part.block_count for part, _, _ in self.runs), default=1)

    def read(self, start: int, stop: int) -> bytes:
        blocks, at = [], bisect.bisect_right(self.starts, start) - 1
        while start < stop:
            part, first, last = self.runs[at]
            first += start - self.starts[at]
            count = min(last - first, stop - start)
            blocks.append(part.read(first, first + count))
            start, at = start + count, at + 1
        return b"".join(blocks)


class Tiled(Tensor):
    """Boxes that cover a tensor exactly. Each tile is `(corner, tensor)`."""

    __slots__ = ("tiles",)

    def __init__(self, dtype: str, shape: Iterable[int], tiles: list[tuple[Shape, Tensor]]) -> None:
        super().__init__(dtype, shape)
        self.tiles = tiles

    @property
    def block_count(self) -> int:
        return max(4 * BLOCK // self.itemsize, *(tile.block_count for _, tile in self.tiles))

    def read(self, start: int, stop: int) -> bytes:
        import numpy

        blocks = []
        for corner, extent in boxes(self.shape, start, stop):
            box = _empty(extent, self.itemsize)
            for origin, tile in self.tiles:
                low = numpy.maximum(corner, origin)
                high = numpy.minimum(numpy.add(corner, extent), numpy.add(origin, tile.shape))
                if (low < high).all():
                    # What a run of the whole has in common with a tile is a run of that tile.
                    first = dot((low - origin).tolist(), c_strides(tile.shape))
                    target = box[tuple(map(slice, low - corner, high - corner))]
                    data = tile.read(first, first + target.size)
                    target[...] = numpy.ndarray(target.shape, box.dtype, data)
            blocks.append(box.tobytes())
        return b"".join(blocks)


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a run of elements into a few boxes, each as `(corner, extent)`."""
    strides = c_strides(shape)
    while start < stop:
        corner = tuple(start // stride % size for stride, size in zip(strides, shape, strict=True))
        axis = next(a for a, stride in enumerate(strides) if start % stride == 0 and stride <= stop - start)
        rows = min((stop - start) // strides[axis], shape[axis] - corner[axis])
        yield corner, (1,) * axis + (rows, *shape[axis + 1 :])
        start += rows * strides[axis]


def _reach(shape: Shape, strides: Shape) -> int:
    return 1 + dot((size - 1 for size in shape), strides)


def _empty(shape: Shape, itemsize: int) -> "NDArray[Any]":
    import numpy

    return numpy.empty(shape, "V16" if itemsize == 16 else f"u{itemsize}")
