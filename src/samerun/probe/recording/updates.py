"""Records updates, whether by an optimizer or by hand, and counts them into steps."""

import os
from collections.abc import Callable
from typing import SupportsFloat

import torch

from samerun.probe import fingerprint, observing
from samerun.probe.events import Update
from samerun.probe.fingerprint import Digest
from samerun.probe.link import link
from samerun.probe.recording import prints
from samerun.probe.recording.journal import journal
from samerun.probe.recording.prints import Digests, Tensors

Optimizer = torch.optim.Optimizer


class Updates:
    def __init__(self) -> None:
        self.optimizer: Optimizer | None = None
        """The last to take a step."""
        self._parameters: Tensors = {}
        self._parameter_digests: Digests = {}
        self._moved_in_step: set[int] = set()
        self._moved_since_pass: set[int] = set()
        self._state_before: dict[int, Digests] = {}
        self._outside_model: dict[int, Digest] = {}
        self._gradients_by_hand: Digests | None = None
        self._unwritten: list[Callable[[], Update]] = []
        self._pid = os.getpid()

    def pass_begins(self, parameters: Tensors, digests: Digests) -> None:
        """With no optimizer, a step is a pass after which the parameters have changed."""
        self.flush()
        if self._gradients_by_hand is not None and not _known(digests) <= _known(self._parameter_digests):
            journal.step += 1
            link.emit(Update(journal.step, True, [], prints.pack({"gradients": self._gradients_by_hand})))
        self._parameters, self._parameter_digests = parameters, digests
        self._moved_since_pass.clear()

    def pass_ended(self) -> None:
        self._gradients_by_hand = (
            None if observing.optimizers else prints.of_tensors(prints.gradients(self._parameters))
        )

    def follows_a_pass(self, optimizer: Optimizer) -> bool:
        return link.passes > 0 and self._moved_since_pass.isdisjoint(map(id, _held(optimizer)))

    def begin(self, optimizer: Optimizer) -> None:
        in_model = set(map(id, self._parameters.values()))
        outside = [p for p in _held(optimizer) if id(p) not in in_model and (p.requires_grad or p.grad is not None)]
        self._state_before = _state(optimizer)
        self._outside_model = dict(zip(map(id, outside), fingerprint.begin(outside), strict=True))

    def end(self, optimizer: Optimizer, skipped: SupportsFloat) -> None:
        named = {name: p for name, p in self.named(optimizer).items() if p.grad is not None}
        outside = {name: p for name, p in named.items() if name not in self._parameters}
        rates: dict[int, float] = {}
        for group in optimizer.param_groups:
            rates |= dict.fromkeys(map(id, group["params"]), float(group.get("lr") or 0))
        groups: dict[str, Digests] = {
            "held": dict.fromkeys(named, 1),
            "gradients": prints.of_tensors(prints.gradients(named)),
            "optimizer": _by_name(named, self._state_before),
            "parameters": {n: self._outside_model[id(p)] for n, p in outside.items() if id(p) in self._outside_model},
            "learning-rate": prints.of_numbers({name: rates[id(p)] for name, p in named.items()}),
        }
        # Several optimizers share a step until one comes back to a parameter that this step has moved.
        if not self._moved_in_step or not self._moved_in_step.isdisjoint(rates):
            journal.step += 1
            self._moved_in_step = set()
        self._moved_in_step.update(rates)
        self._moved_since_pass.update(rates)
        self.optimizer = optimizer
        step, distinct_rates = journal.step, list(dict.fromkeys(rates.values()))[:8]
        self._unwritten.append(lambda: Update(step, not float(skipped), distinct_rates, prints.pack(groups)))
        # To wait here would leave a GPU idle until the next forward pass had been queued.
        if not any(isinstance(digest, fingerprint.Later) for digest in groups["gradients"].values()):
            self.flush()

    def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        for update in unwritten if os.getpid() == self._pid else ():
            link.emit(update())

    def named(self, optimizer: Optimizer) -> dict[str, torch.Tensor]:
        """By their names in the model, so that their order in the optimizer does not matter."""
        names = {id(p): name for name, p in reversed(list(self._parameters.items()))}
        kind = type(optimizer).__name__
        return {names.get(id(p)) or f"{kind}[{position}]": p for position, p in enumerate(_held(optimizer))}

    def state_now(self, optimizer: Optimizer) -> Digests:
        return _by_name(self.named(optimizer), _state(optimizer))


def _known(digests: Digests) -> set[int]:
    return set(map(int, digests.values()))


def _held(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _by_name(named: Tensors, state: dict[int, Digests]) -> Digests:
    return {f"{name}:{key}": digest for name, p in named.items() for key, digest in state.get(id(p), {}).items()}


def _state(optimizer: Optimizer) -> dict[int, Digests]:
    """Scalars go by value: a step count is the same whether it is held as an int or as a tensor."""
    found: dict[int, Digests] = {}
    scalars: list[tuple[Digests, str, torch.Tensor]] = []
    others: list[tuple[Digests, str, torch.Tensor]] = []
    for parameter in _held(optimizer):
        digests = found[id(parameter)] = {}
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, prints.NUMBER):
                digests[key] = fingerprint.of_number(value)
            for name, tensor in fingerprint.tensors_in(value, str(key), depth=3):
                (others if tensor.ndim or tensor.is_complex() else scalars).append((digests, name, tensor))
    taken = fingerprint.numbers([tensor for _, _, tensor in scalars], fingerprint.of_number)
    taken += fingerprint.begin([tensor for _, _, tensor in others])
    for (digests, name, _), digest in zip(scalars + others, taken, strict=True):
        digests[name] = digest
    return found
