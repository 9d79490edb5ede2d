"""Each framework's particulars, behind one small record. No adapter imports its framework before the job has."""

from collections.abc import Iterable

from samerun.probe import imports
from samerun.probe.adapters import accelerate, deepspeed, hub, jax, lightning, python, pytorch, trainer
from samerun.probe.adapters.protocol import Adapter

# The first whose package is on the stack names the framework, so one that builds on another comes before it.
ADAPTERS: tuple[Adapter, ...] = tuple(
    module.ADAPTER for module in (trainer, lightning, accelerate, deepspeed, hub, jax, pytorch, python)
)


def install() -> None:
    for adapter in ADAPTERS:
        for module, patch in adapter.patches.items():
            imports.after(module, patch)


def framework_on(modules: Iterable[str]) -> str | None:
    packages = {module.partition(".")[0] for module in modules}
    return next((adapter.name for adapter in ADAPTERS if packages & set(adapter.packages)), None)


def named(framework: str | None) -> Adapter:
    return next((adapter for adapter in ADAPTERS if adapter.name == framework), pytorch.ADAPTER)
