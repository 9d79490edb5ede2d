"""What a store holds: its checkpoints, their manifests, and the marks beside them."""

import contextlib
import datetime
import math
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from samerun.errors import SamerunError
from samerun.store.backend import CHECKPOINTS, DATA, MARKS, open_backend
from samerun.store.manifest import NAME, Manifest
from samerun.store.problems import Damaged, warn
from samerun.store.reader import Reader, reading
from samerun.store.retention import Summary
from samerun.store.seal import seal, signer_for, unseal
from samerun.text import counted

Phase = Literal[
    "capturing",
    "serialising",
    "writing",
    "verifying",
    "available",
    "failed",
    "restoring",
    "resumed",
    "archived",
    "deleted",
]
T = TypeVar("T")
MANIFEST_NAME = re.compile(rf"{NAME}\.json")
UNUSABLE = frozenset({"damaged", "abandoned"})


class Checkpoint(NamedTuple):
    id: str
    step: int
    marks: frozenset[str]  # of: held, damaged, archived, abandoned


class Failure(msgspec.Struct):
    time: str = ""
    step: int | None = None
    phase: str = "unknown"
    error: str = "its record is damaged"


Which = Checkpoint | int | str | None  # one already listed, a step, an id, or the newest


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def sequence_of(name: str) -> int:
    return int(name[:8] or 0)


def next_id(newest: str, step: int) -> str:
    return f"{sequence_of(newest) + 1:08}-step{step}-{secrets.token_hex(8)}"


class Catalog:
    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        run: str | None = None,
        key: object = None,
        storage_options: Mapping[str, Any] | None = None,
        on_phase: Callable[[Phase, int], object] = lambda phase, step: None,
    ) -> None:
        if run is not None and not re.fullmatch(r"\w[\w.-]{0,99}", run, re.ASCII):
            raise SamerunError("bad-argument", f"The run name {run!r} may hold only letters, digits and ._-")
        self.backend = open_backend(location, storage_options)
        self.signer, self._storage_options = signer_for(key), storage_options
        self._enter = on_phase
        self._summaries: dict[str, Summary] = {}
        self._runs: set[str] = {run} if run else set()

    def checkpoints(self) -> list[Checkpoint]:
        """The published checkpoints, oldest first. No manifest is opened."""
        marks: dict[str, set[str]] = {}
        for file in self.backend.names(MARKS):
            name, _, kind = file.rpartition(".")
            marks.setdefault(name, set()).add(kind)
        found, lowest = [], math.inf
        for file in sorted(self.backend.names(CHECKPOINTS), reverse=True):
            if match := MANIFEST_NAME.fullmatch(file):
                name, step = file.removesuffix(".json"), int(match[2])
                # A later save of an earlier step means that the run went back and left this one behind.
                left = ["abandoned"] if step > lowest else []
                found.append(Checkpoint(name, step, frozenset([*marks.get(name, ()), *left])))
                lowest = min(lowest, step)
        return found[::-1]

    def is_empty(self) -> bool:
        """Whether nothing was ever published here. A store that lost its manifests is not empty."""
        return not self._newest_id() and not self._marked("run")

    def find(self, which: Which = None) -> Checkpoint:
        if isinstance(which, Checkpoint):
            return which
        for found in reversed(self.checkpoints()):
            if which in (None, found.step, found.id):
                return found
        wanted = "" if which is None else f" of step {which}" if isinstance(which, int) else f" {which}"
        raise SamerunError("no-such-checkpoint", f"{self.backend.location} has no checkpoint{wanted}.")

    def manifest(self, which: Which = None) -> Manifest:
        with self._opened(which) as reader:
            return reader.manifest

    def manifest_length(self, name: str) -> int:
        return self.backend.size(f"{CHECKPOINTS}/{name}.json")

    def verify(self, which: Which = None) -> Manifest:
        """Check every byte that a checkpoint needs. Raises `Damaged`, and changes nothing."""
        with self._opened(which) as reader:
            reader.verify()
        return reader.manifest

    def newest_sound(self) -> Manifest | None:
        """The checkpoint that a restore would use. None only if the store is empty."""
        return self._first_sound(self._verify, self.checkpoints)

    def best(self, metric: str, protocol: str) -> Summary | None:
        """The checkpoint with the best value of a metric, among those measured under this protocol."""
        usable = [self._summary(found.id) for found in self.checkpoints() if not found.marks & UNUSABLE]
        rivals = [it for it in usable if it and metric in it.metrics and it.metrics[metric].protocol == protocol]
        return min(rivals, key=lambda it: it.metrics[metric].cost, default=None)

    def failures(self) -> dict[str, Failure]:
        """The records of failed saves, by id."""
        found = dict.fromkeys(sorted(self._marked("failed")), Failure())
        for name in found:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                found[name] = msgspec.json.decode(self.backend.read(f"{MARKS}/{name}.failed"), type=Failure)
        return found

    def _newest_id(self) -> str:
        files = sorted(self.backend.names(CHECKPOINTS), reverse=True)
        return next(filter(MANIFEST_NAME.fullmatch, files), "").removesuffix(".json")

    def _marked(self, kind: str) -> list[str]:
        files = self.backend.names(MARKS)
        return [file.rpartition(".")[0] for file in files if file.endswith(f".{kind}")]

    def _mark(self, name: str, kind: str, **record: object) -> None:
        self.backend.publish(f"{MARKS}/{name}.{kind}", [msgspec.json.encode({"time": now(), **record})])

    def _unsealed(self, name: str) -> Manifest:
        path = f"{CHECKPOINTS}/{name}.json"
        with reading(path):
            return unseal(self.backend.read(path), name, self.signer)

    def _open(self, name: str) -> Reader:
        manifest = self._unsealed(name)
        if manifest.run not in self._known_runs():
            problem = f"{name} belongs to the run {manifest.run}, not to {' or '.join(sorted(self._runs))}."
            raise SamerunError("foreign-checkpoint", problem)
        return Reader(self.backend, manifest)

    def _known_runs(self) -> set[str]:
        self._runs = self._runs or set(self._marked("run"))
        # The mark is written after the first checkpoint, so a crash can leave the store without one.
        for found in [] if self._runs else self.checkpoints():
            with contextlib.suppress(Damaged):
                self._runs = {self._unsealed(found.id).run}
                break
        return self._runs

    def _verify(self, name: str) -> Manifest:
        reader = self._open(name)
        reader.verify()
        return reader.manifest

    def _summary(self, name: str) -> Summary | None:
        """None if the manifest is damaged."""
        if name not in self._summaries:
            with contextlib.suppress(Damaged):
                found = self._open(name).manifest
                resumable = found.capability != "weights_only"
                self._summaries[name] = Summary(name, found.step, resumable, found.metrics, (*found.files,))
        return self._summaries.get(name)

    def _check_can_sign(self, earlier: Manifest | None) -> None:
        if self.signer:
            self.signer.sign(b"")
        elif earlier and earlier.signer:
            raise SamerunError("bad-key", "This store is signed, so writing to it needs its key.")

    def _publish(self, manifest: Manifest) -> None:
        self.backend.publish(f"{CHECKPOINTS}/{manifest.id}.json", [seal(manifest, self.signer)])
        if manifest.run not in self._marked("run"):
            self._mark(manifest.run, "run")

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Damaged as damage:
            raise Damaged(problem=f"{name} is damaged: {damage.problem}.") from None

    @contextlib.contextmanager
    def _opened(self, which: Which) -> Iterator[Reader]:
        with self._naming(name := self.find(which).id):
            yield self._open(name)

    def _report_damage(self, name: str, damage: Damaged) -> None:
        warn("damaged", f"Checkpoint {name} is damaged: {damage.problem}. It is kept, and passed over.")
        with contextlib.suppress(OSError):  # the store may be read-only
            self._mark(name, "damaged", problem=damage.problem)

    def _report_unpublished(self, newest: str) -> None:
        later = [file for file in self.backend.names(DATA) if file[:8] > newest[:8]]
        if steps := [int(match[2]) for file in later if (match := re.match(NAME, file))]:
            warn("unpublished", f"Step {max(steps)} has no manifest: its save did not finish, or the file is lost.")

    def _first_sound(self, attempt: Callable[[str], T], listing: Callable[[], list[Checkpoint]]) -> T | None:
        """Try checkpoints, newest first, until one is sound."""
        damaged: dict[str, str] = {}
        listed = listing()
        while untried := [it.id for it in listed if "abandoned" not in it.marks and it.id not in damaged]:
            name = untried[-1]
            try:
                return attempt(name)
            except Damaged as damage:
                listed = listing()
                if any(found.id == name for found in listed):  # else it was pruned while we read it
                    damaged[name] = damage.problem
                    self._report_damage(name, damage)
        if not listed and not self._marked("run"):
            return None
        seen = "its manifests are gone"
        if damaged:
            seen = f"{counted(len(damaged), 'checkpoint')} tried; in the newest, {damaged[max(damaged)]}"
        raise Damaged(
            "no-sound-checkpoint",
            f"{self.backend.location} has no sound checkpoint: {seen}.",
            "Bring its files back from a copy, or start over in another folder.",
        )
