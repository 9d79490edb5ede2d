"""Which checkpoints a policy keeps."""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from samerun.errors import SamerunError
from samerun.store.manifest import Metric


class Summary(NamedTuple):
    """The little of a manifest that is worth keeping in memory for thousands of checkpoints."""

    id: str
    step: int
    resumable: bool
    metrics: dict[str, Metric]
    files: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retention:
    """Keep the `last` steps saved, the `best` by each metric and protocol, and multiples of `every`.

    The others are deleted, after being copied to the store at `archive` if that is given.
    """

    last: int = 1
    best: int = 1
    every: int | None = None
    archive: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.last < 1 or self.best < 0 or (self.every is not None and self.every < 1):
            raise SamerunError("bad-argument", "Retention needs last >= 1, best >= 0 and every >= 1.")

    def keeps(self, oldest_first: Sequence[Summary]) -> set[str]:
        # By step: two saves of one step share their bytes, so one is no fallback for the other.
        by_step = list({found.step: found for found in oldest_first}.values())
        resumable = list({found.step: found for found in oldest_first if found.resumable}.values())
        kept = {found.id for found in by_step[-self.last :] + resumable[-self.last :]}
        kept |= {found.id for found in oldest_first if self.every and found.step % self.every == 0}
        contests: dict[tuple[str, str, str], list[tuple[float, str]]] = {}
        for found in oldest_first:
            for name, metric in found.metrics.items():
                if metric.value is not None:
                    contest = contests.setdefault((name, metric.protocol, metric.better), [])
                    contest.append((metric.cost, found.id))
        return kept | {name for contest in contests.values() for _, name in sorted(contest)[: self.best]}
