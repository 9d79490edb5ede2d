"""Replay a control's batches in a resume, for data whose position no variable holds.

A batch is what is passed to the model, and the tensors that are new on the stack since the pass before,
since labels may never pass through the model. A reported batch is that, and the variables that hold its parts.
"""

import contextlib
from typing import Any

import msgspec

from samerun.probe import fingerprint, observing, stack
from samerun.probe.experiments.donation import Donation
from samerun.probe.live import paths, values
from samerun.probe.live.parts import State
from samerun.probe.plan import Slot


class _Piece(msgspec.Struct):
    place: Slot | int | str
    """A variable, or an argument's position or keyword."""
    digest: int


def _data(value: Any) -> values.Encoded | None:
    tensors = [tensor for _, tensor in fingerprint.tensors_in(value)]
    if (tensors or (observing.reported and value is not None)) and not any(tensor.requires_grad for tensor in tensors):
        with contextlib.suppress(values.NotPlain):
            return values.Encoded(value, records=True)
    return None


class Keeper:
    def __init__(self) -> None:
        self.offset: int | None = None
        self.older: dict[int, object] = {}
        self.newer: dict[int, object] = {}

    def keep(self, donation: Donation, offset: int, ordinal: int, args: list[Any], kwargs: dict[str, Any]) -> None:
        if offset != self.offset:
            self.offset, self.older, self.newer = offset, self.newer, {}
        places: list[tuple[Slot | int | str, Any]] = [*enumerate(args), *kwargs.items()]
        parts = _parts_of(args[0]) if observing.reported else set()
        for frame in stack.frames():
            for name, value in list(stack.variables(frame).items()):
                if name[:2] != "__" and (id(value) in parts if observing.reported else self._is_new(value)):
                    path: paths.Path = (("frame", stack.code_id(frame.f_code)), ("local", name))
                    places.append((Slot(path, "value", name), value))
        pieces = []
        for place, value in places:
            if offset >= 0 and (encoded := _data(value)):
                pieces.append(_Piece(place, encoded.digest()))
                donation.put_value(pieces[-1].digest, encoded)
        donation.put(f"batch.{offset}.{ordinal}", pieces)

    def _is_new(self, value: object) -> bool:
        tensors = {id(tensor): tensor for _, tensor in fingerprint.tensors_in(value, depth=3)}
        self.newer |= tensors
        return bool(tensors) and not tensors.keys() & self.older.keys()


def _parts_of(batch: object) -> set[int]:
    """But for plain numbers, which unrelated variables may share."""
    parts = (batch, *(leaf for _, leaf in values.leaves(batch)))
    return {id(part) for part in parts if not isinstance(part, int | float | str | None)}


def replay(donation: Donation, offset: int, ordinal: int, args: list[Any], kwargs: dict[str, Any]) -> None:
    for piece in donation.get(f"batch.{offset}.{ordinal}", _Piece):
        value = donation.value(piece.digest)
        with contextlib.suppress(paths.Missing, LookupError):
            if isinstance(piece.place, Slot):
                paths.follow(piece.place.path)
                State([]).write_all([(piece.place, value)])
            elif isinstance(piece.place, int):
                args[piece.place] = values.merged(args[piece.place], value)
            else:
                kwargs[piece.place] = values.merged(kwargs.get(piece.place), value)
