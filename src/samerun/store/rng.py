"""The states of random number generators: the process-wide ones, and those that a user holds."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return dict(generator.bit_generator.state)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    version, words, gauss = generator.getstate()
    return [version, np.array(words, np.uint32), gauss]


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        version, words, gauss = state
        generator.setstate((version, tuple(words.tolist()), gauss))
    else:
        generator.set_state(state)


def global_state(cuda: bool = True) -> dict[str, Any]:
    return {
        "python": state_of(random),
        "numpy": state_of(np.random),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if cuda and torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
    }


def set_global_state(state: dict[str, Any]) -> None:
    set_state(random, state["python"])
    set_state(np.random, state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] and torch.cuda.is_available():
        # Until CUDA is open torch only queues the states, and runs an earlier manual_seed after them.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])


@contextlib.contextmanager
def preserved(cuda: bool = True) -> Iterator[None]:
    """Whatever is drawn inside leaves the process-wide generators as they were."""
    before = global_state(cuda)
    try:
        yield
    finally:
        set_global_state(before)


@contextlib.contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Inside, the process-wide CPU generators give numbers that depend on the key alone."""
    words = np.random.SeedSequence(key).generate_state(6)
    with preserved(cuda=False):
        random.seed(words[:2].tobytes())
        np.random.seed(words[2:4])
        torch.default_generator.manual_seed(int(words[4]) << 32 | int(words[5]))
        yield
