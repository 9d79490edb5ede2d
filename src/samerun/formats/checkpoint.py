"""What every format is read into, and what a format must provide."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import msgspec

from samerun.errors import SamerunError
from samerun.formats.damage import Damaged, text
from samerun.formats.files.dispatch import read_file
from samerun.formats.files.reading import Checksum, Reading
from samerun.formats.span import Span


class Finding(msgspec.Struct, frozen=True):
    slug: str
    message: str

    @classmethod
    def of(cls, error: SamerunError) -> "Finding":
        return cls(error.slug, error.problem)


def mixed_steps(steps: dict[str, Any]) -> Finding:
    claims = ", ".join(f"{part} from step {step}".removesuffix(".0") for part, step in steps.items())
    return Finding("mixed-steps", f"Its parts are from different steps: {claims}.")


@dataclass
class Checkpoint:
    format: str
    # Nested dictionaries and lists, of scalars and of `Tensor`s that have not been read yet.
    state: Any = field(default_factory=dict)
    # Damage that did not stop the rest from being read.
    faults: list[Finding] = field(default_factory=list)
    # What describes the save and is no part of the state: library versions, topology, a run's name.
    about: dict[str, Any] = field(default_factory=dict)
    # Remarks for the reader of a report, such as files that were left out.
    notes: list[str] = field(default_factory=list)
    # The files that were read, and the zip checksums found in them.
    files: list[Path] = field(default_factory=list)
    checksums: list[Checksum] = field(default_factory=list)
    # Given by a format whose manifest has a digest of everything: reads it all, and yields what differs.
    verify: Callable[[], Iterable[Finding]] | None = None
    # Files that the manifest has no digest for, which leave the checkpoint unverified.
    unlisted: list[str] = field(default_factory=list)

    @classmethod
    def of_file(cls, path: Path) -> "Checkpoint":
        checkpoint = cls("", files=[path])
        checkpoint.state, checkpoint.format = checkpoint.load(Span.of_file(path))
        return checkpoint

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """Record damage to one part, and go on to the next."""
        try:
            yield
        except Damaged as error:
            self.faults.append(Finding.of(error))

    def load(self, span: Span) -> tuple[Any, str]:
        """Read a file, or a part of one, for its state and the name of its format."""
        reading = Reading(span)
        state = read_file(span, reading)
        self.checksums += reading.checksums
        if reading.metadata:
            self.about.setdefault("metadata", {}).update(reading.metadata)
        return state, reading.format

    def load_part(self, span: Span) -> Any:
        """Read what has to be a checkpoint file, so that anything else in its place is damage."""
        try:
            return self.load(span)[0]
        except SamerunError as error:
            if error.slug in ("unknown-format", "lfs-pointer"):
                raise Damaged(error.slug, error.problem, error.advice) from error
            raise

    def open(self, folder: Path, name: str) -> Span:
        """A file that an index names. It may be a link, as in the Hugging Face cache, but not a way out."""
        if "\0" in text(name) or Path(name).is_absolute() or ".." in Path(name).parts:
            raise Damaged("path-escape", f"The index of {folder} names a file outside it: {name:.200}")
        if not (folder / name).is_file():
            raise Damaged("missing-shard", f"{name} is missing from {folder}.")
        self.files.append(folder / name)
        return Span.of_file(folder / name)


class Format(Protocol):
    """An object, or a module, that an entry point in the group `samerun.formats` names."""

    def matches(self, path: Path) -> bool:
        """Is this file or folder in the format? Asked of every path, so it should be quick."""

    def read(self, path: Path) -> Checkpoint:
        """Raise `Damaged` if nothing can be read. Otherwise list what is wrong in `faults`."""
