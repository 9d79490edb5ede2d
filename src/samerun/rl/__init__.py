"""Asynchronous RL: a rollout buffer that loses nothing, and a scenario matrix for any other."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samerun.rl.adapter import Adapter as Adapter
    from samerun.rl.baseline import GitRef as GitRef
    from samerun.rl.buffer import RolloutBuffer as RolloutBuffer
    from samerun.rl.generation import generated as generated
    from samerun.rl.kit import matrix as matrix
    from samerun.rl.scenarios import SCENARIOS as SCENARIOS
    from samerun.rl.scenarios import Scenario as Scenario

_HOMES = {
    "Adapter": "adapter",
    "GitRef": "baseline",
    "RolloutBuffer": "buffer",
    "generated": "generation",
    "matrix": "kit",
    "SCENARIOS": "scenarios",
    "Scenario": "scenarios",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
