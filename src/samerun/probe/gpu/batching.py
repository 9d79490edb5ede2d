"""Groups a GPU's tensors, so that any number of them costs one launch and one wait."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from samerun.probe.gpu import kernel

MOST_COPIED_BYTES = 64 << 20

Result = Callable[[], list[Any]]
"""Waits for the GPU, the first time that it is called."""


def checksums(tensors: dict[int, torch.Tensor]) -> Iterator[tuple[list[int], Result]]:
    """The keys of each group, with their checksums. A tensor that is not contiguous is copied on its device."""
    for device, keys in _by(tensors, torch.Tensor.get_device).items():
        group: dict[int, torch.Tensor] = {}
        copied = 0
        for key in keys:
            tensor = tensors[key]
            if not tensor.is_contiguous():
                tensor, copied = tensor.detach().contiguous(), copied + tensor.nbytes
            group[key] = tensor
            if copied > MOST_COPIED_BYTES or key == keys[-1]:
                spans = [t.data_ptr() for t in group.values()], [t.nbytes for t in group.values()]
                yield list(group), kernel.checksums(device, *spans)
                group, copied = {}, 0


def numbers(scalars: dict[int, torch.Tensor]) -> Iterator[tuple[list[int], Result]]:
    for keys in _by(scalars, lambda scalar: (scalar.get_device(), scalar.dtype)).values():
        with torch.no_grad():
            together = torch.stack([scalars[key] for key in keys])
        yield keys, kernel.fetch(together)


def _by(tensors: dict[int, torch.Tensor], likeness: Callable[[torch.Tensor], Any]) -> dict[Any, list[int]]:
    groups: dict[Any, list[int]] = {}
    for key, tensor in tensors.items():
        groups.setdefault(likeness(tensor), []).append(key)
    return groups
