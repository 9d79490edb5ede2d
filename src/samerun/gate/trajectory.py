"""Compare a resume with its control, pass by pass and at zero tolerance."""

from collections.abc import Mapping

from samerun.gate.alignment import Alignment
from samerun.gate.findings import Findings, Mismatch, Standing
from samerun.jobs.trace import Process, Trace
from samerun.probe.events import Evaluation, Pass, Prints, Update

Groups = Mapping[str, Prints]
Names = Mapping[int, list[str]]

_OF_PASS = {
    "parameters": "parameters",
    "frozen": "parameters",
    "buffers": "buffers",
    "batch": "batches",
    "loss": "losses",
}
_OF_FIRST_PASS = _OF_PASS | {
    "parameters": "restored-parameters",
    "frozen": "restored-parameters",
    "buffers": "restored-buffers",
    "aliases": "restored-aliases",
}
_BY_EFFECT = {"modes": "restored-modes", "scaler": "restored-scaler", "scheduler": "restored-scheduler"}
_OF_UPDATE = {
    "gradients": "gradients",
    "learning-rate": "learning-rates",
    "optimizer": "optimizer-state",
    "parameters": "parameters",
}
# Recorded only next to a save, or only once the optimizer has been seen.
_OCCASIONAL = {"frozen", "carried"}


def by_name(prints: Prints | None, names: Names) -> dict[str, int]:
    return dict(zip(names[prints.names], prints.values(), strict=True)) if prints else {}


def first_difference(a: Prints | None, b: Prints | None, names: Names, shared_only: bool = False) -> str | None:
    if a == b:
        return None
    theirs, ours = by_name(a, names), by_name(b, names)
    if not theirs.keys() & ours.keys() and sorted(theirs.values()) == sorted(ours.values()):
        return None  # The same things under a wrapper's names.
    compared = theirs.keys() & ours.keys() if shared_only else set()
    return next((name for name in sorted(compared or theirs | ours) if theirs.get(name) != ours.get(name)), None)


class RankComparison:
    """Can be advanced while the resume is still running."""

    def __init__(
        self, control: Process, resume: Process, rank: int, alignment: Alignment, names: Names, findings: Findings
    ) -> None:
        self.control, self.resume, self.rank = control, resume, rank
        self.alignment, self.names, self.findings = alignment, names, findings
        self.next = alignment.start
        self._optimizers_seen: set[Prints | None] = set()

    def advance(self) -> None:
        end = min(len(self.control.passes), self.alignment.in_control(len(self.resume.passes)))
        for index in range(self.next, end):
            if index > self.alignment.start:
                self._compare_updates(index - 1)
            self._compare_evaluations(index)
            self._compare_pass(index)
        self.next = max(self.next, end)

    def finish(self, control_ended: bool, resume_ended: bool) -> None:
        """Each flag says that the run came to its own end, rather than being cut short."""
        self.advance()
        theirs, ours = len(self.control.passes), self.alignment.in_control(len(self.resume.passes))
        if self.next == self.alignment.start:
            return
        if (control_ended and ours > theirs) or (resume_ended and ours < theirs):
            self._compare_updates(self.next - 1)
            detail = f"the resume {'went on' if ours > theirs else 'stopped'} after step "
            self._note("step-count", self.next, detail + str(self.control.steps_before(self.next)))
        elif control_ended and resume_ended:
            self._note("step-count", self.next, None)
            self._compare_updates(self.next - 1)
            self._compare_evaluations(self.next)
            if self.control.final and self.resume.final:
                for group in ("parameters", "buffers", "optimizer"):
                    pair = self.control.final.prints, self.resume.final.prints
                    self._compare(group, "final-state", self.next, *pair, step=self.control.steps)

    def _note(
        self, check: str, index: int, detail: str | None, status: Standing = "failed", step: int | None = None
    ) -> None:
        if detail is None:
            self.findings.made.add((check, self.rank))
        else:
            step = self.control.step_of(index) if step is None else step
            self.findings.add(Mismatch(check, self.rank, index, step, detail, status))

    def _compare(
        self, group: str, check: str, index: int, theirs: Groups, ours: Groups, step: int | None = None
    ) -> None:
        a, b = theirs.get(group), ours.get(group)
        if a == b:
            if a is not None:
                self.findings.made.add((check, self.rank))
        elif (check, self.rank) not in self.findings.mismatches and (group not in _OCCASIONAL or (a and b)):
            detail = first_difference(a, b, self.names, shared_only=group in ("parameters", "frozen"))
            self._note(check, index, detail, step=step)

    def _compare_pass(self, index: int) -> None:
        theirs, ours = self.control.passes[index], self.resume.passes[self.alignment.in_resume(index)]
        is_first = index == self.alignment.start
        for group, check in (_OF_FIRST_PASS if is_first else _OF_PASS).items():
            # State on the way into a pass is the outcome of the step before.
            step = self.control.step_of(index - 1) if check in ("parameters", "buffers") else None
            if group == "loss" and theirs.prints.get(group) != ours.prints.get(group):
                self._note(check, index, _versus(ours.loss, theirs.loss))
            else:
                self._compare(group, check, index, theirs.prints, ours.prints, step)
        if is_first:
            self._compare_by_effect(index, theirs, ours)

    def _compare_by_effect(self, index: int, theirs: Pass, ours: Pass) -> None:
        groups = _BY_EFFECT | ({"carried": "restored-gradients"} if "carried" in theirs.prints else {})
        for group, check in groups.items():
            if group in theirs.prints or group in ours.prints:
                detail = first_difference(theirs.prints.get(group), ours.prints.get(group), self.names)
                self._note(check, index, detail, "harmless")
        streams = by_name(ours.prints.get("rng"), self.names)
        for stream, digest in by_name(theirs.prints.get("rng"), self.names).items():
            use = "drawn from in this step" if stream in theirs.drew else ""
            self._note(f"restored-rng-{stream}", index, use if streams.get(stream) != digest else None, "harmless")

    def _compare_updates(self, index: int) -> None:
        theirs = self.control.updates.get(index, [])
        ours = self.resume.updates.get(self.alignment.in_resume(index), [])
        applied, also_applied = (sum(update.applied for update in updates) for updates in (theirs, ours))
        if theirs or ours:
            same = (applied, len(theirs)) == (also_applied, len(ours))
            self._note("updates-applied", index, None if same else f"{also_applied} applied, not {applied}")
        for a, b in zip(theirs, ours, strict=False):
            is_first = a.prints.get("held") not in self._optimizers_seen
            self._optimizers_seen.add(a.prints.get("held"))
            # State that has been through an update since the load says nothing exact about the load.
            if is_first and a.step == self.control.step_of(self.alignment.start):
                self._compare_restored_optimizer(index, a, b)
            for group, check in _OF_UPDATE.items():
                if group == "learning-rate" and a.learning_rates != b.learning_rates and _same_names(a, b):
                    pairs = zip(b.learning_rates, a.learning_rates, strict=False)
                    self._note(check, index, next((_versus(x, y) for x, y in pairs if x != y), None))
                if group not in ("learning-rate", "parameters") or _same_names(a, b, group):
                    self._compare(group, check, index, a.prints, b.prints)

    def _compare_restored_optimizer(self, index: int, theirs: Update, ours: Update) -> None:
        a, b = theirs.prints.get("optimizer"), ours.prints.get("optimizer")
        misplaced = first_difference(theirs.prints.get("held"), ours.prints.get("held"), self.names)
        if not misplaced and a and b and sorted(a.values()) == sorted(b.values()):
            misplaced = first_difference(a, b, self.names)
        if "held" in theirs.prints:
            self._note("restored-optimizer-parameters", index, misplaced)
        self._compare("optimizer", "restored-optimizer", index, theirs.prints, ours.prints)

    def _compare_evaluations(self, index: int) -> None:
        theirs = self.control.evaluations.get(index)
        ours = self.resume.evaluations.get(self.alignment.in_resume(index))
        if theirs and ours:
            wanted, got = _outputs_by_input(theirs), _outputs_by_input(ours)
            # Either run may evaluate more often, or on other inputs, than the other.
            for key in wanted.keys() & got.keys():
                detail = None if wanted[key] <= got[key] or got[key] <= wanted[key] else key[0]
                if index == self.alignment.start:
                    self._note("checkpoint-evaluation", index, detail, "harmless")
                else:
                    self._note("evaluations", index, detail, step=self.control.steps_before(index))


def compare_runs(
    theirs: Trace, ours: Trace, alignment: Alignment, ended: tuple[bool, bool] = (False, False)
) -> Findings:
    """Rank by rank, for as far as both went. `ended` says which of them came to their own end."""
    findings, names, ranks = Findings(), theirs.names | ours.names, ours.ranks
    for rank, process in theirs.ranks.items():
        if rank in ranks:
            RankComparison(process, ranks[rank], rank, alignment, names, findings).finish(*ended)
    return findings


def _same_names(a: Update, b: Update, group: str = "held") -> bool:
    return group in a.prints and group in b.prints and a.prints[group].names == b.prints[group].names


def _outputs_by_input(evaluations: list[Evaluation]) -> dict[tuple[str, int], set[int]]:
    outputs: dict[tuple[str, int], set[int]] = {}
    for evaluation in evaluations:
        outputs.setdefault((evaluation.module, evaluation.inputs), set()).add(evaluation.outputs)
    return outputs


def _versus(ours: float, theirs: float) -> str:
    digits = next((digits for digits in range(4, 17) if f"{ours:.{digits}g}" != f"{theirs:.{digits}g}"), 17)
    return f"{ours:.{digits}g}, not {theirs:.{digits}g}"
