"""Spreads hashing and I/O over threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

THREADS = 4
SMALL = 64 << 10
T = TypeVar("T")


def run_all(work: Callable[[T], object], tasks: Sequence[T], lengths: Sequence[int]) -> None:
    """`lengths` are those of the pieces handled. On small ones, threads only fight over the GIL."""
    if len(tasks) < 2 or sum(lengths) < SMALL * len(lengths):
        for task in tasks:
            work(task)
        return
    with ThreadPoolExecutor(THREADS, "samerun-store") as pool:
        list(pool.map(work, tasks))
