"""The contract by which any training loop qualifies for `samerun check`. docs/adapters.md describes it.

Outside a check, the calls that a loop makes return at once, and the others only note their arguments.
*Plain data* is numbers, text, bytes, NumPy arrays, tensors, registered values, and containers of those.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from samerun.probe import registry
from samerun.probe.registry import Part

__all__ = ["Part", "begin_step", "end_step", "expose", "loaded", "register", "register_value", "saving"]

T = TypeVar("T")


def begin_step(parameters: object, *, optimizer: object = None, batch: object = None) -> None:
    """Report what goes into a step, just before it is taken. Each is plain data, or of a registered type."""
    if registry.loop:
        registry.loop.begin_step(parameters, optimizer, batch)


def end_step(parameters: object, *, optimizer: object = None, loss: object = None) -> None:
    """Report what came out of it, before the job saves. A check may hold the job here, or kill it."""
    if registry.loop:
        registry.loop.end_step(parameters, optimizer, loss)


def saving(path: str | os.PathLike[str] | None = None, *, wait: Callable[[], object] | None = None) -> None:
    """Report that native code or another thread is about to write a checkpoint.

    A check calls `wait` once, at the end of the next step, and only then looks at the files.
    """
    if registry.loop:
        registry.loop.saving(None if path is None else os.fspath(path), wait)


def loaded(path: str | os.PathLike[str]) -> None:
    """Report that native code or another thread has just read a checkpoint, which may be a folder."""
    if registry.loop:
        registry.loop.loaded(os.fspath(path))


def expose(name: str, read: Callable[[], T], write: Callable[[T], object], *, part: Part = "value") -> None:
    """Offer state that no variable holds, such as a native library's, so that a diagnosis can put it back.

    `read` gives plain data and changes nothing, or raises LookupError while there is no such state.
    """
    if not isinstance(name, str) or not any(letter.isascii() and letter.isalpha() for letter in name):
        raise ValueError(f"The name of exposed state must have a letter in it, and {name!r} has none.")
    _check(object, part, read, write)
    registry.exposed[name] = registry.Exposed(part, read, write)


def register(
    kind: type[T],
    read: Callable[[T], Any],
    write: Callable[[T, Any], object],
    *,
    part: Part = "value",
    when: Callable[[T], bool] = lambda _: True,
) -> None:
    """Teach samerun a type whose objects hold state. It finds them, or those that `when` accepts, by itself.

    `read` gives an object's state as plain data. `write` puts that into an object, or returns a new one.
    """
    _check(kind, part, read, write, when)
    registry.holders[kind, part] = registry.Holder(kind, part, read, write, when)
    registry.by_type.clear()


def register_value(kind: type[T], encode: Callable[[T], Any], decode: Callable[[Any, T | None], T]) -> None:
    """Make a type count as plain data, as another library's array should.

    `decode` makes a new value from what `encode` gave. It is also given the value that this replaces, if any.
    """
    _check(kind, "value", encode, decode)
    registry.codecs[f"{kind.__module__}.{kind.__qualname__}"] = registry.Codec(kind, encode, decode)
    registry.by_type.clear()


def _check(kind: object, part: object, *functions: object) -> None:
    if not isinstance(kind, type):
        raise TypeError(f"Register a class, not an object of the type {type(kind).__name__}.")
    if part not in registry.PARTS:
        raise ValueError(f"part is one of {', '.join(registry.PARTS)}; not {part!r}.")
    for function in functions:
        if not callable(function):
            raise TypeError(f"Expected a function, not an object of the type {type(function).__name__}.")
