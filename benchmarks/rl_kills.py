"""Whether the rollout buffer holds, in generated scenarios and under kills.

python benchmarks/rl_kills.py scenarios [N] | kills [N] | checked-kills [N]
"""

import importlib.util
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import samerun

JOBS = Path(__file__).resolve().parent / "jobs/rl"
EXAMPLE = JOBS.parents[2] / "examples/rl/grpo.py"


def check(folder, *words, **settings):
    command = [sys.executable, *words]
    return samerun.check(command, cwd=folder, settings=samerun.Settings(compare="samples", **settings))


def scenarios(folder, count=10_000):
    sys.path.append(str(JOBS.parents[2] / "tests/rl"))
    started = time.monotonic()
    samerun.rl.generated(importlib.import_module("buffers").Ours, examples=count)()
    print(f"{count:,} generated scenarios lost nothing, in {time.monotonic() - started:.0f} s")


def kills(folder, count=200):
    """SIGKILL the example at random moments, saves among them, and judge it by what it prints alone."""
    spec = importlib.util.spec_from_file_location("grpo", EXAMPLE)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    example.torch.optim.Adam([example.torch.zeros(1)]), samerun.Store  # Imported once, before the forks.
    killed = runs = partial = 0
    while killed < count:
        out, log, runs = folder / f"run{runs}", folder / f"log{runs}", runs + 1
        sampler = ["weight_fifo", "in_order"][runs % 2]
        while run_until_killed(example, log, "--out", str(out), "--save-every", "2", "--sampler", sampler):
            killed += 1
        steps = dict(re.findall(r"step (\d+): .* groups \[(.*)\]\n", log.read_text()))  # The last of each counts.
        assert Counter(int(group) for groups in steps.values() for group in groups.split(",")) == Counter(range(160))
        partial += len(re.findall(r"Resumed .*: [123]\b", log.read_text()))
    print(f"{killed} kills in {runs} runs: nothing lost or repeated. {partial} resumes held a partly generated group.")


def run_until_killed(example, log, *words):
    log.touch()
    size = log.stat().st_size
    if not (child := os.fork()):
        try:
            sys.argv[1:], sys.stdout = words, log.open("a", buffering=1)
            example.main()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    while log.stat().st_size == size:
        assert not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) or log.stat().st_size > size
        time.sleep(0.002)
    time.sleep(random.uniform(0, 0.15))
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status <= 0
    return status


def checked_kills(folder, count=200):
    words = "--out", "{dir}", "--save-every", "2", "--prompts", str(8 * count + 32)
    result = check(folder, EXAMPLE, *words, kills=count, steps=10**6)
    print(f"{result.verdict} after {result.kills} kills in a row, in {result.seconds} s", result.reason or "")
    assert result.verdict == "same" and result.kills == count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        globals()[sys.argv[1].replace("-", "_")](Path(scratch), *map(int, sys.argv[2:]))
