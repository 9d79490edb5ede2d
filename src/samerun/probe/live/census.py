"""Every tensor in the process that is shaped like a trained matrix, whatever holds it.

The walk follows names, and an average of the weights can be kept where none leads: in a hook, a cache or a weak dict.
"""

import contextlib
import gc
import math
import sys
from collections.abc import Iterable, Iterator

from samerun.probe import fingerprint
from samerun.probe.events import Census, Counted
from samerun.probe.fingerprint import Array
from samerun.probe.live import values

Shape = tuple[int, ...]

_matrices: dict[Shape, Shape] = {}
"""Each trained matrix's shape, under itself and under that of the matrix flattened."""
_at_start: set[int] = set()


def begin(trained: Iterable[Array]) -> None:
    shapes = {shape for array in trained if len(shape := tuple(fingerprint.local(array).shape)) > 1}
    _matrices.update({(math.prod(shape),): shape for shape in sorted(shapes)} | {shape: shape for shape in shapes})
    _at_start.update([counted.digest for counted in _count([])])


def take(named: Iterable[tuple[str, Array]]) -> Census:
    """`named` are the arrays that the walk found."""
    gc.collect()
    return Census(list(_count(named)), len(set(_matrices.values())))


def _count(named: Iterable[tuple[str, Array]]) -> Iterator[Counted]:
    if not _matrices:
        return
    held: dict[int, tuple[str | None, Array]] = {id(tensor): (None, tensor) for tensor in _tensors()}
    held |= {id(array): (name, array) for name, array in reversed(list(named))}
    found = []
    for name, array in held.values():
        with contextlib.suppress(Exception):  # As for a tensor with no fixed shape, or with no memory of its own.
            if (shape := _matrices.get(tuple(array.shape))) and "float" in str(array.dtype):
                found.append((shape, name, values.sample(array)))
    for (shape, name, _), digest in zip(found, fingerprint.digests(sample for *_, sample in found), strict=True):
        yield Counted(shape, digest, name, evolves=digest not in _at_start)


def _tensors() -> list[Array]:
    torch = sys.modules.get("torch")
    kinds = {torch.Tensor, torch.nn.Parameter} if torch else set()
    return [value for value in gc.get_objects() if type(value) in kinds] if kinds else []
