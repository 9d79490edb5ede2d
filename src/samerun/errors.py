"""The error that users see, and the exit statuses of every command."""

import enum


class Exit(enum.IntEnum):
    PASSED = 0
    FAULT = 1
    COULD_NOT_RUN = 2
    INCONCLUSIVE = 3


class SamerunError(Exception):
    """What was seen, under a stable slug that the docs list, and then the way out."""

    def __init__(self, slug: str, problem: str, advice: str = "") -> None:
        super().__init__(slug, problem, advice)
        self.slug, self.problem, self.advice = slug, problem, advice

    def __str__(self) -> str:
        return f"{self.problem} [{self.slug}]\n{self.advice}".rstrip()
