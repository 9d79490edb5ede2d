"""The record of a save: its calls in order, and the bytes that they wrote."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from samerun.jobs.calls import Call
from samerun.jobs.run import Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import Snapshot, Tree

MOST_SAVES = 4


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


@dataclass
class Recorded:
    before: Snapshot
    since: int
    """The pass at which the files were as `before`; -1 for the job's start."""
    save: Save
    journal: Journal


class Recorder:
    """Keeps the record of a control's first two large saves, and of any that goes another way, as when it prunes."""

    def __init__(self, tree: Tree) -> None:
        self.kept: list[Recorded] = []
        self.journal = Journal(tree.new_file())
        self._tree, self._saves_seen = tree, 0

    def follow(self, run: Run, checkpoints: list[Save]) -> None:
        if len(run.saves) == self._saves_seen:
            return
        *earlier, save = run.saves
        journal, self.journal, self._saves_seen = self.journal, Journal(self._tree.new_file()), len(run.saves)
        is_new = all(journal.shape != other.journal.shape for other in self.kept) and len(self.kept) < MOST_SAVES
        if save.index and (is_new or any(save is early for early in checkpoints[:2])):
            before, since = (earlier[-1].snapshot, earlier[-1].index) if earlier else (self._tree.base, -1)
            self.kept.append(Recorded(before, since, save, journal))
        else:
            journal.path.unlink(missing_ok=True)
