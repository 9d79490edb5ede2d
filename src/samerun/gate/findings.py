"""What comparing one resume with its control has found so far."""

from dataclasses import dataclass, field
from typing import Literal

from samerun.gate.catalogue import BY_EFFECT, CHECKS

Standing = Literal["failed", "harmless", "unknown"]


@dataclass(frozen=True)
class Mismatch:
    check: str
    rank: int | None
    index: int
    """The control's pass at which it shows."""
    step: int
    detail: str | None = None
    status: Standing = "failed"

    def __str__(self) -> str:
        return CHECKS[self.check] + (f" ({self.detail})" if self.detail else "")


@dataclass
class Findings:
    """For each check and rank: whether it was made, and its first mismatch."""

    made: set[tuple[str, int | None]] = field(default_factory=set)
    mismatches: dict[tuple[str, int | None], Mismatch] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    """About checks that passed."""

    def add(self, mismatch: Mismatch) -> None:
        self.made.add((mismatch.check, mismatch.rank))
        self.mismatches.setdefault((mismatch.check, mismatch.rank), mismatch)

    def having(self, status: str) -> list[Mismatch]:
        """In the order in which they happened."""
        found = (mismatch for mismatch in self.mismatches.values() if mismatch.status == status)
        order = list(CHECKS)
        return sorted(found, key=lambda mismatch: (mismatch.index, mismatch.step, order.index(mismatch.check)))

    @property
    def first_failure(self) -> Mismatch | None:
        return next((mismatch for mismatch in self.having("failed") if mismatch.check not in BY_EFFECT), None)

    def failed(self, check: str) -> bool:
        return any(mismatch.check == check for mismatch in self.having("failed"))
