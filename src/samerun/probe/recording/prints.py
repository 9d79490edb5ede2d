"""Fingerprints of named things, in the form that a trace holds them."""

from collections.abc import Mapping, Sequence
from typing import Any

from samerun.probe import fingerprint
from samerun.probe.events import Prints
from samerun.probe.link import link

WEIGHT_SAMPLE = 512
NUMBER = int | float

Tensors = Mapping[str, fingerprint.Array]
Digests = dict[str, fingerprint.Digest]


def of_tensors(tensors: Tensors) -> Digests:
    unique = dict(zip(ids := list(map(id, tensors.values())), tensors.values(), strict=True))
    digests = dict(zip(unique, fingerprint.begin(unique.values()), strict=True))
    return dict(zip(tensors, map(digests.__getitem__, ids), strict=True))


def of_numbers(values: Mapping[str, Any]) -> Digests:
    return {key: fingerprint.of_number(value) for key, value in values.items() if isinstance(value, NUMBER)}


def gradients(parameters: Tensors) -> Tensors:
    found = ((name, p.grad) for name, p in parameters.items() if p.is_leaf)
    return {name: fingerprint.local(gradient) for name, gradient in found if gradient is not None}


def nonzero(tensors: Tensors) -> Tensors:
    flags = fingerprint.numbers([tensor.any() for tensor in tensors.values()])
    return {name: tensor for (name, tensor), flag in zip(tensors.items(), flags, strict=True) if float(flag)}


def sample(parameters: Sequence[fingerprint.Array]) -> list[float]:
    """Some of their values, if the plan asks."""
    if not link.plan.sample_weights:
        return []
    each = max(1, WEIGHT_SAMPLE // max(1, len(parameters)))
    flat = [fingerprint.flat(parameter) for parameter in parameters]
    some = [values[:: max(1, len(values) // each)][:each] for values in flat]
    return [float(number) for number in fingerprint.numbers([x for values in some for x in values.real])]


def pack(groups: Mapping[str, Mapping[str, fingerprint.Digest]], keep_empty: bool = False) -> dict[str, Prints]:
    """Waits for any that a GPU is still working out."""
    prints = {}
    for group, digests in groups.items():
        if digests or keep_empty:
            names = sorted(digests)
            key = fingerprint.of_text("\0".join(names))
            link.declare(key, names)
            prints[group] = Prints(key, fingerprint.packed(list(map(digests.__getitem__, names))))
    return prints
