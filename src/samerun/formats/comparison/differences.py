"""The record of a comparison."""

import enum
from typing import Any, Literal, NamedTuple

import msgspec

from samerun.record import Record

Verdict = Literal["same", "different", "inconclusive"]


class Kind(enum.StrEnum):
    DAMAGED = "damaged"
    MISSING = "missing"
    EXTRA = "extra"
    RENAMED = "renamed"
    SWAPPED = "swapped"
    WRONG_PARAMETER = "moments-on-wrong-parameter"
    ALIASES_BROKEN = "aliases-broken"
    TRANSPOSED = "transposed"
    SHARDS_OUT_OF_ORDER = "shards-out-of-order"
    PADDED = "padded"
    RESHAPED = "reshaped"
    CAST = "cast"
    COUNTER_RESET = "counter-reset"
    CHANGED = "changed"


class Tolerance(NamedTuple):
    absolute: float
    relative: float

    def around(self, size: Any) -> Any:
        """How far a value of this size, or each of an array of them, may move."""
        return self.absolute + self.relative * size


class Difference(msgspec.Struct, omit_defaults=True):
    kind: Kind
    key: str
    detail: str
    other_key: str | None = None
    exact_rounding: bool | None = None
    elements: int | None = None
    differing: int | None = None
    max_absolute: float | None = None
    max_relative: float | None = None


class Comparison(Record, kw_only=True):
    schema: int = 1
    kind: Literal["diff"] = "diff"
    verdict: Verdict
    evidence: Literal["bitwise", "close", "none"]
    paths: tuple[str, str]
    formats: tuple[str, str]
    tensors_compared: int
    scalars_compared: int
    bytes_compared: int
    within_tolerance: int
    differences: list[Difference]
    notes: list[str]
    report: str | None = None
