"""`workers`: resume with another number of ranks, or of loader workers."""

import dataclasses
import functools
import re
from collections import Counter

from samerun.drills.causes import Cause
from samerun.drills.oracle import Judged
from samerun.drills.tally import Case, Skip, Tally, Trial
from samerun.gate.alignment import Alignment
from samerun.gate.epochs import epoch_starts, rows_of
from samerun.gate.trajectory import compare_runs, first_difference
from samerun.jobs.run import Decision, Run
from samerun.probe.events import Gathered
from samerun.probe.plan import Drill
from samerun.text import counted

_RANKS = re.compile(r"(--(?:nproc[-_]per[-_]node|num[-_]processes|num[-_]gpus|trainer\.devices|devices)[=\0 ])\w+")
NOT_APPLICABLE = "the job has no loader workers, and its command gives no number of ranks"


class Workers:
    def __init__(self, tally: Tally) -> None:
        self.tally, self.ground, self.control = tally, tally.ground, tally.ground.control
        ground, lead = self.ground, self.control.trace.lead
        # In mid-epoch there is most to get wrong.
        cleans = [clean.point for clean in tally.oracle.cleans]
        self.point = next((point for point in cleans if "mid-epoch" in point.kinds), cleans[0])
        self.skipped = ground.aligned(self.point).skipped
        starts = epoch_starts(lead)
        self.epoch_start = max((start for start in starts if start <= self.point.index), default=0)
        self.epoch_end = min((start for start in starts if start > self.point.index), default=None)

    def cases(self) -> list[Case]:
        found, ranks = [], self.control.trace.world_size
        if any(one.new_iterator is not None for one in self.control.trace.lead.passes):
            found.append(Case("workers", "loader", "one more loader worker", self._more_workers, real=True))
        other = self.ground.settings.ranks or (ranks // 2 if ranks > 1 else 2)
        words, changes = _RANKS.subn(rf"\g<1>{other}", "\0".join(self.ground.bench.workspace.job.resuming))
        if changes and other != ranks:
            what = f"{counted(other, 'rank')} in place of {ranks}"
            trial = functools.partial(self._other_ranks, tuple(words.split("\0")), what)
            found.append(Case("workers", "ranks", what, trial, real=True))
        if not found:
            raise Skip(NOT_APPLICABLE)
        return found

    def _rows(self, run: Run, start: int, end: int | None) -> Counter[int]:
        return rows_of(one for rank in run.trace.ranks.values() for one in rank.passes[start:end])

    @property
    def _due(self) -> Counter[int]:
        return self._rows(self.control, self.point.index, self.epoch_end)

    def _run(self, name: str, drill: Drill, words: tuple[str, ...] = (), briefly: bool = False) -> Run:
        due = 0 if briefly else self._due.total()

        def decide(run: Run) -> Decision:
            if drill == "more-workers" and not run.trace.notes("workers"):
                return "kill"
            has_all = (
                sum(len(one.rows) for rank in run.trace.trainers for one in rank.passes[self.skipped :]) >= due * 8
            )
            return "kill" if has_all and run.trace.lead.steps >= 2 else "go"

        bench = dataclasses.replace(self.ground.bench, drill=drill)
        return self.ground.run(name, self.point.snapshot, self.point, decide, bench, words=words)

    def _more_workers(self, name: str) -> Trial | None:
        run = self._run(name, "more-workers")
        return self._judge(run, run.trace.notes("workers")[0]) if run.trace.notes("workers") else None

    def _other_ranks(self, words: tuple[str, ...], change: str, name: str) -> Trial:
        return self._judge(self._run(name, "gather", words), change)

    def _judge(self, run: Run, change: str) -> Trial:
        judged, slug = self._outcome(run)
        judged.run = run
        cause = Cause(slug, change, self.ground.line_reading(self.point.checkpoint))
        return Trial(judged, self.point.snapshot, lambda: cause)

    def _outcome(self, run: Run) -> tuple[Judged, str]:
        step, lead = self.point.step, run.trace.lead
        if stopped := self.tally.oracle.stoppage(run):
            return Judged("refused", stopped), ""
        if len(lead.passes) <= self.skipped:
            return Judged("silent", "it exited with status 0, and trained no more"), "position-per-worker"
        if self._passes_the_gate(run):
            return Judged("recovered", None, step), ""
        clean = self._run("workers with nothing changed", "gather", briefly=True)
        theirs, ours = (next(iter(one.trace.lead.all(Gathered)), Gathered({})).tensors for one in (clean, run))
        if any(theirs[name][1] != ours[name][1] for name in theirs.keys() & ours.keys()):
            return Judged("unknown", "its state is sharded in a way that samerun cannot put together"), ""
        differing = next((name for name in theirs | ours if theirs.get(name) != ours.get(name)), None)
        if not theirs:  # It updates by hand.
            a, b = (one.trace.lead.passes[self.skipped].prints.get("parameters") for one in (clean, run))
            differing = first_difference(a, b, clean.trace.names | run.trace.names)
        if differing:
            return Judged("silent", f"{differing} differs after the load"), "resharded-wrongly"
        return self._account(run), "position-per-worker"

    def _passes_the_gate(self, run: Run) -> bool:
        if run.trace.ranks.keys() != self.control.trace.ranks.keys():
            return False
        return not compare_runs(self.control.trace, run.trace, Alignment(self.point.index, self.skipped)).first_failure

    def _account(self, run: Run) -> Judged:
        """Over the rest of the epoch. Its last batch may reach into the next, and samplers pad to fill all ranks."""
        due, got, step = self._due, Counter[int](), self.point.step
        for index in range(self.skipped, len(run.trace.lead.passes)):
            if got.total() < due.total():
                got += self._rows(run, index, index + 1)
        if not due or not got.keys() & self._rows(self.control, 0, None).keys():
            return Judged("recovered", None, step, "the restored state alone, as the samples cannot be recognised")
        padding = max(run.trace.world_size, self.control.trace.world_size) - 1
        trained = self._rows(self.control, self.epoch_start, self.point.index)
        extra = sum(count for row, count in (got - due).items() if row in trained or row in due)
        repeated = extra - max(0, got.total() - due.total())
        lost = (due - got).total() if self.epoch_end and got.total() >= due.total() else 0
        if max(repeated, lost) > padding:
            return Judged("silent", f"in the rest of the epoch, {counted(lost, 'sample')} lost and {repeated} repeated")
        return Judged("recovered", None, step, "the restored state, and the samples in the rest of the epoch")
