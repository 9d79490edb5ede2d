"""Which of a control's slots differ in this resume, and in what way."""

import itertools
import math
from typing import Any, Literal

from xxhash import xxh3_64_intdigest as xxh3

from samerun.probe import fingerprint
from samerun.probe.events import Difference
from samerun.probe.experiments.donation import Donated, Donation
from samerun.probe.fingerprint import is_numpy, is_tensor
from samerun.probe.live import paths, values
from samerun.probe.live.parts import State
from samerun.probe.plan import Slot

MAX_LEAVES = 2000
MAX_MARKS = 16


def between(donated: list[Donated], donation: Donation) -> list[Difference]:
    state = State(item.found.slot for item in donated)
    found = []
    for item in donated:
        slot = item.found.slot
        if not donation.has_value(item.found.digest):
            continue
        try:
            own = state.read(slot)
            digest = values.Encoded(own, records=True).digest()
        except values.NotPlain:
            continue
        except paths.Missing:
            if not _can_be_added(item):
                continue
            own, digest = None, 0
        if digest != item.found.digest:
            found.append(_describe(item, donation.value(item.found.digest), own, digest))
    return found


def _can_be_added(item: Donated) -> bool:
    """An attribute or entry that the resume has not made yet. An unbound variable is never read."""
    path = item.found.slot.path
    if item.found.slot.part != "value" or not path or path[-1][0] not in ("attribute", "item"):
        return False
    try:
        holder = paths.follow(path[:-1])
    except paths.Missing:
        return False
    return isinstance(holder, dict) if path[-1][0] == "item" else hasattr(holder, "__dict__")


def _describe(item: Donated, theirs: Any, own: Any, digest: int) -> Difference:
    at_save = item.at_save[0] if item.at_save else None
    wanted, held = (dict(itertools.islice(values.leaves(value, encoded=True), MAX_LEAVES)) for value in (theirs, own))
    differing = [key for key, leaf in wanted.items() if key not in held or _marks(leaf) != _marks(held[key])]
    first = differing[0] if differing else ""
    numbers = _number(wanted.get(first)), _number(held.get(first))
    if item.found.slot.part == "value" and len(wanted) > 1 and isinstance(theirs, list | tuple | set):
        numbers = None, None  # One item does not speak for a sequence.
    telling = [wanted[key] for key in differing if _is_telling(wanted[key])]
    return Difference(
        found=item.found,
        detail=_detail(item.found.slot, first),
        steady=at_save == item.found.digest,
        relation="as-saved" if at_save == digest else _relation([(wanted[k], held.get(k)) for k in differing]),
        numbers=(numbers[0], numbers[1]) if numbers[0] is not None and numbers[1] is not None else None,
        has_fractions=any(_is_real(wanted[key]) for key in differing),
        owner=item.owner,
        marks=[mark for leaf in telling[:MAX_MARKS] for mark in _marks(leaf)],
        source=item.source,
    )


def _detail(slot: Slot, key: str) -> str | None:
    if slot.part == "rng.generator" and slot.path:
        kind = type(paths.follow(slot.path))
        return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    # The keys of a plain value may be the user's data, as a vocabulary's are.
    return key if key and slot.part != "value" and not slot.part.startswith("rng") else None


def _scalar(leaf: Any) -> Any:
    """As Python's own number, if it is one."""
    if is_numpy(leaf, "generic") or (values.is_array(leaf) and math.prod(fingerprint.local(leaf).shape) == 1):
        return fingerprint.local(leaf).item()
    return leaf


def _number(leaf: Any) -> float | None:
    number = _scalar(leaf)
    return float(number) if isinstance(number, int | float) and (is_tensor(leaf) or -1e9 < number < 1e9) else None


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, float) or "float" in str(getattr(leaf, "dtype", ""))


def _is_telling(leaf: Any) -> bool:
    """Whether finding this value in a checkpoint would be more than chance."""
    if (number := _number(leaf)) is not None:
        return abs(number) > 1000 or number * 4 % 1 != 0
    return values.is_array(leaf) or isinstance(leaf, int | float)


def _marks(leaf: Any) -> list[int]:
    """The fingerprints under which the checkpoint reader would list this value: XXH3's, wherever it lies."""
    scalar = _scalar(leaf)
    if not values.is_array(leaf):
        return [fingerprint.of_text(repr(scalar))]
    dense = fingerprint.dense(leaf)
    return [xxh3(fingerprint.memory(dense)), *([] if scalar is leaf else [fingerprint.of_text(repr(scalar))])]


def _relation(pairs: list[tuple[Any, Any]]) -> Literal["rounded", "permuted"] | None:
    if not pairs or not all(is_tensor(leaf) for pair in pairs for leaf in pair):
        return None
    if sorted(_marks(theirs) for theirs, _ in pairs) == sorted(_marks(own) for _, own in pairs):
        return "permuted"
    import torch

    for narrow in (torch.float16, torch.bfloat16, torch.float32):
        local = ((theirs, fingerprint.local(own).detach()) for theirs, own in pairs)
        if all(a.is_floating_point() and torch.equal(a.to(narrow).to(b), b) for a, b in local):
            return "rounded"
    return None
