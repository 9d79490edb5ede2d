"""Which drills to run, and how many."""

from dataclasses import dataclass
from typing import NamedTuple

from samerun.drills.record import FAMILIES
from samerun.errors import SamerunError
from samerun.text import suggestion

SIGNALS = ("SIGTERM", "SIGUSR1", "SIGUSR2", "SIGINT")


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
    """Bytes that any one process of a resume may hold."""
    mtbf: float | None = None
    """Mean seconds between failures."""
    steps: int | None = None
    timeout: float = 600
    fork: bool = True
    timed: bool = True
    """Whether to time a recovery."""
    forge: bool | None = None
    """Whether to forge the checksums of an unsigned checkpoint. By default, if `manifest` is asked for by name."""

    def __post_init__(self) -> None:
        named = (*self.only, *(case.partition("/")[0] for case in self.cases))
        for what, given, known in (
            ("family", named, FAMILIES),
            ("notice", [self.notice], tuple(NOTICES)),
            ("signal", filter(None, [self.signal]), SIGNALS),
        ):
            for name in (name for name in given if name not in known):
                advice = suggestion(name, known, "There are")
                raise SamerunError("bad-settings", f"There is no {what} called {name}.", advice)

    @property
    def families(self) -> list[str]:
        wanted = {case.partition("/")[0] for case in self.cases} or self.only or FAMILIES
        return [family for family in FAMILIES if family in wanted]

    @property
    def forges(self) -> bool:
        return bool(self.only or self.cases) and "manifest" in self.families if self.forge is None else self.forge

    @property
    def preemption(self) -> Notice:
        usual = NOTICES[self.notice]
        return usual._replace(signal=self.signal or usual.signal, grace=self.grace or usual.grace)
