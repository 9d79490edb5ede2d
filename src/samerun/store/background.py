"""Runs one save at a time beside training, from a private copy of the tensors."""

import atexit
import os
import sys
import threading
from collections.abc import Callable

import torch

from samerun.errors import SamerunError
from samerun.store.capture import Part
from samerun.store.memory import wait_for_gpus

_unfinished: set["Background"] = set()


class Background:
    def __init__(self) -> None:
        self._copies: dict[str, torch.Tensor] = {}
        self._thread: threading.Thread | None = None
        self._error: SamerunError | None = None

    def copy(self, parts: list[Part]) -> list[Part]:
        """The buffers are kept between saves: touching new memory costs more than the copy."""
        kept, self._copies = self._copies, {}
        for record, tensor in parts:
            buffer = kept.pop(record.name, None)
            if buffer is None or buffer.shape != record.shape or buffer.dtype != tensor.dtype:
                buffer = torch.empty(record.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)
            self._copies[record.name] = buffer.copy_(tensor.detach(), non_blocking=tensor.is_cuda)
        wait_for_gpus(part.tensor for part in parts)
        return [Part(record, self._copies[record.name]) for record, _ in parts]

    def start(self, step: int, save: Callable[[], object]) -> None:
        def run() -> None:
            try:
                save()
            except BaseException as error:
                problem = f"The background save of step {step} failed: {error}"
                self._error = SamerunError("background-save-failed", problem)
                self._error.__cause__ = error
            else:
                _unfinished.discard(self)

        _unfinished.add(self)
        self._thread = threading.Thread(target=run, name="samerun-save")
        self._thread.start()

    def join(self) -> None:
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def raise_failure(self) -> None:
        if error := self._error:
            self._error = None
            _unfinished.discard(self)
            raise error


def _finish_saves() -> None:
    for background in list(_unfinished):
        background.join()


def _fail_if_unreported() -> None:
    """A script whose last save failed must not exit as if all were well."""
    if errors := [str(background._error) for background in _unfinished if background._error]:
        sys.stdout.flush()
        print(*errors, sep="\n", file=sys.stderr, flush=True)
        os._exit(1)


# Unlike atexit, this runs while thread pools still accept work, and a save in flight needs them.
threading._register_atexit(_finish_saves)  # type: ignore[attr-defined]
atexit.register(_fail_if_unreported)
