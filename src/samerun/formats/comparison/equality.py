"""Are two tensors the same, bit for bit? Answered a block at a time, and at the first block that differs."""

from collections.abc import Iterator

from samerun.formats.tensors import Tensor
from samerun.formats.workers import load, spread

SMALL, STRETCH = 64 << 10, 64 << 20
# Irregular, so that they do not all fall in one column.
PROBES = [7**power for power in range(20, 28)]
Pair = tuple[Tensor, Tensor]


def paired_blocks(a: Tensor, b: Tensor, start: int = 0, stop: int | None = None) -> Iterator[tuple[bytes, bytes]]:
    step, stop = max(a.block_count, b.block_count), a.count if stop is None else min(stop, a.count)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        yield a.read(first, last), b.read(first, last)


def alike(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.shape == b.shape


def equal(a: Tensor, b: Tensor) -> bool:
    """For guesses, most of which are wrong: a few elements are tried before any block is gathered."""
    places = {place % a.count for place in PROBES} if a.count else ()
    return (
        alike(a, b)
        and all(a.read(place, place + 1) == b.read(place, place + 1) for place in places)
        and all(ours == theirs for ours, theirs in paired_blocks(a, b))
    )


def unequal_keys(pairs: dict[str, Pair]) -> set[str]:
    unequal, stretches = set[str](), []
    for key, (a, b) in pairs.items():
        if not alike(a, b) or (0 < a.nbytes <= SMALL and a.read(0, a.count) != b.read(0, a.count)):
            unequal.add(key)
        elif a.nbytes > SMALL:
            step = STRETCH // a.itemsize
            stretches += [(key, start, start + step) for start in range(0, a.count, step)]

    def compare(stretch: tuple[str, int, int]) -> None:
        key, start, stop = stretch
        if key not in unequal and any(ours != theirs for ours, theirs in paired_blocks(*pairs[key], start, stop)):
            unequal.add(key)

    spread(compare, stretches, lambda stretch: load(*pairs[stretch[0]]))
    return unequal
