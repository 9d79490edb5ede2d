"""Say what was done to a tensor. Each guess is named only once every element bears it out."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy

from samerun.formats import views
from samerun.formats.comparison.differences import Difference, Kind, Tolerance
from samerun.formats.comparison.equality import equal, paired_blocks
from samerun.formats.dtypes import ITEM_SIZES, is_floating
from samerun.formats.numbers import PRECISIONS, Array, bits, decode, is_rounding
from samerun.formats.span import BLOCK
from samerun.formats.tensors import Tensor, c_strides

MAX_SHARDS = 64
MAX_PERMUTED_AXES = 5


@dataclass
class Measure:
    differing: int = 0
    max_absolute: float = 0.0
    max_relative: float = 0.0
    nonfinite: int = 0
    is_close: bool = True
    is_zeroed: bool = True
    # Zero if the same elements are merely in another order.
    imbalance: int = 0


def explain(key: str, a: Tensor, b: Tensor, tolerance: Tolerance | None) -> Difference | None:
    """For tensors that are not equal. None if they are within the tolerance."""
    if a.shape != b.shape or a.dtype.startswith("complex") != b.dtype.startswith("complex"):
        shapes = f"{a.dtype} {list(a.shape)} became {b.dtype} {list(b.shape)}"
        return _transposed(key, a, b) or _resized(key, a, b) or Difference(Kind.CHANGED, key, shapes)
    found = _measure(a, b, tolerance or Tolerance(0, 0))
    if tolerance and found.is_close and is_floating(a.dtype) and is_floating(b.dtype):
        return None
    may_be_rearranged = a.dtype == b.dtype and found.imbalance % 2**64 == 0
    if may_be_rearranged and (rearranged := _transposed(key, a, b) or _out_of_order(key, a, b)):
        return rearranged
    amount = f"{found.differing:,} of {a.count:,} elements differ"
    if found.nonfinite < found.differing:
        amount += f", by up to {found.max_absolute:.3g} (relative {found.max_relative:.3g})"
    amount += f"; {found.nonfinite:,} are NaN or infinite on one side" if found.nonfinite else ""
    amount += "; all are zero in B" if found.is_zeroed else ""
    amount += "; the values are A's, in another order" if may_be_rearranged and _bag(a) == _bag(b) else ""
    difference = _cast(key, a, b, found, amount) or Difference(Kind.CHANGED, key, amount)
    difference.elements, difference.differing = a.count, found.differing
    difference.max_absolute, difference.max_relative = found.max_absolute, found.max_relative
    return difference


def _small_blocks(a: Tensor, b: Tensor) -> Iterator[tuple[bytes, bytes]]:
    """Arithmetic takes many times a block's size in memory, and a gathered block is large."""
    step = BLOCK // 8
    for ours, theirs in paired_blocks(a, b):
        for start in range(0, len(ours) // a.itemsize, step):
            stop = start + step
            yield ours[start * a.itemsize : stop * a.itemsize], theirs[start * b.itemsize : stop * b.itemsize]


def _measure(a: Tensor, b: Tensor, tolerance: Tolerance) -> Measure:
    found = Measure()
    with numpy.errstate(all="ignore"):
        for ours, theirs in _small_blocks(a, b):
            x, y = decode(ours, a), decode(theirs, b)
            found.is_zeroed = found.is_zeroed and not y.any()
            if a.dtype == b.dtype:
                if ours == theirs:
                    continue
                found.imbalance += int(bits(ours, a).sum(dtype="u8")) - int(bits(theirs, b).sum(dtype="u8"))
                differs = x.view(f"u{x.itemsize}") != y.view(f"u{y.itemsize}")
            else:
                differs = (x != y) & ((x == x) | (y == y))
            is_complex = a.dtype.startswith("complex")
            found.differing += int(numpy.count_nonzero(differs.reshape(-1, 2).any(1) if is_complex else differs))
            _measure_gaps(found, x, y, differs, tolerance)
    return found


def _measure_gaps(found: Measure, x: Array, y: Array, differs: Array, tolerance: Tolerance) -> None:
    gap, size = abs(numpy.subtract(x, y, dtype="f8")), abs(x.astype("f8"))
    if not (finite := numpy.isfinite(gap)).all():
        found.nonfinite += int(numpy.count_nonzero(differs & ~finite))
        gap, size = gap[finite], size[finite]
    found.max_absolute = max(found.max_absolute, float(gap.max(initial=0)))
    found.max_relative = max(found.max_relative, float((gap / size).max(initial=0, where=size > 0)))
    is_close = found.is_close and not found.nonfinite
    found.is_close = is_close and bool((gap <= tolerance.around(size)).all())


def _bag(tensor: Tensor) -> int:
    """A 64-bit digest of the elements that does not depend on their order."""
    total = 0
    for block in tensor.blocks():
        mixed = bits(block, tensor).astype("u8")
        for _ in range(3):
            mixed = (mixed ^ mixed >> 29) * numpy.uint64(0x9E3779B97F4A7C15)
        total += int(mixed.sum())
    return total % 2**64


def _rounds(original: Tensor, rounded: Tensor, dtype: str) -> bool:
    blocks = _small_blocks(original, rounded)
    return all(is_rounding(decode(y, rounded), decode(x, original), dtype) for x, y in blocks)


def _cast(key: str, a: Tensor, b: Tensor, found: Measure, amount: str) -> Difference | None:
    if a.dtype == b.dtype:
        narrower = [dtype for dtype in PRECISIONS if ITEM_SIZES[dtype] < a.itemsize]
        if a.itemsize > 2 and any(b.read(0, min(b.count, 64))[:: b.itemsize]):
            return None  # a rounded number's lowest byte is zero
        # Any small number rounds to zero, and one or two may round to each other by chance.
        if is_floating(a.dtype) and found.differing > 2 and not found.is_zeroed:
            for dtype in (dtype for dtype in narrower if _rounds(a, b, dtype)):
                return Difference(Kind.CAST, key, f"rounded to {dtype} and back; {amount}", exact_rounding=True)
        return None
    if not found.differing:
        how = "every value is kept"
    elif _rounds(a, b, b.dtype):
        how = f"exactly the rounding of A; {amount}"
    elif a.itemsize < b.itemsize and _rounds(b, a, a.dtype):
        how = f"A is exactly the rounding of B; {amount}"
    else:
        detail = f"{a.dtype} to {b.dtype}, but not the rounding of A; {amount}"
        return Difference(Kind.CAST, key, detail, exact_rounding=False)
    return Difference(Kind.CAST, key, f"{a.dtype} to {b.dtype}, {how}", exact_rounding=True)


def _transposed(key: str, a: Tensor, b: Tensor) -> Difference | None:
    if len(a.shape) <= MAX_PERMUTED_AXES and sorted(a.shape) == sorted(b.shape):
        for axes in itertools.islice(itertools.permutations(range(len(a.shape))), 1, None):
            if equal(views.permuted(a, axes), b):
                return Difference(Kind.TRANSPOSED, key, f"B is A.permute{axes}, of shape {list(b.shape)}")
    return None


def _resized(key: str, a: Tensor, b: Tensor) -> Difference | None:
    shapes = f"{list(a.shape)} became {list(b.shape)}"
    if a.count == b.count:
        is_same = equal(views.reshaped(b, a.shape), a)
        return Difference(Kind.RESHAPED, key, f"{shapes}, with the elements in the same order") if is_same else None
    small, large = sorted((a, b), key=lambda tensor: tensor.count)
    fits = len(a.shape) == len(b.shape) and all(map(operator.le, small.shape, large.shape))
    if small.count and equal((views.corner if fits else views.reshaped)(large, small.shape), small):
        how = "B is A with padding added" if small is a else "B is A with its end cut off"
        return Difference(Kind.PADDED, key, f"{shapes}: {how}")
    return None


def _out_of_order(key: str, a: Tensor, b: Tensor) -> Difference | None:
    layouts = [(a, b, axis, f"along dimension {axis}") for axis in range(len(a.shape))]
    if len(a.shape) > 1:
        layouts.append((views.reshaped(a, (a.count,)), views.reshaped(b, (a.count,)), 0, "of the flat tensor"))
    for count in range(2, MAX_SHARDS + 1):
        for ours, theirs, axis, where in layouts:
            for lengths in _splits(ours.shape[axis], count):
                if order := _shard_order(ours, theirs, axis, lengths):
                    detail = f"B has A's {len(order)} shards {where} in the order {order}"
                    return Difference(Kind.SHARDS_OUT_OF_ORDER, key, detail)
    return None


def _splits(size: int, count: int) -> set[tuple[int, ...]]:
    """The lengths that `torch.chunk` gives, and those that `torch.tensor_split` does."""
    if count > size:
        return set()
    share = -(-size // count)
    chunked = tuple(min(share, size - start) for start in range(0, size, share))
    return {chunked, tuple(size // count + (shard < size % count) for shard in range(count))}


def _shard_order(a: Tensor, b: Tensor, axis: int, lengths: tuple[int, ...]) -> list[int] | None:
    starts, stride = list(itertools.accumulate(lengths, initial=0)), c_strides(a.shape)[axis]
    unused, order, filled = list(range(len(lengths))), [], 0

    def is_next(shard: int) -> bool:
        start, length = starts[shard], lengths[shard]
        begins_alike = a.read(start * stride, start * stride + 1) == b.read(filled * stride, filled * stride + 1)
        return begins_alike and equal(views.narrowed(a, axis, start, length), views.narrowed(b, axis, filled, length))

    while unused:
        if (shard := next(filter(is_next, unused), None)) is None:
            return None
        unused.remove(shard)
        order.append(shard)
        filled += lengths[shard]
    return order
