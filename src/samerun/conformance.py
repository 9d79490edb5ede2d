"""Tests for the authors of adapters, to call from their own. Each raises `AssertionError` with what is wrong."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from samerun import api
from samerun.probe import fingerprint
from samerun.probe.live import kinds, paths, values
from samerun.probe.live.parts import State
from samerun.probe.plan import Slot

T = TypeVar("T")

_held: dict[str, Any] = {}
"""Stands for the job's variable, which a transplant may have to bind anew."""
_PATH: paths.Path = (("module", __name__), ("attribute", "_held"), ("item", "object"))


def check_type(donor: T, receiver: T, behaviour: Callable[[T], Any]) -> None:
    """Put one object's state into another, as a diagnosis does, and see that both then behave alike.

    They must be in different states. `behaviour` uses an object, and returns what it did as plain data.
    """
    name = type(donor).__name__
    parts = kinds.parts_of(donor) or (("value",) if kinds.codec_of(donor) else ())
    _require(bool(parts), f"{name} is not registered.")

    def of(one: T) -> None:
        _held["object"] = one

    slots = [Slot(_PATH, part, name) for part in parts]
    of(donor)
    donated = _through_a_file(slots)
    of(receiver)
    _transplant(donated)
    _behave_alike(name, _snapshot(behaviour(donor), "The behaviour"), behaviour(_held.pop("object")))


def check_exposed(name: str, behaviour: Callable[[], Any]) -> None:
    """Wind exposed state back, and see that it does the same again. `behaviour` must move that state on."""
    exposed = kinds.exposed()
    _require(name in exposed, f"Nothing is exposed as {name!r}.")
    donated = _through_a_file([Slot((), exposed[name].part, name)])
    wanted = _snapshot(behaviour(), "The behaviour")
    _transplant(donated)
    _behave_alike(name, wanted, behaviour())


def check_loop(sound: api.Words, faulty: api.Words, *, cwd: str | os.PathLike[str] = ".", **how: Any) -> None:
    """Check a job that resumes exactly, and a version of it that loses some state. `how` is for `samerun.check`."""
    result = api.check(sound, cwd=cwd, **how)
    problem = result.reason or f"{result.first_difference} differs"
    _require((result.verdict, result.evidence) == ("same", "bitwise"), f"The sound job is {result.verdict}: {problem}")
    result = api.check(faulty, cwd=cwd, **how)
    _require(result.verdict == "diverged", f"The faulty job is {result.verdict}: its reports do not show the fault.")
    proved = [cause for cause in result.causes if cause.confirmed and cause.kind not in ("restart", "resume-crash")]
    _require(bool(proved), "No lost state was confirmed in the faulty job: register its type, or expose it.")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _encoded(value: Any, what: str) -> values.Encoded:
    try:
        return values.Encoded(value, records=True)
    except values.NotPlain as error:
        raise AssertionError(f"{what} is not plain data.") from error


def _snapshot(value: Any, what: str) -> int:
    return _encoded(value, what).digest()


def _digest(slot: Slot) -> int:
    return _snapshot(State([]).read(slot), f"What is read of {slot}")


def _through_a_file(slots: list[Slot]) -> list[tuple[Slot, int, Any]]:
    donated = []
    for slot in slots:
        digest = _digest(slot)
        streams = fingerprint.rng_streams()
        _require(_digest(slot) == digest, f"Two reads of {slot} differ.")
        _require(fingerprint.rng_streams() == streams, f"To read {slot} draws a random number.")
        with tempfile.TemporaryDirectory() as folder:
            with open(path := Path(folder, "value"), "wb") as file:
                State([]).encoded(slot).write(file)
            donated.append((slot, digest, values.read(str(path))))
    return donated


def _transplant(donated: list[tuple[Slot, int, Any]]) -> None:
    differs = any(_digest(slot) != digest for slot, digest, _ in donated)
    _require(differs, f"The two states of {donated[0][0].name} read alike, so their difference would not be seen.")
    State([]).write_all((slot, value) for slot, _, value in donated)
    for slot, digest, _ in donated:
        _require(_digest(slot) == digest, f"{slot} does not read as what was written to it.")


def _behave_alike(name: str, wanted: int, behaviour: Any) -> None:
    problem = f"{name} reads as it should, but behaves otherwise: some of its state is not read, or not written."
    _require(_snapshot(behaviour, "The behaviour") == wanted, problem)
