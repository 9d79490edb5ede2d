"""The probe's part in a drill."""

import os
import signal
from collections.abc import Callable
from typing import Any

from samerun.probe import files, fingerprint, imports, observing, stopwatch
from samerun.probe.events import Gathered, Note
from samerun.probe.link import link


def start() -> None:
    drill = link.plan.drill
    if drill == "die-loading":
        files.listeners.append(_die_on_reading)
    elif drill == "time":
        stopwatch.start()
    else:
        observing.observers.insert(0, _Gather())
    if drill == "more-workers":
        imports.after("torch", lambda torch: observing.wrap(torch.utils.data.DataLoader, "__setattr__", _MoreWorkers()))


def _die_on_reading(action: files.Action, path: str) -> None:
    if action == "read" and path in link.plan.checkpoint_files:
        os.kill(os.getpid(), signal.SIGKILL)


class _Gather(observing.Observer):
    """Fingerprints the restored state whole, however it is sharded."""

    done = False

    def backward_begins(self, losses: tuple[Any, ...], inputs: tuple[Any, ...] | None) -> None:
        if self.done:
            return
        self.done = True
        found = {}
        # A set's order differs between ranks, and they must gather in step.
        for optimizer in sorted(observing.optimizers, key=_shapes):
            held = (parameter for group in optimizer.param_groups for parameter in group["params"])
            for number, parameter in enumerate(held):
                name = f"{type(optimizer).__name__}'s parameter {number}"
                for key, tensor in (("", parameter), *fingerprint.tensors_in(optimizer.state.get(parameter, {}))):
                    whole = getattr(tensor.detach(), "full_tensor", tensor.detach)()
                    found[f"{name} {key}".rstrip()] = fingerprint.digest(whole), whole.numel()
        link.emit(Gathered(found))


def _shapes(optimizer: Any) -> list[tuple[int, ...]]:
    return [tuple(parameter.shape) for group in optimizer.param_groups for parameter in group["params"]]


class _MoreWorkers:
    """One more than the first loader with workers has. Frameworks copy a loader, and that must not add another."""

    workers = 0

    def __call__(self, original: Callable[..., None], loader: object, name: str, value: Any) -> None:
        if name == "num_workers" and value:
            if not self.workers:
                self.workers = value + 1
                link.emit(Note("workers", f"{self.workers} loader workers in place of {value}"))
            value = self.workers
        original(loader, name, value)
