"""Which of a control's saves to keep the record of."""

from dataclasses import dataclass

from samerun.drills.disk import Disk
from samerun.drills.journal import Journal
from samerun.jobs.run import Run
from samerun.jobs.saves import Save
from samerun.jobs.snapshots import Tree

MOST_SAVES = 4


@dataclass
class Recorded:
    since: int
    """The pass at which the files were as before this save; -1 for the job's start."""
    save: Save
    disk: Disk


class Recorder:
    """Keeps the first two large saves, and any that goes another way, as when it prunes."""

    def __init__(self, tree: Tree) -> None:
        self.kept: list[Recorded] = []
        self.journal = Journal(tree.new_file())
        self._tree, self._saves_seen = tree, 0
        self._shapes: set[object] = set()

    def follow(self, run: Run, checkpoints: list[Save]) -> None:
        if len(run.saves) == self._saves_seen:
            return
        *earlier, save = run.saves
        journal, self.journal, self._saves_seen = self.journal, Journal(self._tree.new_file()), len(run.saves)
        is_new = journal.shape not in self._shapes and len(self.kept) < MOST_SAVES
        if save.index and journal.calls and (is_new or any(save is early for early in checkpoints[:2])):
            before, since = (earlier[-1].snapshot, earlier[-1].index) if earlier else (self._tree.base, -1)
            self.kept.append(Recorded(since, save, Disk(self._tree, before, save.snapshot, journal)))
            self._shapes.add(journal.shape)
        else:
            journal.path.unlink(missing_ok=True)
