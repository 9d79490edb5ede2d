"""The record of a save: its calls in order, and the bytes that they wrote."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from samerun.jobs.calls import Call


@dataclass
class Journal:
    path: Path
    calls: list[Call] = field(default_factory=list)

    def add(self, call: Call) -> None:
        if call.read:
            with open(self.path, "ab") as file:
                start = file.tell()
                try:
                    file.writelines(call.read())
                except (FileNotFoundError, ProcessLookupError):  # Killed in this very call.
                    file.truncate(start)
                    return
                call = dataclasses.replace(call, size=file.tell() - start, read=None)
        self.calls.append(call)

    @property
    def shape(self) -> frozenset[tuple[str, int]]:
        """Equal for saves that go about it in the same way."""
        return frozenset(
            Counter(call.kind for call in self.calls if call.kind != "write" and not call.is_temporary).items()
        )
