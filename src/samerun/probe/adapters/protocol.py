"""What samerun needs to know about a framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Adapter:
    name: str
    packages: tuple[str, ...] = ()
    """The framework is in use when one of these is on the stack at a backward pass."""
    patches: Mapping[str, Callable[[Any], None]] = field(default_factory=dict)
    """By module name: what to do to that module once the job has imported it."""
    teaches: Mapping[str, Callable[[], None]] = field(default_factory=dict)
    """By module name: what to tell `samerun.adapt` of that module's types, once they are needed."""
    skips_batches: tuple[str, str] | None = None
    """The module and name of its function that makes a loader skip what a resume has already seen."""
    reads_ahead: str | None = None
    """Its module that always holds the next batch in hand."""
    usual_resume: str = "--resume {checkpoint}"
    fixes: Mapping[str, str] = field(default_factory=dict)
    """By kind of cause, or `*` for any other: the fix, with {name}, {get}, {set}, {save} and {load}."""
