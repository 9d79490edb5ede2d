"""Rollouts as bytes, gathered into segments that never change, so that a store writes each only once."""

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from samerun.errors import SamerunError

Segment = NDArray[np.uint8]

_ARRAY, _TENSOR = 1, 2


@dataclass(eq=False)
class Packed:
    """Where a rollout's bytes are: alone until its first save, and then in a segment."""

    place: tuple[Segment, int]
    length: int
    is_alone: bool = True

    @classmethod
    def of(cls, rollout: object) -> "Packed":
        try:
            data = msgspec.msgpack.encode(rollout, enc_hook=_encode)
        except (TypeError, OverflowError) as error:
            advice = "A rollout is made of tensors, arrays, numbers, strings, bytes, lists and dicts."
            raise SamerunError("unsupported-value", f"A rollout cannot be saved: {error}.", advice) from error
        return cls((np.frombuffer(data, np.uint8), 0), len(data))

    @property
    def data(self) -> Segment:
        segment, start = self.place
        return segment[start : start + self.length]

    def unpack(self) -> Any:
        return msgspec.msgpack.decode(self.data.data, ext_hook=_decode)


def gather(rollouts: list[Packed]) -> None:
    """Put what is new in one new segment, with what is left of any segment that is mostly gone."""
    used: Counter[int] = Counter()
    for rollout in rollouts:
        used[id(rollout.place[0])] += rollout.length
    moving = [one for one in rollouts if one.is_alone or 2 * used[id(one.place[0])] < len(one.place[0])]
    if moving:
        segment, start = np.concatenate([one.data for one in moving]), 0
        for one in moving:
            one.place, one.is_alone, start = (segment, start), False, start + one.length


def _encode(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        code, dtype = _TENSOR, str(value.dtype).removeprefix("torch.")
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        code, dtype, data = _ARRAY, value.dtype.str, np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    else:
        raise TypeError(f"it holds a {type(value).__name__}")
    return msgspec.msgpack.Ext(code, msgspec.msgpack.encode((dtype, tuple(value.shape), data.data)))


def _decode(code: int, packed: memoryview) -> Any:
    dtype, shape, data = msgspec.msgpack.decode(packed, type=tuple[str, tuple[int, ...], bytearray])
    if code == _ARRAY:
        return np.frombuffer(data, dtype).reshape(shape)
    import torch

    kind = getattr(torch, dtype)
    return torch.frombuffer(data, dtype=kind).reshape(shape) if data else torch.empty(shape, dtype=kind)
