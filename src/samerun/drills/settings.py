"""Which drills to run, and how many."""

from dataclasses import dataclass
from typing import NamedTuple


class Notice(NamedTuple):
    signal: str
    grace: float
    to_every_process: bool = False


NOTICES = {
    "kubernetes": Notice("SIGTERM", 30),
    "aws": Notice("SIGTERM", 120),
    "gcp": Notice("SIGTERM", 30),
    "azure": Notice("SIGTERM", 30),
    "slurm": Notice("SIGTERM", 30, to_every_process=True),
    "slurm-signal": Notice("SIGUSR1", 60),
}


@dataclass(frozen=True)
class DrillSettings:
    only: tuple[str, ...] = ()
    """Families to run. By default, all."""
    cases: tuple[str, ...] = ()
    """Run just these cases, as an earlier result named them."""
    states: int | None = None
    """The most states to try in each family; 0 for all. By default, as many as are cheap."""
    saves: int = 4
    """How many of the job's saves to watch."""
    notice: str = "kubernetes"
    signal: str | None = None
    grace: float | None = None
    ranks: int | None = None
    """For `workers`: how many ranks to resume with."""
    memory_cap: int | None = None
    """Bytes that the job's processes may hold together."""
    mtbf: float | None = None
    """Mean seconds between failures."""
    steps: int | None = None
    timeout: float = 600
    fork: bool = True
