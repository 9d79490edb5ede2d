"""Every tensor in the process that is shaped like a trained matrix, whatever holds it.

The walk follows names, and an average of the weights can be kept where none leads: in a hook, a cache or a weak dict.
"""

import contextlib
import gc
import math
import sys
from collections.abc import Iterable, Mapping

from samerun.probe import fingerprint
from samerun.probe.events import Census, Counted
from samerun.probe.fingerprint import Array

Shape = tuple[int, ...]

_matrices: dict[Shape, Shape] = {}
"""Each trained matrix's shape, under itself and under that of the matrix flattened."""
_at_start: set[int] = set()
_at_mark: set[int] = set()


def begin(trained: Iterable[Array]) -> None:
    tensors = filter(fingerprint.is_tensor, map(fingerprint.local, trained))
    shapes = {tuple(tensor.shape) for tensor in tensors if tensor.ndim > 1}
    _matrices.update({(math.prod(shape),): shape for shape in sorted(shapes)} | {shape: shape for shape in shapes})
    _at_start.update(digest for _, digest in _count())


def mark() -> None:
    _at_mark.update(digest for _, digest in _count())


def take(names: Mapping[int, str]) -> Census:
    """`names` are by the ids of the tensors that the walk found."""
    gc.collect()
    found = [
        Counted(
            shape=_matrices[tuple(tensor.shape)],
            digest=digest,
            name=names.get(id(tensor)),
            evolves=digest not in _at_start,
            is_moving=bool(_at_mark) and digest not in _at_mark,
        )
        for tensor, digest in _count()
    ]
    return Census(found, set(_matrices.values()))


def _count() -> list[tuple[Array, int]]:
    if not _matrices:
        return []
    found = []
    for tensor in _all_tensors():
        with contextlib.suppress(RuntimeError):  # As for a tensor with no fixed shape, or with no memory of its own.
            if tuple(tensor.shape) in _matrices and tensor.is_floating_point():
                found.append((tensor, fingerprint.plain(tensor)))
    digests = fingerprint.digests(values for _, values in found)
    return [(tensor, digest) for (tensor, _), digest in zip(found, digests, strict=True)]


def _all_tensors() -> list[Array]:
    """Each refers to its class. `gc.get_objects` would also hold, and so break, a tuple that a thread is building."""
    kinds = sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter
    return [value for value in gc.get_referrers(*kinds) if type(value) in kinds]
