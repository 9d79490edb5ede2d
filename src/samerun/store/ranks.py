"""Agreement between the ranks of a job. A single process is a job of one rank."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from samerun.errors import SamerunError
from samerun.store.problems import Damaged

T = TypeVar("T")


def position() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


class Ranks:
    """Has a process group of its own, so that its messages never mix with those of training."""

    def __init__(self, distributed: bool) -> None:
        self.rank, self.size = position() if distributed else (0, 1)
        self._group = dist.new_group(backend="gloo") if self.size > 1 else None

    def each(self, work: Callable[[], T]) -> list[T]:
        """Do the work on every rank, and return all the results. If one rank fails, all do."""
        if self.size == 1:
            return [work()]
        own: Exception | None = None
        result = shared = None
        try:
            result = work()
        except SamerunError as error:
            own = shared = error
        except Exception as error:
            own, shared = error, SamerunError("rank-failed", f"Rank {self.rank} failed: {error!r}")
        gathered: list[Any] = [None] * self.size
        dist.all_gather_object(gathered, (result, shared), self._group)
        # All ranks must take the same turn, so damage counts only if nothing worse happened.
        errors = sorted((it for _, it in gathered if it), key=lambda it: isinstance(it, Damaged))
        if errors:
            raise own if own and not isinstance(own, Damaged) else errors[0]
        return [result for result, _ in gathered]

    def privately(self, work: Callable[[], T]) -> T:
        """Like `each`, but a rank keeps its result to itself."""
        results: list[T] = []
        self.each(lambda: results.append(work()))
        return results[0]

    def first(self, work: Callable[[], T]) -> T:
        """Do the work on rank 0, and give every rank its result."""
        return self.each(lambda: [work()] if self.rank == 0 else [])[0][0]
