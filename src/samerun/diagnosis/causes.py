"""From the members of a proof to causes: their kinds, names, lines, manners and weight."""

import re
from pathlib import Path

from xxhash import xxh3_64_intdigest as xxh3

from samerun.diagnosis import fixes, sources
from samerun.diagnosis.lab import Lab, Member
from samerun.diagnosis.search import Proof
from samerun.gate.epochs import account, has_same_samples
from samerun.probe.events import Difference, Watched
from samerun.probe.plan import Slot
from samerun.result import Cause, Kind, Manner, Samples
from samerun.text import counted
from samerun.trials.points import first_write
from samerun.trials.resume import Resume

_KIND_OF_PART: dict[str, Kind] = {
    "rng.torch": "rng.torch",
    "rng.cuda": "rng.torch",
    "rng.python": "rng.python",
    "rng.numpy": "rng.numpy",
    "rng.generator": "rng.generator",
    "parameters": "parameters",
    "ties": "parameters",
    "buffers": "buffers",
    "gradients": "gradients",
    "modes": "mode",
    "optimizer-state": "optimizer",
    "optimizer-parameters": "optimizer",
    "optimizer-settings": "optimizer",
    "scheduler": "scheduler",
    "scaler": "scaler",
}
_SUBJECT_OF_PART = {
    "parameters": "the parameter {name}",
    "ties": "the tie between {name}'s weights",
    "buffers": "the buffer {name}",
    "gradients": "the accumulated gradient of {name}",
    "modes": "{name}",
    "optimizer-state": "the state of {name}",
    "optimizer-parameters": "the list of {name}'s parameters",
    "optimizer-settings": "{name}",
    "scheduler": "the state of {name}",
    "scaler": "the state of {name}",
    "rng.generator": "the generator {name}",
    "value": "{name}",
}
_COUNTER = re.compile(r"(^|_)((time)?steps?|epochs?|iters?|iterations?|itr?|updates?)($|_)", re.IGNORECASE)
_TRAINING_FIRST = ("parameters", "optimizer", "scheduler", "data", "counter")


class Explainer:
    def __init__(self, lab: Lab, proof: Proof) -> None:
        self.lab, self.proof = lab, proof
        bench, failing = lab.bench, lab.failing
        runs = lab.tour.control.trace, failing.run.trace, failing.alignment
        self.samples, self.has_same_samples = account(*runs), has_same_samples(*runs)
        self.differences = {slot: lab.differing[proof.seam][slot] for slot in proof.members if isinstance(slot, Slot)}
        watched = (
            lab.watch(proof.seam, self.differences, proof.until).run.trace.all(Watched) if self.differences else []
        )
        self.watched = {event.slot: event for event in watched}
        writes = (first_write(bench, lab.donor, lab.point, rank) for rank in lab.donor.trace.ranks)
        self.saved_at = next((write[1].where for write in writes if write), None)
        reads = (
            use for use in failing.run.trace.files("read") if bench.workspace.name_of(use.path) in failing.run.read
        )
        self.loaded_at = [None, *(use.where for use in reads)][-1]
        self.saved = list(bench.readable(lab.point.snapshot, lab.point.save.changed).values())

    def causes(self) -> list[Cause]:
        """Worst first. Members that are one mistake, such as a schedule and its learning rate, are one cause."""
        kinds = {member: self._kind(member) for member in self.proof.members}
        rates = [slot for slot in self.differences if _variable(self.differences[slot].difference).endswith("].lr")]
        for slot in rates:
            is_with_state = Slot(slot.path, "optimizer-state", slot.name) in kinds
            kinds[slot] = "optimizer" if is_with_state and "scheduler" not in kinds.values() else "scheduler"
        # A count that is kept beside a statistic is part of it, and no cursor.
        statistics = {_holder(member, "state") for member, kind in kinds.items() if kind == "state"}
        kinds |= {m: "state" for m, kind in kinds.items() if kind == "data" and _holder(m, "state") in statistics}
        groups: dict[tuple[Kind, object], list[Member]] = {}
        for member in sorted(kinds, key=rates.__contains__):
            groups.setdefault((kinds[member], _holder(member, kinds[member])), []).append(member)
        found = [self._cause(kind, members) for (kind, _), members in groups.items()]
        order = {kind: place for place, kind in enumerate(_TRAINING_FIRST)}
        return sorted(found, key=lambda cause: (cause.severity != "training", order.get(cause.kind, len(order))))

    def _without(self, members: list[Member]) -> Resume:
        """The resume in which all but these are put back."""
        others = [member for member in self.proof.members if member not in members]
        return self.lab.transplant(self.proof.seam, others, self.proof.until)

    def _kind(self, member: Member) -> Kind:
        if not isinstance(member, Slot):
            return "data"
        difference = self.differences[member].difference
        if difference.found.role == "weights" and member.part == "parameters":
            return "state"  # A copy that is not itself trained: an average, a teacher, a target.
        if member.part != "value":
            return _KIND_OF_PART[member.part]
        effect = self._without([member]).failure
        check = effect.check if effect else None
        if difference.owner in ("scheduler", "scaler", "parameters", "optimizer"):
            return difference.owner  # type: ignore[return-value]
        if difference.owner != "data" and self._is_counter(difference, check):
            return "counter"
        if check == "batches" and self._selects_samples(difference):
            return "data"
        return "scheduler" if check == "learning-rates" else "state"

    def _selects_samples(self, difference: Difference) -> bool:
        """A cursor decides which samples come. A statistic or a hidden state only changes the model's inputs."""
        if difference.owner == "model" and difference.found.role != "library":
            return False
        if difference.owner == "data" or not difference.has_fractions:
            return True
        resume = self._without([difference.found.slot])
        samples = account(self.lab.donor.trace, resume.run.trace, resume.alignment)
        return samples is not None and samples.repeated + samples.skipped > samples.altered

    def _is_counter(self, difference: Difference, check: str | None) -> bool:
        if difference.numbers is None or difference.numbers[0] % 1:
            return False
        name = sources.last_word(difference.found.slot.name)
        follows_steps = abs(difference.numbers[0] - self.lab.point.step) <= 1 and len(name) <= 2
        return bool(_COUNTER.search(name)) or (follows_steps and check != "batches")

    def _cause(self, kind: Kind, members: list[Member]) -> Cause:
        effect = self._without(members).failure
        cause = Cause(kind=kind, confirmed=True, summary="")
        if effect:
            cause.effect = f"changes {effect} at step {effect.step}"
        changes_data = effect is not None and effect.check == "batches"
        if changes_data and self.samples and not self.has_same_samples:
            cause.effect = describe(self.samples)
        is_mild = not (self.samples and (self.samples.repeated or self.samples.skipped))
        is_order = kind == "data" and not self.has_same_samples
        if (kind.startswith("rng") and not changes_data) or ((kind.startswith("rng") or is_order) and is_mild):
            cause.severity = "reproducibility" if self.samples or not changes_data else "training"
        slots = [member for member in members if isinstance(member, Slot)]
        if slots:
            self._locate(cause, slots)
        else:
            cause.summary = "the position in the data, or the state that draws it, is lost"
            cause.where = cause.first_used_at = next((c.where for c in self.lab.compared if c.seam == "forward"), None)
            cause.fix = fixes.fix(cause, "", "batches", self.lab.donor.trace.framework, self.saved_at, self.loaded_at)
        return cause

    def _locate(self, cause: Cause, slots: list[Slot]) -> None:
        slot = slots[0]
        difference, watched = self.differences[slot].difference, self.watched.get(slot)
        names = [_variable(self.differences[one].difference) for one in slots if one.part == slot.part]
        cause.variable = ", ".join(dict.fromkeys(names))
        if self.lab.donor.trace.world_size > 1:
            cause.ranks = sorted({rank for one in slots for rank in self.differences[one].ranks})
        if watched:
            cause.spoiled_at, cause.first_used_at, cause.first_used_by = (
                watched.spoiled_at,
                watched.used_at,
                watched.used_by,
            )
        if difference.source and (
            line := sources.creating_line(self.lab.bench.workspace.folder / difference.source, difference.found)
        ):
            cause.created_at = f"{self._shown(difference.source)}:{line}"
        cause.where = cause.spoiled_at or cause.first_used_at or cause.created_at
        cause.manner = self._manner(difference, cause)
        cause.summary = fixes.summary(
            _SUBJECT_OF_PART.get(slot.part, "the {name} state").format(name=cause.variable), cause, len(set(names))
        )
        if difference.numbers and len(names) == 1 and slot.part in ("value", "optimizer-settings"):
            cause.summary += f": it is {difference.numbers[1]:.6g}, and should be {difference.numbers[0]:.6g}"
        access = difference.detail if slot.part == "rng.generator" else slot.part
        framework = self.lab.donor.trace.framework
        cause.fix = fixes.fix(
            cause,
            cause.variable if slot.part == "value" else slot.name,
            access or "value",
            framework,
            self.saved_at,
            self.loaded_at,
        )
        if cause.spoiled_at and not (self.lab.bench.workspace.folder / cause.spoiled_at.rpartition(":")[0]).exists():
            cause.fix = fixes.IN_A_LIBRARY.format(spoiled_at=cause.spoiled_at)

    def _shown(self, filename: str) -> str:
        folder = self.lab.bench.workspace.folder
        path = Path(filename.rpartition("-packages/")[2])
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _manner(self, difference: Difference, cause: Cause) -> Manner | None:
        if cause.spoiled_at:
            return "overwritten"
        if difference.relation == "rounded":
            return "lost-precision"
        if difference.relation == "permuted" and cause.kind == "optimizer":
            return "wrong-parameter"
        if difference.relation == "as-saved":
            return "saved-early"
        is_saved = self._is_saved(difference)
        return None if is_saved is None else "not-restored" if is_saved else "never-saved"

    def _is_saved(self, difference: Difference) -> bool | None:
        """None where the checkpoint does not show it either way."""
        slot = difference.found.slot
        if not self.saved or slot.part in ("modes", "ties", "optimizer-parameters"):
            return None
        marks = {tensor.digest for held in self.saved for tensor in held.tensors.values()}
        marks |= {xxh3(repr(value).encode()) for held in self.saved for value in held.scalars.values()}
        if difference.marks and 2 * sum(mark in marks for mark in difference.marks) >= len(difference.marks):
            return True
        is_sharded = self.lab.donor.trace.world_size > 1 and slot.part in ("parameters", "optimizer-state")
        if difference.marks and not is_sharded:
            has_settings = slot.part == "optimizer-settings" and any(held.has_optimizer_state for held in self.saved)
            return None if has_settings else False
        # Small numbers turn up anywhere, and shards are joined as they are saved, so go by name.
        word = sources.last_word(f"{slot.name} {difference.detail or ''}")
        named = [key for held in self.saved for key in (*held.tensors, *held.scalars) if word in key]
        equal = (held.scalars.get(key) for held in self.saved for key in named)
        if is_sharded or not named:
            return bool(named)
        return (difference.numbers is not None and difference.numbers[0] in equal) or None


def _holder(member: Member, kind: Kind) -> object:
    """What the members of one cause have in common: the object that they are parts or attributes of."""
    if not isinstance(member, Slot) or kind in ("scheduler", "data"):
        return None
    return member.path[:-1] if member.part == "value" and len(member.path) > 2 else member.name


def _variable(difference: Difference) -> str:
    slot, detail = difference.found.slot, difference.detail
    if detail and slot.part == "optimizer-settings":
        return f"{slot.name}.param_groups{detail}"
    if detail and slot.part in ("parameters", "buffers", "gradients", "modes"):
        return f"{slot.name}{'' if detail.startswith('[') else '.'}{detail}"
    return slot.name


def describe(samples: Samples) -> str:
    if samples.altered and not (samples.repeated or samples.skipped):
        return f"draws or augments {counted(samples.altered, 'sample')} differently by step {samples.last_step}"
    if not (samples.repeated or samples.skipped):
        return f"takes the same samples in another order, up to step {samples.last_step}"
    return f"repeats {counted(samples.repeated, 'sample')} and skips {samples.skipped:,} by step {samples.last_step}"
