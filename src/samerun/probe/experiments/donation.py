"""The folder through which a control's state reaches a resume."""

import os
from typing import Any, TypeVar

import msgspec

from samerun.probe import fingerprint
from samerun.probe.events import Surveyed
from samerun.probe.live import values

T = TypeVar("T")


class Donated(msgspec.Struct):
    found: Surveyed
    quick_digest: int
    owner: str | None
    source: str | None
    at_save: tuple[int, int] | None
    """Its digest and its quick one, as the save began."""


def mark(found: Surveyed) -> int:
    """Of a value in its place."""
    return fingerprint.of_text(repr(found.slot.path)) ^ found.digest


class Donation:
    """Values are filed by digest, so one that is the same at several seams or on several ranks is kept once."""

    def __init__(self, folder: str, rank: int) -> None:
        self.folder, self.rank = folder, rank

    def put_value(self, digest: int, value: values.Encoded) -> None:
        try:
            with open(os.path.join(self.folder, f"{digest:x}"), "xb") as file:
                value.write(file)
        except FileExistsError:
            pass

    def value(self, digest: int) -> Any:
        return values.read(os.path.join(self.folder, f"{digest:x}"))

    def has_value(self, digest: int) -> bool:
        return os.path.exists(os.path.join(self.folder, f"{digest:x}"))

    def put(self, name: str, items: list[Any]) -> None:
        with open(os.path.join(self.folder, f"{self.rank}.{name}"), "wb") as file:
            file.write(msgspec.msgpack.encode(items))

    def get(self, name: str, kind: type[T]) -> list[T]:
        try:
            with open(os.path.join(self.folder, f"{self.rank}.{name}"), "rb") as file:
                return msgspec.msgpack.decode(file.read(), type=list[kind])  # type: ignore[valid-type]
        except FileNotFoundError:
            return []
