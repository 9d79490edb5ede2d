"""Spread reading over the cores. Reads, checksums and numpy all release the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from samerun.formats.tensors import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 4
WORTH_A_THREAD = 1 << 20


def spread(work: Callable[[Item], Result], items: Sequence[Item], size: Callable[[Item], int]) -> list[Result]:
    """`work` on each item, in order. Small items stay in this thread, where they cost less."""
    pool = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))
    try:
        small = {place: work(item) for place, item in enumerate(items) if size(item) < WORTH_A_THREAD}
        large = pool.map(work, [item for place, item in enumerate(items) if place not in small])
        return [small[place] if place in small else next(large) for place in range(len(items))]
    finally:
        pool.shutdown(cancel_futures=True)


def load(*tensors: Tensor) -> int:
    """The size to give `spread`. Gathering takes much memory, so it is never done in several threads."""
    return 0 if any(tensor.is_scattered for tensor in tensors) else tensors[0].nbytes
