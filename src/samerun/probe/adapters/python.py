"""Loops in plain Python or NumPy, and the generators of both."""

import random
from typing import Any

from samerun.probe.adapters.protocol import Adapter


def _teach_random() -> None:
    from samerun import adapt

    adapt.expose("python RNG", random.getstate, random.setstate, part="rng.python")
    adapt.register(
        random.Random,
        lambda generator: generator.getstate(),
        lambda generator, state: generator.setstate(state),
        part="rng.generator",
        when=lambda generator: generator is not random._inst and not isinstance(generator, random.SystemRandom),
    )


def _teach_numpy() -> None:
    import numpy as np

    from samerun import adapt

    adapt.expose("numpy RNG", np.random.get_state, np.random.set_state, part="rng.numpy")
    adapt.register(
        np.random.RandomState,
        lambda generator: generator.get_state(),
        lambda generator, state: generator.set_state(state),
        part="rng.generator",
        when=lambda generator: generator is not np.random.mtrand._rand,
    )

    def bits(generator: Any) -> Any:
        return getattr(generator, "bit_generator", generator)

    for kind in (np.random.Generator, np.random.BitGenerator):
        adapt.register(
            kind,
            lambda one: bits(one).state,
            lambda one, state: setattr(bits(one), "state", state),
            part="rng.generator",
        )


ADAPTER = Adapter(
    name="Python",
    packages=("numpy", "builtins"),
    teaches={"random": _teach_random, "numpy": _teach_numpy},
    fixes={
        "batches": "save the position in the data{save} and go back to it{load}, or derive each batch from its step"
    },
)
