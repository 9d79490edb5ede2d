"""The comparison of accounts, on simulated jobs whose work finishes in a random order."""

import itertools
import random

import pytest

from samerun.gate.samples.account import Account
from samerun.gate.samples.compare import compare
from samerun.gate.samples.history import Call, Leg

WIDTH = 8


def simulate(seed, *, total, steps, epoch, evicts, save, start=0, cursor=0, flight=None, declares=True):
    """The leg, and the cursor and the work in flight at its save."""
    chance, calls, saved = random.Random(seed), [], None

    def call(verb, numbers, step):
        calls.append(Call(len(calls), verb, [n % epoch for n in numbers], step - start, thread=chance.randrange(3)))

    if flight is not None and declares:
        call("restored", flight, start)
    flight = list(flight or [])
    for step in range(start, steps):
        while len(flight) < chance.randint(3, WIDTH) and cursor < total:
            flight.append(cursor)
            call("issued", [cursor], step)
            cursor += 1
        if step == save:
            saved = cursor, list(flight)
            calls.append(Call(len(calls), "wrote", [], step - start, text="state"))
        if evicts and flight and chance.random() < 0.2:
            call("dropped", [flight.pop(0)], step)
        if not flight:
            break
        call("trained", [flight.pop(0), *(flight.pop(chance.randrange(len(flight[:4]))) for _ in flight[:1])], step)
    return Leg("run", calls, start), saved


@pytest.mark.parametrize(
    ("bound", "epoch", "evicts"), list(itertools.product(["data", "steps", "stopped"], [30, 10**6], [False, True]))
)
def test_timing_alone_is_never_a_fault_and_a_lost_or_repeated_sample_always_is(bound, epoch, evicts):
    job = {"total": 80, "steps": 10**6} if bound == "data" else {"total": 10**6, "steps": 40}
    job |= {"epoch": epoch, "evicts": evicts, "save": 6}
    for seed in range(60):
        control, (cursor, flight) = simulate(seed, **job)
        kept = control.until(6, ["state"])
        trained = next(call.ids[0] for call in kept.calls if call.verb == "trained")
        for held, expected in (
            (flight, {}),
            (flight[1:], {"lost": {flight[0]}}),
            ([trained, *flight], {"repeated": {trained}}),
        ):
            resume, _ = simulate(seed + 1000, **job, start=6, cursor=cursor, flight=held)
            if "repeated" in expected and not any(trained in c.ids for c in resume.calls[:20] if c.verb == "trained"):
                continue
            ending = "stopped" if bound == "stopped" else "finished"
            outcome = compare(Account.of([control]), Account.of([kept, resume]), ending, None)
            if "repeated" in expected and bound != "data":  # It takes the place of another.
                outcome.faults.pop("lost", None)
            assert outcome.faults == expected, seed
            assert expected or not outcome.doubts, seed


@pytest.mark.parametrize(("declares", "evicts"), list(itertools.product([False, True], repeat=2)))
def test_work_that_is_pending_just_after_a_late_save_is_not_lost(declares, evicts):
    for seed in range(200):
        save = 36 + seed % 4
        job = {"total": 10**6, "steps": 40, "epoch": 10**6, "evicts": evicts, "save": save}
        control, (cursor, flight) = simulate(seed, **job)
        resume, _ = simulate(seed + 1000, **job, start=save, cursor=cursor, flight=flight, declares=declares)
        outcome = compare(Account.of([control]), Account.of([control.until(save, ["state"]), resume]), "finished", None)
        assert not outcome.faults and not (declares and outcome.doubts), seed
