"""Turns what the hooks see into the events of a trace."""

import atexit
import bisect
import functools
import math
import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from samerun.probe import adapters, fingerprint, hooks, models, stack
from samerun.probe.events import Evaluation, Event, Final, Hello, Pass, Prints, Update
from samerun.probe.link import link
from samerun.probe.models import Graph, ModelView

MAX_CALLS = 8192
MAX_EVALUATIONS = 256
LARGE_FROZEN_BYTES = 1 << 18
WEIGHT_SAMPLE = 512

Tensors = Mapping[str, torch.Tensor]
Digests = dict[str, int]


@dataclass
class _Call:
    """An outermost call made with gradients on, and the state that went into it."""

    ordinal: int
    views: dict[torch.nn.Module, tuple[ModelView, Digests]]
    inputs: Digests
    rows: bytes
    rng: Digests
    spine: list[str]
    first_node: int
    last_node: float = math.inf
    activations: Digests = field(default_factory=dict)


@dataclass
class _Model:
    """The modules behind one pass, under one set of names."""

    modules: dict[str, torch.nn.Module] = field(default_factory=dict)
    view: ModelView = field(default_factory=ModelView)
    buffers: Digests = field(default_factory=dict)

    @classmethod
    def of(cls, calls: list[_Call]) -> "_Model":
        first_views: dict[torch.nn.Module, tuple[ModelView, Digests]] = {}
        for call in calls:
            first_views = first_views | {m: seen for m, seen in call.views.items() if m not in first_views}
        model = cls()
        for label, (module, (view, buffers)) in zip(
            models.labels(first_views), first_views.items(), strict=True
        ):
            model.modules[label] = module
            model.view.parameters |= _under(label, view.parameters)
            model.view.training |= _under(label, view.training)
            model.buffers |= _under(label, buffers)
        return model


class Recorder(hooks.Observer):
    def __init__(self) -> None:
        self.calls: deque[_Call] = deque(maxlen=MAX_CALLS)
        self.call_count = self.evaluations = 0
        self.open_call = threading.local()
        self.model = _Model()
        self.parameter_digests: set[int] = set()
        self.spine: list[str] = []
        self.scaler: Any = None
        self.iterator: tuple[int, int] | None = None
        self.new_iterator = False
        self.last_iterator: tuple[int, int] | None = None

        self.step = 0
        self.stepped: set[int] = set()
        self.updated_since_pass: set[int] = set()
        self.optimizer: torch.optim.Optimizer | None = None
        self.before_update: tuple[dict[int, Digests], dict[int, int]] = ({}, {})
        self.manual_gradients: Digests | None = None
        self.in_pass = False

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        self.open_call.call, self.open_call.evaluation, self.open_call.watches = None, None, []
        if link.plan.deterministic and not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.backends.cudnn.benchmark = False
        given = [*fingerprint.tensors_in(args, "input"), *fingerprint.tensors_in(kwargs)]
        if not torch.is_grad_enabled():
            if self.evaluations < MAX_EVALUATIONS:
                self.open_call.evaluation = type(callee).__name__, fingerprint.of_all(t for _, t in given)
            return
        batch = {name: tensor for name, tensor in given if not tensor.requires_grad}
        views = {module: ModelView.of(module) for module in models.modules_of(callee, args)}
        self.open_call.call = _Call(
            ordinal=self.call_count,
            views={module: (view, _digests(view.buffers)) for module, view in views.items()},
            inputs=_digests(batch),
            rows=next(filter(None, map(fingerprint.rows, batch.values())), b""),
            rng=fingerprint.rng_streams(),
            spine=_spine(),
            first_node=torch._C._autograd._get_sequence_nr(),
        )
        if link.plan.deterministic and isinstance(callee, torch.nn.Module) and not hooks.compiling_in_use:
            self.open_call.watches = _watch_layers(callee, self.open_call.call.activations)
        self.calls.append(self.open_call.call)
        self.call_count += 1

    def call_ended(self, result: object) -> None:
        for watch in self.open_call.watches:
            watch.remove()
        if self.open_call.call:
            self.open_call.call.last_node = torch._C._autograd._get_sequence_nr()
        elif self.open_call.evaluation:
            self.evaluations += 1
            outputs = fingerprint.of_all(tensor for _, tensor in fingerprint.tensors_in(result))
            link.emit(Evaluation(*self.open_call.evaluation, outputs))

    def batch_fetched(self, iterator: Any) -> None:
        # A persistent iterator starts each epoch by resetting its count.
        if not iterator._num_yielded or not hasattr(iterator, "_samerun_epoch"):
            iterator._samerun_epoch = link.passes
        self.iterator = id(iterator), iterator._samerun_epoch

    def scaler_used(self, scaler: Any) -> None:
        self.scaler = scaler

    def backward_begins(self, losses: tuple[torch.Tensor, ...], inputs: tuple[Any, ...] | None) -> None:
        graph = Graph(losses)
        numbers = graph.sequence_numbers()
        calls = [
            call
            for call in self.calls
            if call.last_node == math.inf
            or bisect.bisect_left(numbers, call.first_node) < bisect.bisect_left(numbers, call.last_node)
        ]
        model = _Model.of(calls)
        has_modules = bool(model.view.parameters)
        of_parameters = inputs is None or any(isinstance(x, torch.nn.Parameter) for x in inputs)
        self.in_pass = of_parameters or not has_modules
        if not self.in_pass:
            return  # A gradient with respect to the inputs, as for saliency.
        batch = {
            f"call {number} {name}" if number else name: digest
            for number, call in enumerate(calls)
            for name, digest in call.inputs.items()
        }
        rows = next((call.rows for call in calls if call.rows), b"")
        if not has_modules:
            model.view.parameters = {f"tensor[{n}]": leaf for n, leaf in enumerate(graph.leaves())}
            constants = [] if calls else graph.constants()
            batch |= _digests({f"operand[{n}]": tensor for n, tensor in enumerate(constants)})
            rows = rows or next(map(fingerprint.rows, constants), b"")
        self._record_pass(model, calls, losses, batch, rows)

    def _record_pass(
        self, model: _Model, calls: list[_Call], losses: Iterable[torch.Tensor], batch: Digests, rows: bytes
    ) -> None:
        parameters = model.view.parameters
        large_frozen = {
            name: p
            for name, p in parameters.items()
            if not p.requires_grad and fingerprint.local(p).nbytes > LARGE_FROZEN_BYTES
        }
        digests = _digests({name: p for name, p in parameters.items() if name not in large_frozen})
        self._notice_manual_update(digests)
        self.model = model
        if not link.passes:
            self._say_hello()

        rng_now = fingerprint.rng_streams()
        rng = calls[0].rng if calls else rng_now
        modes = {name: p.requires_grad for name, p in parameters.items()} | model.view.training
        groups = {
            "batch": batch,
            "activations": calls[0].activations if calls else {},
            "loss": {"loss": fingerprint.of_all(losses)},
            "parameters": digests,
            "buffers": model.buffers,
            "aliases": {" = ".join(sorted(tie)): 1 for tie in model.view.ties()},
            "modes": {name: int(flag) for name, flag in modes.items()},
            "rng": rng,
            "scheduler": _scheduler_digests(),
            "scaler": _numbers(self.scaler.state_dict()) if self.scaler else {},
        }
        prints = _prints(groups)
        if link.wrote or not link.passes:  # Too costly for each pass, and needed only where a resume begins.
            carried = {name: grad for name, grad in _gradients(parameters).items() if grad.any()}
            prints |= _prints({"frozen": _digests(large_frozen), "carried": _digests(carried)}, empty=True)
        spine = calls[0].spine if calls else _spine()
        link.emit(
            Pass(
                prints=prints,
                loss=next((_mean(loss) for loss in losses), math.nan),
                rows=rows,
                drew=[name for name, digest in rng.items() if rng_now.get(name) != digest],
                new_iterator=self.iterator and self.iterator != self.last_iterator,
                forward=next((call.ordinal for call in calls if call.ordinal >= 0), -1),
                spine=spine if spine != self.spine else None,
                weights=_sample(parameters) if link.plan.sample_weights else [],
            )
        )
        self.spine, self.last_iterator = spine, self.iterator
        # The next pass may run back through these calls too, as a GAN's second one does.
        recent = (call for call in self.calls if call.ordinal >= 0 or call.last_node == math.inf)
        self.calls = deque(recent, maxlen=MAX_CALLS)
        for call in self.calls:
            call.ordinal = -1
        self.call_count = self.evaluations = 0
        self.updated_since_pass.clear()
        link.wrote = False
        link.passes += 1
        link.pause(self._survey)

    def _say_hello(self) -> None:
        link.trainer = threading.get_ident()
        trained = [fingerprint.local(p) for p in self.model.view.parameters.values() if p.requires_grad]
        framework = adapters.framework_on(frame.f_globals.get("__name__", "") for frame in stack.frames())
        link.emit(
            Hello(os.getpid(), *models.rank_and_world_size(), framework, sum(p.nbytes for p in trained))
        )
        atexit.register(self._at_exit, os.getpid())
        if link.plan.survey_first:
            from samerun.probe.live import survey

            survey.remember_start()

    def _survey(self) -> Event:
        from samerun.probe.live import survey

        return survey.take()

    def backward_ended(self) -> None:
        if self.in_pass:
            by_hand = not hooks.optimizers
            self.manual_gradients = _digests(_gradients(self.model.view.parameters)) if by_hand else None

    def _notice_manual_update(self, digests: Digests) -> None:
        """With no optimizer, a step is a pass after which the parameters have changed."""
        changed = not set(digests.values()) <= self.parameter_digests
        self.parameter_digests = set(digests.values())
        if changed and self.manual_gradients is not None:
            self.step += 1
            link.emit(Update(self.step, True, [], _prints({"gradients": self.manual_gradients})))

    def update_begins(self, optimizer: torch.optim.Optimizer) -> None:
        known = {id(p) for p in self.model.view.parameters.values()}
        unknown = [
            p for p in _held(optimizer) if id(p) not in known and (p.requires_grad or p.grad is not None)
        ]
        self.before_update = _state_digests(optimizer), {id(p): fingerprint.digest(p) for p in unknown}

    def update_ended(self, optimizer: torch.optim.Optimizer) -> None:
        found_inf = getattr(optimizer, "found_inf", None)  # A fused optimizer skips the step by itself.
        self._record_update(optimizer, applied=found_inf is None or not found_inf)

    def scaler_stepped(self, optimizer: torch.optim.Optimizer) -> None:
        if not self.updated_since_pass & {id(p) for p in _held(optimizer)}:
            self.update_begins(optimizer)
            self._record_update(optimizer, applied=False)

    def _record_update(self, optimizer: torch.optim.Optimizer, applied: bool) -> None:
        held = {id(p) for p in _held(optimizer)}
        gradients = _gradients(self._name_held(optimizer))
        if not link.passes or self.updated_since_pass & held:
            if not any(grad.any() for grad in gradients.values()):
                return  # A step that only builds the optimizer's state, or moves a schedule on.
            if not link.passes or not self.in_pass:  # Gradients that no backward pass of torch's made.
                bare = _Model(view=ModelView(parameters=self._name_held(optimizer)))
                self.in_pass, self.optimizer = False, optimizer
                self._record_pass(bare, [], (), {}, b"")
        named = {name: p for name, p in self._name_held(optimizer).items() if p.grad is not None}
        state, unknown = self.before_update
        rates = {id(p): float(g["lr"]) for g in optimizer.param_groups if "lr" in g for p in g["params"]}
        groups = {
            "gradients": _digests(_gradients(named)),
            "optimizer": {
                f"{name}:{key}": digest for name, p in named.items() for key, digest in state[id(p)].items()
            },
            "held": dict.fromkeys(named, 1),
            "parameters": {
                name: unknown[id(p)] for name, p in named.items() if id(p) in unknown and name.endswith("]")
            },
            "learning-rate": {n: fingerprint.of_number(rates.get(id(p), 0.0)) for n, p in named.items()},
        }
        # Several optimizers share a step until one comes back to a parameter that this step has moved.
        if not self.stepped or self.stepped & held:
            self.step += 1
            self.stepped = set()
        self.stepped |= held
        self.updated_since_pass |= held
        self.optimizer = optimizer
        link.emit(Update(self.step, applied, list(dict.fromkeys(rates.values()))[:8], _prints(groups)))

    def _name_held(self, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
        names = {id(p): name for name, p in reversed(self.model.view.parameters.items())}
        kind = type(optimizer).__name__
        return {names.get(id(p), f"{kind}[{position}]"): p for position, p in enumerate(_held(optimizer))}

    def _at_exit(self, pid: int) -> None:
        if pid != os.getpid():
            return
        parameters, buffers, state = dict(self.model.view.parameters), {}, {}
        for label, module in self.model.modules.items():
            view = ModelView.of(module)
            parameters |= _under(label, view.parameters)
            buffers |= _under(label, view.buffers)
        if self.optimizer is not None:
            held, digests = self._name_held(self.optimizer), _state_digests(self.optimizer)
            state = {f"{name}:{key}": d for name, p in held.items() for key, d in digests[id(p)].items()}
            parameters |= held
        final = _digests(parameters)
        self._notice_manual_update(final)
        link.emit(Final(_prints({"parameters": final, "buffers": _digests(buffers), "optimizer": state})))


def _watch_layers(model: torch.nn.Module, outputs: Digests) -> list[Any]:
    """Fingerprint each layer's output in turn, to show where noise enters."""

    def note(name: str, layer: torch.nn.Module, _: object, result: object) -> None:
        digest = fingerprint.of_all(tensor for _, tensor in fingerprint.tensors_in(result))
        outputs[f"{len(outputs):05} {type(layer).__name__} {name}".rstrip()] = digest

    layers = (item for item in model.named_modules() if not isinstance(item[1], torch.jit.ScriptModule))
    return [layer.register_forward_hook(functools.partial(note, name)) for name, layer in layers]


def _spine() -> list[str]:
    return [stack.code_id(frame.f_code) for frame in stack.frames()][::-1]


def _under(label: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{label}.{name}" if name else label: value for name, value in named.items()}


def _held(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _gradients(parameters: Tensors) -> dict[str, torch.Tensor]:
    grads = {name: p.grad for name, p in parameters.items() if p.is_leaf and p.grad is not None}
    return {name: fingerprint.local(grad) for name, grad in grads.items()}


def _digests(tensors: Tensors) -> Digests:
    unique = {id(tensor): tensor for tensor in tensors.values()}
    digests = dict(zip(unique, fingerprint.digests(list(unique.values())), strict=True))
    return {name: digests[id(tensor)] for name, tensor in tensors.items()}


def _numbers(values: Mapping[str, Any]) -> Digests:
    """Scalars by value: a step count is the same count whether it is held as an int or as a tensor."""
    return {
        key: fingerprint.of_number(float(value))
        for key, value in values.items()
        if isinstance(value, int | float)
    }


def _state_digests(optimizer: torch.optim.Optimizer) -> dict[int, Digests]:
    found: dict[int, Digests] = {}
    owners, tensors = [], []
    for parameter in _held(optimizer):
        state = optimizer.state.get(parameter, {})
        found[id(parameter)] = own = _numbers(state)
        for key, tensor in fingerprint.tensors_in(state):
            if not tensor.dim() and tensor.is_cpu and not tensor.is_complex():
                own[key] = fingerprint.of_number(float(fingerprint.local(tensor).detach()))
            else:
                owners.append((own, key))
                tensors.append(tensor)
    for (own, key), digest in zip(owners, fingerprint.digests(tensors), strict=True):
        own[key] = digest
    return found


def _scheduler_digests() -> Digests:
    return {
        f"{type(scheduler).__name__}.{key}": digest
        for scheduler in hooks.schedulers
        for key, digest in _numbers(vars(scheduler)).items()
        if not key.startswith("_")
    }


def _mean(loss: torch.Tensor) -> float:
    return float(fingerprint.local(loss).detach().float().mean())


def _sample(parameters: Tensors) -> list[float]:
    each = max(1, WEIGHT_SAMPLE // max(1, len(parameters)))
    flat = [fingerprint.local(p).detach().reshape(-1) for _, p in sorted(parameters.items())]
    return [x for values in flat for x in values[:: max(1, len(values) // each)][:each].float().tolist()]


def _prints(groups: dict[str, Digests], empty: bool = False) -> dict[str, Prints]:
    prints = {}
    for group, digests in groups.items():
        if digests or empty:
            names = sorted(digests)
            key = fingerprint.of_text("\0".join(names))
            link.declare(key, names)
            prints[group] = Prints(key, fingerprint.packed([digests[name] for name in names]))
    return prints
