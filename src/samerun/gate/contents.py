"""Compare what two files hold, and what two processes hold when they are cut short."""

import re

from samerun.formats.contents import Contents, TensorPrint
from samerun.probe.events import Survey, Surveyed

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
    ours = {item.slot: item.digest for item in resume.found}
    return [
        item
        for item in control.found
        if item.evolves
        and ours.get(item.slot, item.digest) != item.digest
        and (item.role == "weights" or not _CLOCK.search(item.slot.name.rpartition(".")[2]))
    ]
