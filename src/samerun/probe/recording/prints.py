"""Fingerprints of named things, in the form that a trace holds them."""

from collections.abc import Mapping
from typing import Any

import torch

from samerun.probe import fingerprint
from samerun.probe.events import Prints
from samerun.probe.link import link

Tensors = Mapping[str, torch.Tensor]
Digests = dict[str, fingerprint.Digest]


def of_tensors(tensors: Tensors) -> Digests:
    unique = {id(tensor): tensor for tensor in tensors.values()}
    digests = dict(zip(unique, fingerprint.begin(unique.values()), strict=True))
    return {name: digests[id(tensor)] for name, tensor in tensors.items()}


def of_numbers(values: Mapping[str, Any]) -> Digests:
    return {key: fingerprint.of_number(value) for key, value in values.items() if isinstance(value, int | float)}


def gradients(parameters: Tensors) -> dict[str, torch.Tensor]:
    return {name: fingerprint.local(p.grad) for name, p in parameters.items() if p.is_leaf and p.grad is not None}


def nonzero(tensors: Tensors) -> dict[str, torch.Tensor]:
    flags = fingerprint.numbers([tensor.any() for tensor in tensors.values()])
    return {name: tensor for (name, tensor), flag in zip(tensors.items(), flags, strict=True) if float(flag)}


def pack(groups: Mapping[str, Mapping[str, fingerprint.Digest]], keep_empty: bool = False) -> dict[str, Prints]:
    """Waits for any that a GPU is still working out."""
    prints = {}
    for group, digests in groups.items():
        if digests or keep_empty:
            names = sorted(digests)
            key = fingerprint.of_text("\0".join(names))
            link.declare(key, names)
            prints[group] = Prints(key, fingerprint.packed([digests[name] for name in names]))
    return prints
