"""Compare what a control and a resume hold when they are cut short."""

import re
from dataclasses import dataclass

from samerun.jobs.trace import Process
from samerun.probe.events import Census, Counted, Survey, Surveyed

UNNAMED_COPY = "a copy of the weights that samerun found no variable for"
_CLOCK = re.compile(r"time|elapsed|seconds|duration|start|\bt\d?$|\bdt$|tic$|toc$", re.IGNORECASE)


@dataclass
class Held:
    survey: Survey
    staged: set[int]
    """The digests of what its last save may have left a copy of. Empty if both runs last saved at one step."""


@dataclass
class Losses:
    lost: list[str]
    doubtful: list[str]
    without_effect: list[str]


def trained_at(process: Process, index: int) -> set[int]:
    """The digests that the last update before a pass gave to the parameters and the optimizer's state."""

    def state(at: int) -> set[int]:
        # An update records the state that it began with.
        updates = process.updates.get(min((later for later in process.updates if later >= at), default=-1), ())
        found = [process.passes[at].prints.get("parameters"), *(update.prints.get("optimizer") for update in updates)]
        return {digest for prints in found if prints for digest in prints.values()}

    *earlier, last = [0, *sorted(at + 1 for at in process.updates if at < index)]
    return state(last) - state(max(earlier, default=0))


def compare(control: Held, resume: Held, passed_mark: bool) -> Losses:
    """`passed_mark` says whether the resume took the steps since the control's mark."""
    differing, copies = _differing_state(control, resume), _differing_copies(control, resume, passed_mark)
    optimizers = [item.slot.name for item in differing if item.slot.part == "optimizer-state"]
    weights = [item.slot.name for item in differing if item.role == "weights"]
    weights = list(dict.fromkeys(weights + [copy.name for copy in copies if copy.name]))
    staged = [name for name in weights if _may_be_staged(control, name)]
    schedules = [item.slot.name for item in differing if item.role == "schedule" and item.slot.part == "value"]
    listed = (item for item in differing if item.slot.part != "gradients" and item.role in ("user", "core"))
    return Losses(
        lost=[name for name in weights if name not in staged] + optimizers,
        doubtful=schedules + staged + [UNNAMED_COPY] * bool(copies),
        without_effect=[str(item.slot) for item in listed],
    )


def _may_be_staged(control: Held, name: str) -> bool:
    """A copy that training leaves alone may be what a save made of the weights, as in another dtype."""
    held = [counted for counted in control.survey.census.found if counted.name == name]
    return bool(control.staged and held) and not any(counted.is_moving for counted in held)


def _differing_state(control: Held, resume: Held) -> list[Surveyed]:
    """What training changes in the control, and has another value in the resume. Clocks are left out."""
    ours = {item.slot: item for item in resume.survey.found}
    # An optimizer's state is filed under its model's variable, which the resume may have bound to another.
    lists = (item for item in control.survey.found if item.slot.part == "optimizer-parameters")
    renamed = {item.slot.path for item in lists if ours.get(item.slot, item).digest != item.digest}

    def differs(item: Surveyed, own: Surveyed) -> bool:
        if item.role == "weights":  # They may be filed under addresses.
            is_staged = not control.staged.isdisjoint(item.tensors) and not resume.staged.isdisjoint(own.tensors)
            return item.digest != own.digest and item.tensors != own.tensors and not is_staged
        if item.slot.part == "optimizer-state" and item.slot.path in renamed and item.tensors:
            return sorted(item.tensors) != sorted(own.tensors)
        return item.digest != own.digest and not _CLOCK.search(item.slot.name.rpartition(".")[2])

    return [item for item in control.survey.found if item.evolves and differs(item, ours.get(item.slot, item))]


def _differing_copies(control: Held, resume: Held, passed_mark: bool) -> list[Counted]:
    """What the resume lacks, and either has others of that shape for, or should have made since the mark.

    Anything else that it lacks may be left over. A batch can have one matrix's shape by chance, so there must be two
    where the model has them. Only shapes that both runs looked for count.
    """
    shapes = control.survey.census.shapes & resume.survey.census.shapes

    def lacking(own: Held, other: Census) -> list[Counted]:
        known = own.staged | {counted.digest for counted in other.found}
        changed = (counted for counted in own.survey.census.found if counted.evolves and counted.shape in shapes)
        return [counted for counted in changed if counted.digest not in known]

    instead = {counted.shape for counted in lacking(resume, control.survey.census)}
    wanted = lacking(control, resume.survey.census)
    lost = [counted for counted in wanted if counted.shape in instead or (counted.is_moving and passed_mark)]
    return lost if len({counted.shape for counted in lost}) >= min(2, len(shapes)) else []
