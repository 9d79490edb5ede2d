"""Tells observers of a job's steps, whether torch's hooks see them or the job reports them itself."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from samerun.probe import files
from samerun.probe.link import link

Call = Callable[..., Any]


class Observer:
    """Methods whose names end in `_begins` may change the state that the job goes on with.

    A reported step is told as a call, with the batch for its argument, and a backward pass with no losses.
    """

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None: ...
    def call_ended(self, result: object) -> None: ...
    def backward_begins(self, losses: tuple[Any, ...], inputs: tuple[Any, ...] | None) -> None: ...
    def backward_ended(self) -> None: ...
    def update_begins(self, optimizer: Any) -> None: ...
    def update_ended(self, optimizer: Any) -> None: ...
    def scaler_used(self, scaler: Any) -> None: ...
    def scaler_stepped(self, optimizer: Any) -> None: ...
    def batch_fetched(self, iterator: object) -> None: ...
    def reports_began(self) -> None: ...
    def input_reported(self, parameters: object, optimizer: object, batch: object) -> None: ...
    def output_reported(self, parameters: object, optimizer: object, loss: object) -> None: ...
    def save_reported(self, wait: Callable[[], object]) -> None: ...


observers: list[Observer] = []
optimizers: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""Each of torch's that the job has made."""
reported: dict[str, object] = {}
"""The job's `parameters` and `optimizer`, as it last reported them. Once it has, torch's hooks tell nothing."""

os.register_at_fork(after_in_child=observers.clear)
os.register_at_fork(after_in_child=reported.clear)


def tell(method: str, *args: Any) -> None:
    for observer in tuple(observers):
        try:
            getattr(observer, method)(*args)
        except Exception as error:
            link.blind(error)


def keep_observing(new_observer: Callable[[], Observer]) -> None:
    """With a fresh observer in each forked child, which may go on to train as a rank of its own."""

    def start() -> None:
        observers.append(new_observer())

    start()
    os.register_at_fork(after_in_child=start)


def wrap(owner: object, name: str, around: Call) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def call_may_train() -> bool:
    return bool(reported) or sys.modules["torch"].is_grad_enabled()


def rank_and_world_size(size_without_group: int = 1) -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), size_without_group


class ReportedLoop:
    def begin_step(self, parameters: object, optimizer: object, batch: object) -> None:
        if not reported:
            tell("reports_began")
        reported.update(parameters=parameters, optimizer=optimizer)
        tell("call_begins", None, args := [batch], {})
        tell("input_reported", parameters, optimizer, args[0])

    def end_step(self, parameters: object, optimizer: object, loss: object) -> None:
        reported.update(parameters=parameters, optimizer=optimizer)
        tell("backward_begins", (), None)
        tell("output_reported", parameters, optimizer, loss)
        tell("backward_ended")

    def saving(self, path: str | None, wait: Callable[[], object] | None) -> None:
        if path:
            files.tell("write", os.path.abspath(path))
        if wait:
            tell("save_reported", wait)

    def loaded(self, path: str) -> None:
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in inside if os.path.isdir(path) else [path]:
            files.tell("read", os.path.abspath(file))
