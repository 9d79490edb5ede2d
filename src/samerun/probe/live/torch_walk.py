"""The walk where torch is in use, whose modules and optimizers share their tensors and hold further state."""

from typing import Any

import torch

from samerun.probe import fingerprint
from samerun.probe.live import kinds
from samerun.probe.live.walk import Children, Place, Walker, attributes, is_plain

_MODULE_PLUMBING = frozenset(vars(torch.nn.Module()))
_OPTIMIZER_PLUMBING = frozenset({"state", "param_groups", "defaults"})


class TorchWalker(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.claimed: set[int] = set()

    def examine(self, place: Place, value: Any) -> tuple[tuple[str, ...], Children]:
        kind = type(value)
        if issubclass(kind, torch.nn.Module):
            children = [(place.then(("attribute", n), f"{place.name}.{n}"), m) for n, m in value._modules.items()]
            return _parts(value, self._claim(value)), children + attributes(place, value, _MODULE_PLUMBING)
        if issubclass(kind, torch.optim.Optimizer) and "param_groups" in vars(value):
            is_own = id(value.param_groups) not in self.seen and "state" in vars(value)
            self.seen |= {id(part): part for part in (value.param_groups, *value.param_groups, value.state)}
            return _parts(value, is_own), attributes(place, value, _OPTIMIZER_PLUMBING)
        if issubclass(kind, torch.optim.lr_scheduler.LRScheduler | torch.amp.GradScaler):
            return kinds.parts_of(value), [(p, item) for p, item in attributes(place, value) if not is_plain(item)]
        return super().examine(place, value)

    def _claim(self, module: torch.nn.Module) -> bool:
        """A module's tensors and modes go under the first name by which all of them are reached."""
        own = {id(part) for part in module.modules() if part._parameters or part._buffers or not part._modules}
        if own <= self.claimed:
            return False
        self.claimed |= own | {id(parameter) for parameter in module.parameters()}
        return True

    def parts_of_data(self, value: Any) -> tuple[str, ...]:
        tensors = [tensor for _, tensor in fingerprint.tensors_in(value)]
        if not tensors or not all(tensor.requires_grad and tensor.is_leaf for tensor in tensors):
            return ("value",)
        if all(isinstance(t, torch.nn.Parameter) for t in tensors) and {*map(id, tensors)} <= self.claimed:
            return ()
        return ("parameters", "gradients")


def _parts(value: object, is_own: bool) -> tuple[str, ...]:
    return tuple(part for part in kinds.parts_of(value) if is_own or part == "value")
