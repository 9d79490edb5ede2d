"""A fingerprint of everything in one checkpoint file, cheap enough to take at every save."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from samerun.collector import collector_paused

if TYPE_CHECKING:
    from samerun.formats.tensors import Tensor

Scalar = bool | int | float | str | None
LONGEST_LIST = 10_000
OPTIMIZER_KEY = re.compile(r"(^|[./])(param_groups|exp_avg|exp_avg_sq|momentum_buffer|square_avg)([./]|$)")


class TensorPrint(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    digest: int


class Contents(msgspec.Struct):
    tensors: dict[str, TensorPrint]
    scalars: dict[str, Scalar]
    has_optimizer_state: bool


@collector_paused()
def read_contents(path: Path, digest: "Callable[[Tensor], int]" = lambda tensor: tensor.digest()) -> Contents:
    """Read one file or one DCP folder. Keys are dotted paths into what was saved."""
    # Only here, so that a check starts its job before it imports the readers.
    from samerun.formats.checkpoint import Checkpoint
    from samerun.formats.damage import Damaged
    from samerun.formats.flatten import flatten
    from samerun.formats.folders import dcp
    from samerun.formats.tensors import Tensor

    checkpoint = dcp.read(path) if dcp.matches(path) else Checkpoint.of_file(path)
    for fault in checkpoint.faults:
        raise Damaged(fault.slug, fault.message)
    leaves = flatten(checkpoint.state, path.name, LONGEST_LIST)
    contents = Contents({}, {}, any(map(OPTIMIZER_KEY.search, leaves)))
    for key, leaf in leaves.items():
        if isinstance(leaf, Tensor):
            contents.tensors[key] = TensorPrint(leaf.dtype, leaf.shape, digest(leaf))
        else:
            contents.scalars[key] = leaf
    return contents
