"""Record how the training DataLoader's iterator was built and how far it has got, and do the same again."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import dataloader

from samerun.probe import adapters, imports, observing, repairs, stack
from samerun.probe.live.parts import State
from samerun.probe.plan import Slot

_STREAMS = [Slot((), f"rng.{name}", f"{name} RNG") for name in ("torch", "python", "numpy")]
_READ_AHEAD = {adapter.reads_ahead for adapter in adapters.ADAPTERS}

Position = dict[str, Any]


def _streams() -> list[Any]:
    return [State([]).read(slot) for slot in _STREAMS]


@contextlib.contextmanager
def _drawing_from(streams: list[Any]) -> Iterator[None]:
    live = _streams()
    State([]).write_all(zip(_STREAMS, streams, strict=True))
    try:
        yield
    finally:
        State([]).write_all(zip(_STREAMS, live, strict=True))


def _identity(loader: Any) -> str:
    size = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
    return f"{type(loader.dataset).__name__} {size}"


class Loaders:
    def __init__(self) -> None:
        self._fetched: Position | None = None
        self._training: Position | None = None
        self._due: Position | None = None
        observing.wrap(dataloader.DataLoader, "_get_iterator", self._build)
        observing.wrap(dataloader._BaseDataLoaderIter, "__next__", self._fetch)
        imports.after(
            "torchdata.stateful_dataloader",
            lambda module: observing.wrap(module.StatefulDataLoader, "_get_iterator", self._build),
        )

    def pass_begins(self) -> None:
        self._training = self._fetched

    def position(self) -> Position | None:
        """None between epochs, where the job will build a new iterator by itself."""
        position = self._training
        return dict(position) if position and position["batches"] != position["length"] else None

    def restore(self, position: Position | None) -> None:
        self._due, repairs.skipping_is_ours = position, position is not None

    def _build(self, original: Callable[..., Any], loader: Any) -> Any:
        due = self._due if self._due and self._due["loader"] == _identity(loader) else None
        if due is None:
            generator = loader.generator.get_state() if loader.generator else None
            position = {"loader": _identity(loader), "built": _streams(), "generator": generator, "batches": 0}
            with contextlib.suppress(TypeError):
                position["length"] = None
                position["length"] = len(loader)
            iterator = original(loader)
        else:
            position = due | {"batches": 0}
            if loader.generator:
                loader.generator.set_state(due["generator"].clone())
            if hasattr(loader, "next_iter_state"):
                loader.next_iter_state = None  # torchdata's own idea of the position.
            with _drawing_from(due["built"]):
                iterator = original(loader)
        iterator._samerun_position, iterator._samerun_due = position, due
        return iterator

    def _fetch(self, original: Callable[..., Any], iterator: Any) -> Any:
        position = getattr(iterator, "_samerun_position", None)
        if position is None:
            return original(iterator)
        self._fetched = position
        if due := iterator._samerun_due:
            iterator._samerun_due = None
            self.restore(None)
            with _drawing_from(due["begun"]):
                for _ in range(due["batches"]):
                    original(iterator)
        position.setdefault("begun", None if position["batches"] else _streams())
        caller = next(frame for frame in stack.frames(sys._getframe()) if frame.f_code.co_name != "__next__")
        position["batches"] = iterator._num_yielded + (caller.f_globals.get("__name__") not in _READ_AHEAD)
        try:
            return original(iterator)
        except StopIteration:
            position["length"] = position["batches"] = iterator._num_yielded
            raise
