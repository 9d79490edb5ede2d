"""The outermost module calls since the last pass: which of them feed the next, and which only evaluate."""

import bisect
import functools
import math
import re
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from samerun.probe import fingerprint, hooks, models, stack
from samerun.probe.events import Evaluation
from samerun.probe.fingerprint import Digest
from samerun.probe.link import link
from samerun.probe.models import Graph, ModelView
from samerun.probe.recording import prints
from samerun.probe.recording.prints import Digests

MAX_CALLS = 8192
MAX_EVALUATIONS = 256
SHARED_BY_SAMPLES = re.compile("label|target|mask|position|type_ids|length")
"""Inputs, passed by name and in any order, whose rows do not tell samples apart."""


@dataclass
class Call:
    """A call made with gradients on, and the state that went into it."""

    ordinal: int
    """Its place since the last pass; -1 if it came before that."""
    views: dict[torch.nn.Module, tuple[ModelView, Digests]]
    """Each module, with its buffers as they were."""
    inputs: Digests
    rows: list[Digest]
    rng: dict[str, int]
    spine: list[str]
    first_node: int
    last_node: float = math.inf
    activations: Digests = field(default_factory=dict)


@dataclass
class Model:
    """The modules behind one pass, under one set of names."""

    modules: dict[str, torch.nn.Module] = field(default_factory=dict)
    view: ModelView = field(default_factory=ModelView)
    buffers: Digests = field(default_factory=dict)

    @classmethod
    def of(cls, calls: list[Call]) -> "Model":
        seen: dict[torch.nn.Module, tuple[ModelView, Digests]] = {}
        for call in calls:
            for module, view_and_buffers in call.views.items():
                seen.setdefault(module, view_and_buffers)
        model = cls(dict(zip(models.labels(seen), seen, strict=True)))
        for label, module in model.modules.items():
            view, buffers = seen[module]
            model.view.parameters |= _under(label, view.parameters)
            model.view.training |= _under(label, view.training)
            model.buffers |= _under(label, buffers)
        return model

    def as_it_is_now(self) -> ModelView:
        now = ModelView(parameters=dict(self.view.parameters))
        for label, module in self.modules.items():
            view = ModelView.of(module)
            now.parameters |= _under(label, view.parameters)
            now.buffers |= _under(label, view.buffers)
        return now


class _Open(threading.local):
    call: Call | None = None
    evaluation: tuple[str, list[Digest]] | None = None
    watches: tuple[Any, ...] = ()


class Calls:
    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=MAX_CALLS)
        self._count = self._evaluations = 0
        self._open = _Open()

    def begin(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        given = [*fingerprint.tensors_in(args, "input"), *fingerprint.tensors_in(kwargs)]
        if not torch.is_grad_enabled():
            if self._evaluations < MAX_EVALUATIONS:
                self._open.evaluation = type(callee).__name__, fingerprint.begin(tensor for _, tensor in given)
            return
        batch = {name: tensor for name, tensor in given if not tensor.requires_grad}
        views = {module: ModelView.of(module) for module in models.modules_of(callee, args)}
        telling = sorted(batch, key=lambda name: bool(SHARED_BY_SAMPLES.search(name)))
        self._open.call = call = Call(
            ordinal=self._count,
            views={module: (view, prints.of_tensors(view.buffers)) for module, view in views.items()},
            inputs=prints.of_tensors(batch),
            rows=next(filter(None, (fingerprint.rows(batch[name]) for name in telling)), []),
            rng=fingerprint.rng_streams(),
            spine=stack.spine(),
            first_node=torch._C._autograd._get_sequence_nr(),
        )
        self._calls.append(call)
        self._count += 1
        if link.plan.deterministic and isinstance(callee, torch.nn.Module) and not hooks.compiling_in_use:
            self._open.watches = _watch_layers(callee, call.activations)

    def end(self, result: object) -> None:
        call, evaluation, watches = self._open.call, self._open.evaluation, self._open.watches
        vars(self._open).clear()
        for watch in watches:
            watch.remove()
        if call:
            call.last_node = torch._C._autograd._get_sequence_nr()
        elif evaluation:
            self._evaluations += 1
            outputs = fingerprint.of_all(tensor for _, tensor in fingerprint.tensors_in(result))
            link.emit(Evaluation(evaluation[0], fingerprint.combined(evaluation[1]), outputs))

    def feeding(self, graph: Graph) -> list[Call]:
        """Those that made a node of the graph, or within which the backward pass itself happens."""
        before = functools.partial(bisect.bisect_left, graph.sequence_numbers())
        return [c for c in self._calls if c.last_node == math.inf or before(c.first_node) < before(c.last_node)]

    def pass_made(self) -> None:
        # The next pass may run back through these calls too, as a GAN's second one does.
        recent = (call for call in self._calls if call.ordinal >= 0 or call.last_node == math.inf)
        self._calls = deque(recent, maxlen=MAX_CALLS)
        for call in self._calls:
            call.ordinal = -1
        self._count = self._evaluations = 0


def _under(label: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{label}.{name}" if name else label: value for name, value in named.items()}


def _watch_layers(model: torch.nn.Module, outputs: Digests) -> tuple[Any, ...]:
    """Fingerprint each layer's output in turn, to show where noise enters."""

    def note(name: str, layer: torch.nn.Module, _: object, result: object) -> None:
        digest = fingerprint.of_all(tensor for _, tensor in fingerprint.tensors_in(result))
        outputs[f"{len(outputs):05} {type(layer).__name__} {name}".rstrip()] = digest

    layers = (item for item in model.named_modules() if not isinstance(item[1], torch.jit.ScriptModule))
    return tuple(layer.register_forward_hook(functools.partial(note, name)) for name, layer in layers)
