"""Tied weights, which one format keeps as aliases, another as copies and a third only once."""

import re
from collections.abc import Hashable, Iterator

from samerun.formats.comparison.differences import Difference, Kind
from samerun.formats.comparison.equality import equal
from samerun.formats.files.rebuild import TorchView
from samerun.formats.logical import State, tensors_of
from samerun.formats.parts import Part
from samerun.formats.tensors import Tensor

# Embeddings and heads, but nothing in a numbered layer: layers may start as copies of each other.
COMMONLY_TIED = re.compile(r"(?!.*\.\d+\.).*(emb\w*|wte|shared|head|output|decoder)\.weight$")


def tie_groups(state: State) -> list[list[str]]:
    firsts, groups = dict[Hashable, str](), dict[str, list[str]]()
    for key, tensor in tensors_of(state, Part.MODEL).items():
        if tensor.count and (first := firsts.setdefault(tensor.identity, key)) is not key:
            groups.setdefault(first, [first]).append(key)
    return list(groups.values())


def restore_dropped(own: State, other: State, side: str, notes: list[str]) -> None:
    """Where `own` keeps once a weight that is tied in `other`, give it the other names too."""
    if other.keys() <= own.keys():
        return
    # A format of copies does not say what was tied. Equal embeddings and heads are taken to have been.
    weights = tensors_of(other, Part.MODEL)
    copies = [k for k, t in weights.items() if not isinstance(t, TorchView) and COMMONLY_TIED.match(k)]
    guessed = [
        [key, *(twin for twin in copies if twin in own and equal(weights[key], weights[twin]))]
        for key in copies
        if key not in own and len(weights[key].shape) == 2
    ]
    for group in tie_groups(other) + guessed:
        kept = next((key for key in group if key in own), None)
        for key in group:
            if kept and key not in own:
                own[key] = own[kept]
                notes.append(f"{key} is tied to {kept}, and {side} stores them once.")


def broken_ties(own: State, other: State, side: str, unequal: set[str]) -> Iterator[Difference]:
    """Weights that are tied in `own`, and in `other` hold different values or are needlessly apart."""
    groups = tie_groups(own)
    theirs = tensors_of(other, Part.MODEL) if groups else {}
    for group in groups:
        held = sorted((key for key in group if key in theirs), key=lambda key: key in unequal)
        for key in held[1:]:
            first, second = theirs[held[0]], theirs[key]
            if first.identity == second.identity:
                continue
            if key in unequal and not equal(first, second):
                how = "holds other values"
            elif _could_be_tied(first, second):
                how = "is a separate copy"
            else:
                continue
            yield Difference(Kind.ALIASES_BROKEN, key, f"tied to {held[0]}, but in {side} it {how}", held[0])


def _could_be_tied(a: Tensor, b: Tensor) -> bool:
    return isinstance(a, TorchView) and isinstance(b, TorchView) and a.span.source is b.span.source
