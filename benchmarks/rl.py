"""What the ledger, a check of samples, the scenario matrix and the rollout buffer cost."""

import re
import shutil
import time

import numpy as np
from measure import JOBS, Row, benchmark, race, run

import samerun
from samerun.rl import RolloutBuffer


def check(folder, job, **settings):
    return samerun.check(
        f"python rl/{job} {{dir}}", cwd=folder, settings=samerun.Settings(compare="samples", **settings)
    )


@benchmark
def ledger(folder):
    """CPU time in a tight loop. A real step's `trained` also waits while samerun looks for a save."""
    off = run(folder, "python rl/timed.py out").output
    on = (folder / check(folder, "timed.py", kills=1, steps=10**6).logs / "control.log").read_text()
    for where, text, limit in (("outside a check", off, 0.2), ("in a check", on, 5)):
        slowest = max(map(float, re.findall(r", 1 a call: ([\d.]+)", text)))
        yield Row(f"a ledger call with one id, {where}", slowest, "the limit", limit, 1, "µs")
    result = check(folder, "many.py")
    assert result.samples.lost == list(range(500_000, 501_000)), result.reason
    yield Row(
        "a check of a million samples", result.seconds, "a plain run", run(folder, "python rl/many.py out").seconds
    )


@benchmark
def matrix(folder):
    shutil.copy(JOBS.parents[1] / "examples/rl/test_buffer.py", folder)
    times = race(folder, {"matrix": "pytest -q test_buffer.py -k 'not generated'", "torch": "python -c 'import torch'"})
    yield Row("the 18 cells, from pytest", times["matrix"], "`import torch`", times["torch"])


@benchmark
def buffer(folder):
    """With rollouts of 16 KiB."""
    chance, costs = np.random.default_rng(0), {}
    for held in (1024, 16384):
        buffer = RolloutBuffer(group_size=4, groups_per_step=held, lag=1)
        store = samerun.Store(folder / str(held), read_back="none")
        for step, count in enumerate((held, 256)):
            for _ in range(count):
                buffer.finish(buffer.next_task(), {"tokens": chance.integers(50_000, size=2048)})
            before, started = size_of(folder), time.process_time()
            store.save(step, {"buffer": buffer})
            costs[held] = time.process_time() - started, (size_of(folder) - before) / 2**20
    for number, (what, unit) in enumerate((("CPU time", "s"), ("bytes", "MiB"))):
        what += " of a save with 256 new rollouts and 16,384 held"
        yield Row(what, costs[16384][number], "1,024 held", costs[1024][number], unit=unit)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
