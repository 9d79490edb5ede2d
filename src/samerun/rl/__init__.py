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

_MODULES = {
    "adapter": ["Adapter"],
    "baseline": ["GitRef"],
    "buffer": ["RolloutBuffer"],
    "generation": ["generated"],
    "kit": ["matrix"],
    "scenarios": ["SCENARIOS", "Scenario"],
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> object:
    """Lazily: the buffer must not need pytest or Hypothesis."""
    for module in (module for module, names in _MODULES.items() if name in names):
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
