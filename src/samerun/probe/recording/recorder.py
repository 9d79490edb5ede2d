"""The observer that records a run: a `Pass` as each backward pass begins, and a `Final` at exit."""

import atexit
import math
import os
import threading
from typing import Any

import torch

from samerun.probe import files, fingerprint, hooks, observing, stack
from samerun.probe.events import Final
from samerun.probe.fingerprint import Digest
from samerun.probe.link import link
from samerun.probe.models import Graph, ModelView
from samerun.probe.recording import prints
from samerun.probe.recording.calls import Call, Calls, Model
from samerun.probe.recording.journal import journal
from samerun.probe.recording.prints import Digests
from samerun.probe.recording.updates import Updates

LARGE_FROZEN_BYTES = 1 << 18


class Recorder(observing.Observer):
    def __init__(self) -> None:
        self.calls, self.updates, self.model = Calls(), Updates(), Model()
        self.scaler: Any = None
        self.epoch: tuple[int, int] | None = None
        """The iterator that gave the newest batch, and the pass at which it gave its first."""
        self.epoch_of_last_pass: tuple[int, int] | None = None
        self.has_run_backward = False

    def reports_began(self) -> None:
        self.updates.flush()
        atexit.unregister(self._at_exit)
        observing.observers.remove(self)

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        if link.plan.deterministic:
            make_deterministic()  # The job may have chosen otherwise since it imported torch.
        self.calls.begin(callee, args, kwargs)

    def call_ended(self, result: object) -> None:
        self.calls.end(result)

    def batch_fetched(self, iterator: Any) -> None:
        # A persistent iterator starts each epoch by resetting its count.
        if not iterator._num_yielded or not hasattr(iterator, "_samerun_epoch"):
            iterator._samerun_epoch = link.passes
        self.epoch = id(iterator), iterator._samerun_epoch

    def scaler_used(self, scaler: Any) -> None:
        self.scaler = scaler

    def backward_begins(self, losses: tuple[torch.Tensor, ...], inputs: tuple[Any, ...] | None) -> None:
        graph = Graph(losses)
        calls = self.calls.feeding(graph)
        model = Model.of(calls)
        if not model.view.parameters:
            model.view.parameters = {f"tensor[{number}]": leaf for number, leaf in enumerate(graph.leaves())}
        elif inputs is not None and not any(isinstance(wanted, torch.nn.Parameter) for wanted in inputs):
            return  # A gradient with respect to the inputs, as for saliency.
        batch = {
            f"call {number} {name}" if number else name: digest
            for number, call in enumerate(calls)
            for name, digest in call.inputs.items()
        }
        constants = [] if calls else graph.constants()
        batch |= prints.of_tensors({f"operand[{number}]": tensor for number, tensor in enumerate(constants)})
        rows = next(filter(None, (*(call.rows for call in calls), *map(fingerprint.rows, constants[:1]))), [])
        self.has_run_backward = True
        self._record_pass(model, calls, losses, batch, rows)

    def backward_ended(self) -> None:
        self.updates.pass_ended()

    def update_begins(self, optimizer: torch.optim.Optimizer) -> None:
        self.updates.begin(optimizer)

    def update_ended(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.updates.follows_a_pass(optimizer):
            held = self.updates.named(optimizer)
            if not prints.nonzero(prints.gradients(held)):
                return  # A step that only builds the optimizer's state, or moves a schedule on.
            if not self.has_run_backward:  # The gradients come from torch.func, or from no calculus at all.
                self._record_pass(Model(view=ModelView(parameters=held)), [], (), {}, [])
        found_inf = getattr(optimizer, "found_inf", None)  # A fused optimizer skips the step by itself.
        self.updates.end(optimizer, skipped=0 if found_inf is None else fingerprint.numbers([found_inf.sum()])[0])

    def scaler_stepped(self, optimizer: torch.optim.Optimizer) -> None:
        if self.updates.follows_a_pass(optimizer):
            self.updates.begin(optimizer)
            self.updates.end(optimizer, skipped=1)

    def _record_pass(
        self, model: Model, calls: list[Call], losses: tuple[torch.Tensor, ...], batch: Digests, rows: list[Digest]
    ) -> None:
        self.model = model
        if not link.passes:
            journal.introduce([p for p in model.view.parameters.values() if p.requires_grad])
            files.listeners.insert(0, self._file_used)
            atexit.register(self._at_exit, os.getpid())
        rng_now = fingerprint.rng_streams()
        rng, spine = (calls[0].rng, calls[0].spine) if calls else (rng_now, stack.spine())
        forward = next((call.ordinal for call in calls if call.ordinal >= 0), -1)
        new_iterator = None if self.epoch is None else self.epoch != self.epoch_of_last_pass
        self.epoch_of_last_pass = self.epoch
        self.calls.pass_made()
        # All is queued before anything is waited for, so that a GPU stands still only once.
        loss_digests = fingerprint.begin(losses)
        means = fingerprint.numbers([fingerprint.local(loss).detach().real.double().mean() for loss in losses[:1]])
        state, costly = self._state(), self._costly_state()
        recorded = prints.pack({"batch": batch, "activations": calls[0].activations if calls else {}} | state)
        scaler = prints.of_numbers(self.scaler.state_dict()) if self.scaler else {}
        recorded |= prints.pack({"loss": {"loss": fingerprint.combined(loss_digests)}, "scaler": scaler})
        journal.record_pass(
            recorded | prints.pack(costly, keep_empty=True),
            loss=float(means[0]) if means else math.nan,
            rows=rows,
            rng=rng,
            rng_now=rng_now,
            spine=spine,
            forward=forward,
            new_iterator=new_iterator,
            weights=prints.sample([p for _, p in sorted(model.view.parameters.items())]),
        )

    def _state(self) -> dict[str, Digests]:
        view = self.model.view
        digests = prints.of_tensors({name: p for name, p in view.parameters.items() if not _is_large_and_frozen(p)})
        self.updates.pass_begins(view.parameters, digests)
        modes = {name: p.requires_grad for name, p in view.parameters.items()} | view.training
        return {
            "aliases": {" = ".join(sorted(tie)): 1 for tie in view.ties()},
            "modes": {name: int(flag) for name, flag in modes.items()},
            "scheduler": _schedulers(),
            "buffers": self.model.buffers,
            "parameters": digests,
        }

    def _costly_state(self) -> dict[str, Digests]:
        """Too costly for each pass, and needed only where a resume begins."""
        if link.passes and not link.wrote:
            return {}
        parameters = self.model.view.parameters
        frozen = {name: p for name, p in parameters.items() if _is_large_and_frozen(p)}
        carried = prints.nonzero(prints.gradients(parameters))
        return {"frozen": prints.of_tensors(frozen), "carried": prints.of_tensors(carried)}

    def _file_used(self, action: files.Action, path: str) -> None:
        """A save may be the last thing that the process does."""
        if action == "write" and threading.get_ident() == link.trainer:
            self.updates.flush()

    def _at_exit(self, pid: int) -> None:
        if pid != os.getpid():
            return
        view, optimizer = self.model.as_it_is_now(), self.updates.optimizer
        parameters = prints.of_tensors(view.parameters | (self.updates.named(optimizer) if optimizer else {}))
        state = self.updates.state_now(optimizer) if optimizer else {}
        self.updates.pass_begins(view.parameters, parameters)
        buffers = prints.of_tensors(view.buffers)
        link.emit(Final(prints.pack({"parameters": parameters, "buffers": buffers, "optimizer": state})))


def make_deterministic() -> None:
    torch.use_deterministic_algorithms(True, warn_only=link.plan.deterministic != "strictly")
    torch.backends.cudnn.benchmark = False


def _is_large_and_frozen(parameter: torch.Tensor) -> bool:
    return (
        not parameter.requires_grad
        and fingerprint.local(parameter).numel() * parameter.element_size() > LARGE_FROZEN_BYTES
    )


def _schedulers() -> Digests:
    return {
        f"{type(scheduler).__name__}.{key}": digest
        for scheduler in hooks.schedulers
        for key, digest in prints.of_numbers(vars(scheduler)).items()
        if not str(key).startswith("_")
    }
