"""The result of a scenario matrix: one cell for each scenario and sampler."""

from typing import Literal

from msgspec import Struct

from samerun.bars import FAILING, Bar, Outcome
from samerun.record import Record

State = Literal["reserved", "partly generated", "committed", "trained", "evicted"]


class GroupFate(Struct, kw_only=True):
    """A prompt group as it was at the save, and what the restore made of it."""

    id: int
    state: State
    finished: int
    """How many of its rollouts had finished."""
    version: int
    target_step: int | None = None
    fate: Literal["restored", "gone", "lost", "index lost", "data lost", "repeated"]
    """`gone`: rightly absent. `index lost`: its rows are still stored. `lost`: the adapter cannot say which."""


class Cell(Struct, kw_only=True):
    buffer: str
    """The adapter's name."""
    scenario: str
    sampler: str
    bar: Bar
    outcome: Outcome | Literal["error"]
    lost: list[int] = []
    repeated: list[int] = []
    """Groups that came back although they were trained, or that came back twice."""
    unexpected: list[int] = []
    """Groups that came back although they were never reserved."""
    regressions: list[int] = []
    known_gaps: list[int] = []
    closed: list[int] = []
    """Lost by the baseline, and no longer."""
    groups: list[GroupFate] = []
    baseline: str | None = None
    """The file or git ref that it was judged against."""
    error: str | None = None
    """What the adapter raised."""

    @property
    def fails(self) -> bool:
        return self.outcome in (*FAILING, "error")


class MatrixResult(Record, kw_only=True):
    version: int = 1
    kind: Literal["matrix"] = "matrix"
    cells: list[Cell]
    seconds: float = 0.0
    report: str | None = None

    @property
    def verdict(self) -> str:
        return "failed" if any(cell.fails for cell in self.cells) else "passed"
