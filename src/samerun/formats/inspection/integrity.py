"""Checks of what a checkpoint holds: its bytes, its numbers, its optimizer state and its secrets."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from samerun.credentials import credential_in
from samerun.formats.checkpoint import Finding
from samerun.formats.dtypes import is_floating
from samerun.formats.files.reading import Checksum
from samerun.formats.flatten import Leaf
from samerun.formats.logical import MEMBER_KEY, PARAMETER_SHAPED, STATE_KEY, State, tensors_of
from samerun.formats.parts import Part
from samerun.formats.tensors import Shape, Tensor
from samerun.formats.workers import load, spread
from samerun.text import counted

LONGEST_SEARCHED = 1 << 20


def failed_checksums(checksums: list[Checksum]) -> Iterator[Finding]:
    def holds(checksum: Checksum) -> bool:
        crc = 0
        for block in checksum.span.blocks():
            crc = zlib.crc32(block, crc)
        return crc == checksum.crc

    for checksum, is_sound in zip(checksums, spread(holds, checksums, lambda c: c.span.size), strict=True):
        if not is_sound:
            message = f"{checksum.member} in {checksum.span.name} fails its CRC, which torch.load does not check."
            yield Finding("bad-crc", message)


def nonfinite_values(state: State) -> Iterator[tuple[Finding, bool]]:
    """Each finding, and whether it is a fault. Masks hold infinities, and metrics NaNs, on purpose."""
    from samerun.formats.numbers import count_nonfinite

    floats = {t.identity: (key, t) for key, t in reversed(tensors_of(state).items()) if is_floating(t.dtype)}
    found = list(reversed(floats.values()))
    counts = spread(lambda pair: count_nonfinite(pair[1]), found, lambda pair: load(pair[1]))
    for (key, tensor), (nans, infinities) in zip(found, counts, strict=True):
        part = state[key].part
        if nans:
            message = f"{key} has {counted(nans, 'NaN')} among {counted(tensor.count, 'element')}."
            yield Finding("nan", message), part in (Part.MODEL, Part.OPTIMIZER)
        if infinities and part in (Part.MODEL, Part.OPTIMIZER):
            is_trained = part is Part.OPTIMIZER or key.endswith(".weight")
            yield Finding("infinity", f"{key} has {counted(infinities, 'infinite element')}."), is_trained


def unfit_optimizer_state(state: State) -> Iterator[Finding]:
    weights = tensors_of(state, Part.MODEL, Part.OTHER)
    by_name = {key.partition(".")[2]: weight for key, weight in reversed(weights.items())}
    members, by_index = defaultdict(set), defaultdict[tuple[str, str], dict[str, Shape]](dict)
    for key, entry in state.items():
        # An optimizer that was pickled whole lists the tensors themselves.
        if entry.part is Part.OPTIMIZER and isinstance(entry.leaf, str) and (member := MEMBER_KEY.fullmatch(key)):
            members[member["optimizer"]].add(entry.leaf)
    has_model = any(state[key].part is Part.MODEL for key in weights)
    for key, tensor in tensors_of(state, Part.OPTIMIZER).items():
        if not (found := STATE_KEY.fullmatch(key)) or found["slot"] not in PARAMETER_SHAPED:
            continue
        optimizer, parameter, slot = found.groups()
        if members[optimizer] and parameter not in members[optimizer] and parameter.isdigit():
            yield _unfit(key, "belongs to no parameter group")
        elif parameter in by_name and not parameter.isdigit():
            if tensor.shape != by_name[parameter].shape:
                yield _unfit(key, f"is {list(tensor.shape)}, but its parameter is {list(by_name[parameter].shape)}")
        elif has_model and not parameter.isdigit() and by_name.keys() & members[optimizer]:
            yield _unfit(key, "names no parameter of the model")
        elif has_model:
            by_index[optimizer, slot][key] = tensor.shape
    for shapes in by_index.values():
        yield from _unfit_shapes(shapes, Counter(weight.shape for weight in weights.values()))


def _unfit_shapes(shapes: dict[str, Shape], free: Counter[Shape]) -> Iterator[Finding]:
    """State that is kept by index can be held only to this: each needs a parameter of its own shape."""
    unfit = {}
    for key, shape in shapes.items():
        if free[shape]:
            free[shape] -= 1
        else:
            unfit[key] = shape
    # Some models are trained as fused or flat parameters, and saved as the separate ones.
    is_fused = len(unfit) < free.total() and _elements(unfit.values()) == _elements(free.elements())
    if not is_fused:
        yield from (_unfit(key, f"is {list(shape)}, which fits no parameter") for key, shape in unfit.items())


def _elements(shapes: Iterable[Shape]) -> int:
    return sum(map(math.prod, shapes))


def _unfit(key: str, how: str) -> Finding:
    return Finding("unfit-optimizer-state", f"{key} {how}.")


def credentials(leaves: Iterable[tuple[str, Leaf]]) -> Iterator[Finding]:
    for key, leaf in leaves:
        is_bytes = isinstance(leaf, Tensor) and leaf.dtype == "uint8" and leaf.shape[:1] == (leaf.count,)
        if isinstance(leaf, Tensor) and is_bytes and leaf.count <= LONGEST_SEARCHED:
            kind = credential_in("", leaf.read(0, leaf.count).decode("latin1"))
        else:
            kind = credential_in(key, leaf)
        if kind:
            yield Finding("credential", f"{key} holds a credential ({kind}). Revoke it if the file was shared.")
