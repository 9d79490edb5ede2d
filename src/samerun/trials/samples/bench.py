"""The bench and the control of a check of samples."""

import dataclasses
import glob
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from samerun.errors import SamerunError
from samerun.gate.samples.history import Call, batch_rows, calls_ledger, ledger_calls
from samerun.jobs.run import Decision, Run
from samerun.jobs.snapshots import Snapshot
from samerun.probe.naming import family
from samerun.probe.plan import Plan, Sampling
from samerun.trials.bench import Bench
from samerun.trials.control import checkpoint_saves, run_control

PATIENT_SECONDS = 20
"""Only a job that ends is sure to show a loss, so the control may train for this long however many steps it takes."""
MOST_LINGERING_SECONDS = 2.0

_TEXT = (".txt", ".jsonl", ".csv")
_HOW = "Call samerun.ledger.issued(ids) as samples are handed out, and samerun.ledger.trained(ids) at each step."


@dataclass
class SampleBench(Bench):
    by_ledger: bool = False
    runs: int = 0
    """Since the control."""
    stop: int | None = None
    """The pass at which the next run may have to be stopped."""
    last: Run | None = None
    _row_numbers: dict[int, int] = field(default_factory=dict)

    def run(
        self, name: str, start: Snapshot, decide: Callable[[Run], Decision], plan: Plan | None = None, **options: Any
    ) -> Run:
        def patiently(run: Run) -> Decision:
            if not self.by_ledger and _is_mixed(run):
                return "kill"
            if (decision := decide(run)) != "survey":
                return decision
            has_time = time.monotonic() - run.started < self.settings.timeout and self.settings.steps is None
            return "go" if has_time and run.last_pass_at - run.first_pass_at < PATIENT_SECONDS else "kill"

        self.runs = 0 if name == "control" else self.runs + 1
        last = self.stop if self.runs else self.settings.steps and self.settings.steps - 1
        plan = Plan(samples=Sampling(self.runs, self.by_ledger, last))
        self.last = super().run(name, start, patiently, plan, **options)
        was_mixed = not self.by_ledger and _is_mixed(self.last)
        self.by_ledger |= calls_ledger(self.last.trace)
        if was_mixed and name == "control":
            return self.run(name, start, decide, plan, **options | {"fork": None})
        return self.last

    def calls(self, run: Run, first: int = 0) -> list[Call]:
        if not self.by_ledger:
            return batch_rows(run.trace, self._row_numbers, first)
        calls = ledger_calls(run.trace)
        if misuse := next((call.text for call in calls if call.verb == "misused"), None):
            raise SamerunError("bad-ledger-call", f"The job misused {misuse}.", "See docs/rl.md.")
        return calls

    def control(self) -> Run:
        try:
            return self._with_prompt_saves(run_control(self))
        except SamerunError as error:
            if self.last is None or error.slug not in ("no-steps", "no-checkpoint", "hung"):
                raise
            self.calls(self.last)
            if error.slug == "no-checkpoint" and self.by_ledger and self._try_text_checkpoint(self.last):
                return self.control()
            if self.last.trace.lead.passes or (error.slug == "hung" and not self.by_ledger):
                raise
            problem = "The job made no ledger call, and took no PyTorch step whose batch could be judged instead."
            if self.by_ledger:
                problem = "The job calls the ledger, but never ledger.trained."
            raise SamerunError("no-samples", problem, f"{self.last.log_tail()}\n{_HOW}") from error

    def _with_prompt_saves(self, control: Run) -> Run:
        """A background save that lands late seems to hold steps that it lacks, and so could hide their loss.

        Unless versions say which step it holds, the control is made again, and held at the steps before its first
        save for as long as they all took.
        """
        first = next(iter(checkpoint_saves(control)), None)
        trained = [call for call in self.calls(control) if call.verb == "trained"] if self.by_ledger else []
        if not (first and first.in_background and trained) or any(call.version is not None for call in trained):
            return control
        pause = min(
            MOST_LINGERING_SECONDS, 2 * (control.last_pass_at - control.first_pass_at) * first.index / control.index
        )
        held = range(max(1, first.index - int(PATIENT_SECONDS / 2 / max(pause, 1e-3))), first.index + 1)
        self.lingering = dict.fromkeys(held, pause)
        self.reset()
        try:
            return run_control(self)
        finally:
            self.lingering = {}

    def without_saves(self, passes: int | None) -> Run:
        """The job with the words that keep it from saving, to its end or for this many passes."""

        def decide(run: Run) -> Decision:
            return "kill" if run.index + 1 == passes else "go"

        self.stop = passes and passes - 1
        words = (*self.workspace.job.command, *self.settings.no_save)
        return self.run("run without saves", self.workspace.tree.base, decide, words=words)

    def _try_text_checkpoint(self, run: Run) -> bool:
        """A file of text counts as a log, but a small job may have no other checkpoint."""
        names = (os.path.basename(use.path) for use in run.trace.files("write") if use.passes)
        globs = {family(glob.escape(name)).replace("#", "*") for name in names if name.endswith(_TEXT)}
        if self.workspace.job.checkpoint or len(globs) != 1:
            return False
        self.workspace.job = dataclasses.replace(self.workspace.job, checkpoint=globs.pop())
        self.reset()
        return True


def _is_mixed(run: Run) -> bool:
    """Whether a backward pass was recorded before the job's first ledger call showed that none should be."""
    has_passes = any(process.passes for pid, process in run.trace.processes.items() if pid > 0)
    return has_passes and calls_ledger(run.trace)
