"""What took part in a pass: its modules, by name, and its autograd graph."""

import types
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from samerun.probe import fingerprint

WRAPPERS = ("_orig_mod.", "_checkpoint_wrapped_module.")
_SAVED_OPERANDS = ("self", "other", "mat1", "mat2", "input", "target", "indices")


@dataclass
class ModelView:
    """Modules' tensors and modes. Tied parameters appear under each of their names."""

    parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)
    training: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, module: torch.nn.Module) -> "ModelView":
        view = cls()
        for path, part in module.named_modules():
            prefix = f"{path}." if path else ""
            for wrapper in WRAPPERS:
                prefix = prefix.replace(wrapper, "")
            view.training[prefix[:-1]] = part.training
            for name, parameter in part._parameters.items():
                if parameter is not None:
                    view.parameters[prefix + name] = parameter
            for name, buffer in part._buffers.items():
                if buffer is not None and name not in part._non_persistent_buffers_set:
                    view.buffers[prefix + name] = buffer
        return view

    def ties(self) -> list[list[str]]:
        names: dict[int, list[str]] = {}
        for name, parameter in self.parameters.items():
            names.setdefault(id(parameter), []).append(name)
        return [group for group in names.values() if len(group) > 1]


def modules_of(callee: Any, args: list[Any]) -> list[torch.nn.Module]:
    """The module called, or those that a compiled function can be seen to use."""
    if isinstance(callee, torch.nn.Module):
        return [callee]
    reachable = [getattr(callee, "__self__", None), *args]
    if isinstance(callee, types.FunctionType | types.MethodType):
        function: Any = getattr(callee, "__func__", callee)
        reachable += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        reachable += [function.__globals__.get(name) for name in function.__code__.co_names]
    return [value for value in reachable if isinstance(value, torch.nn.Module)]


def labels(modules: Iterable[torch.nn.Module]) -> list[str]:
    """Class names, numbered where they repeat. They depend on one pass alone, so a resume has the same."""
    seen: Counter[str] = Counter()
    named = []
    for module in modules:
        name = type(getattr(module, "_orig_mod", module)).__name__
        seen[name] += 1
        named.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return named


class Graph:
    """The autograd nodes behind some losses."""

    def __init__(self, losses: Iterable[torch.Tensor]) -> None:
        self.nodes: list[Any] = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
        seen = set(self.nodes)
        for node in self.nodes:
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    self.nodes.append(parent)

    def sequence_numbers(self) -> list[int]:
        return sorted(node._sequence_nr() for node in self.nodes)

    def leaves(self) -> list[torch.Tensor]:
        return [node.variable for node in self.nodes if type(node).__name__ == "AccumulateGrad"]

    def constants(self) -> list[torch.Tensor]:
        """Operands that need no gradient, earliest first: all there is of a batch when no module is called."""
        found = []
        for node in sorted(self.nodes, key=lambda node: node._sequence_nr()):
            for name in _SAVED_OPERANDS:
                # Unpacking through a hook would recompute part of the forward pass.
                raw = getattr(node, f"_raw_saved_{name}", None)
                if raw is not None and getattr(raw, "unpack_hook", None) is None:
                    saved = fingerprint.tensors_in(getattr(node, f"_saved_{name}"))
                    found += [tensor for _, tensor in saved if tensor.dim() and not tensor.requires_grad]
        return found
