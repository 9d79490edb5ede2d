"""Compare what two files hold, and what two processes hold when they are cut short."""

import re

from samerun.formats.contents import Contents, TensorPrint
from samerun.probe.events import Census, Counted, Survey, Surveyed

UNNAMED_COPY = "a copy of the weights that samerun found no variable for"

# The states of torch's CPU and CUDA generators, and of a Mersenne Twister.
_RNG_STATES = {("uint8", (5056,)), ("uint8", (16,)), ("uint8", (816,)), ("uint32", (624,))}
_RNG_KEY = re.compile(r"(^|[._/$])(rng|random)(_?states?)?([._/\[]|$)")
_CLOCK = re.compile(r"time|elapsed|seconds|duration|start|\bt\d?$|\bdt$|tic$|toc$", re.IGNORECASE)


def _is_rng_state(key: str, tensor: TensorPrint) -> bool:
    return (tensor.dtype, tensor.shape) in _RNG_STATES or ("int" in tensor.dtype and bool(_RNG_KEY.search(key)))


def differing_tensors(a: Contents, b: Contents) -> list[str]:
    theirs, ours = (
        {key: tensor for key, tensor in contents.tensors.items() if not _is_rng_state(key, tensor)}
        for contents in (a, b)
    )
    return [key for key in theirs | ours if theirs.get(key) != ours.get(key)]


def differing_state(control: Survey, resume: Survey) -> list[Surveyed]:
    """What training changes in the control, and has another value in the resume. Clocks are left out."""
    ours = {item.slot: item for item in resume.found}
    # An optimizer's state is filed under its model's variable, which the resume may have bound to another.
    lists = (item for item in control.found if item.slot.part == "optimizer-parameters")
    renamed = {item.slot.path for item in lists if ours.get(item.slot, item).digest != item.digest}

    def differs(item: Surveyed, own: Surveyed) -> bool:
        is_filed_otherwise = item.slot.part == "optimizer-state" and item.slot.path in renamed
        if item.role == "weights" or is_filed_otherwise:  # Weights may be filed under addresses.
            return item.of_tensors != own.of_tensors
        return item.digest != own.digest

    return [
        item
        for item in control.found
        if item.evolves
        and differs(item, ours.get(item.slot, item))
        and (item.role == "weights" or not _CLOCK.search(item.slot.name.rpartition(".")[2]))
    ]


def differing_copies(control: Census, resume: Census, passed_mark: bool) -> list[Counted]:
    """What the resume lacks, and either has others of that shape for, or should have made since the mark.

    Anything else that it lacks may be left over. A batch can have one matrix's shape by chance, so there must be two
    where the model has them.
    """

    def lacking(own: Census, other: Census) -> list[Counted]:
        held = {counted.digest for counted in other.found}
        return [counted for counted in own.found if counted.evolves and counted.digest not in held]

    instead = {counted.shape for counted in lacking(resume, control)}
    lost = [one for one in lacking(control, resume) if one.shape in instead or (one.is_moving and passed_mark)]
    return lost if len({counted.shape for counted in lost}) >= min(2, control.shapes) else []
