"""The built-in types pass the test that authors of adapters run, and faulty adapters do not."""

import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch

from samerun import adapt, conformance
from samerun.probe import registry
from samerun.probe.live import kinds


@pytest.fixture(autouse=True)
def forgetting(monkeypatch):
    kinds.exposed()  # The built-in adapters are among what is kept.
    for table in ("exposed", "holders", "codecs", "by_type"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))


class Dice:
    def __init__(self, seed):
        self.state, self.spare = seed, seed * 2

    def roll(self):
        self.state, self.spare = self.spare, (self.state + self.spare) % 97
        return self.state


@pytest.mark.parametrize(
    ("make", "behaviour"),
    [
        (random.Random, lambda generator: generator.random()),
        (np.random.RandomState, lambda generator: generator.normal()),
        (np.random.default_rng, lambda generator: generator.normal()),
        (np.random.Philox, lambda generator: generator.random_raw()),
        (lambda seed: torch.Generator().manual_seed(seed), lambda generator: torch.rand(2, generator=generator)),
        (lambda _: torch.nn.Linear(2, 2), lambda model: model(torch.ones(2))),
        (lambda seed: torch.amp.GradScaler("cpu", init_scale=seed), lambda scaler: scaler.scale(torch.ones(()))),
    ],
)
def test_built_in_types_conform(make, behaviour):
    conformance.check_type(make(1), make(2), behaviour)


def test_so_do_the_arrays_and_keys_of_jax():
    """In a process of its own, as JAX's threads do not survive the forks of other tests."""
    program = """
import jax, jax.numpy as jnp
from samerun.conformance import check_type

for make in (jax.random.key, jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")):
    check_type(make(1), make(2), jax.random.key_data)
half = jnp.ones(2, jnp.bfloat16)
check_type(half, half * 2, lambda array: array)
check_type(jnp.asarray(0.1), jnp.asarray(0.2), lambda weakly_typed: weakly_typed * half)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("name", "draw"), [("python", random.random), ("numpy", np.random.normal), ("torch", lambda: torch.rand(1))]
)
def test_so_do_the_global_generators(name, draw):
    conformance.check_exposed(f"{name} RNG", draw)


def test_a_sound_type_and_a_sound_value_conform():
    adapt.register(Dice, lambda dice: dict(vars(dice)), lambda dice, state: vars(dice).update(state))
    conformance.check_type(Dice(1), Dice(2), Dice.roll)
    adapt.register_value(Fraction, Fraction.as_integer_ratio, lambda ratio, _: Fraction(*ratio))
    conformance.check_type(Fraction(1, 3), Fraction(2), float)


@pytest.mark.parametrize(
    ("read", "write", "problem"),
    [
        (lambda dice: dice.state, lambda dice, state: setattr(dice, "state", state), "behaves otherwise"),
        (lambda dice: dice.state, lambda dice, state: None, "does not read as what was written"),
        (lambda dice: 0, lambda dice, state: None, "read alike"),
        (Dice.roll, lambda dice, state: None, "Two reads"),
        (lambda dice: random.random() * 0, lambda dice, state: None, "draws a random number"),
        (lambda dice: object(), lambda dice, state: None, "not plain data"),
    ],
)
def test_a_faulty_adapter_does_not(read, write, problem):
    adapt.register(Dice, read, write)
    with pytest.raises(AssertionError, match=problem):
        conformance.check_type(Dice(1), Dice(2), Dice.roll)


def test_nor_does_what_was_never_offered():
    with pytest.raises(AssertionError, match="Dice is not registered"):
        conformance.check_type(Dice(1), Dice(2), Dice.roll)
    with pytest.raises(AssertionError, match="Nothing is exposed"):
        conformance.check_exposed("dice", random.random)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: adapt.register(Dice(1), vars, print), "Register a class"),
        (lambda: adapt.register(Dice, vars, print, part="weights"), "part is one of"),
        (lambda: adapt.expose("dice", 3, print), "Expected a function"),
        (lambda: adapt.expose("", vars, print), "must have a letter"),
    ],
)
def test_a_mistaken_registration_is_refused_at_once(call, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        call()
