"""What the benchmarks share: a row of the table, and ways to time whole processes in turn."""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

JOBS = Path(__file__).resolve().with_name("jobs")
BENCHMARKS = {}


class Row(NamedTuple):
    what: str
    ours: float
    against: str
    theirs: float
    most: float | None = None
    """The target for the ratio."""
    unit: str = "s"


class Cost(NamedTuple):
    seconds: float
    output: str
    peak_mib: float = 0.0


def benchmark(function):
    """It is given a folder with copies of the jobs, and yields rows."""
    BENCHMARKS[function.__name__.replace("_", "-")] = function
    return function


def run(folder, command, statuses=(0, 1)):
    """With a new empty `out` in the folder. A check or a drill may find a fault, but must come to a verdict."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    began = time.perf_counter()
    done = subprocess.run(_words(command), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode not in statuses or (done.returncode and "Traceback" in done.stdout):
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout[-3000:]}")
    return Cost(time.perf_counter() - began, done.stdout)


def with_peak(folder, command, statuses=(0,)):
    """Through a small process, since a child's peak memory starts at that of its parent."""
    program = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "print('most', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024); sys.exit(status)"
    )
    cost = run(folder, ["python", "-c", program, *_words(command)], statuses)
    return cost._replace(peak_mib=numbers("most", cost.output)[0])


def _words(command):
    return shlex.split(command) if isinstance(command, str) else command


def in_turns(actions, rounds):
    """The median of what each returns. They take turns, so that a drift in the machine's speed falls on all alike."""
    seen = [{name: action() for name, action in actions.items()} for _ in range(rounds)]
    return {name: statistics.median(one[name] for one in seen) for name in actions}


def race(folder, commands, rounds=3):
    """Each command's seconds. One that is given with an exit status must end with it, and any other with 0."""
    pairs = {name: one if isinstance(one, tuple) else (one, 0) for name, one in commands.items()}
    return in_turns({name: lambda c=c, s=s: run(folder, c, [s]).seconds for name, (c, s) in pairs.items()}, rounds)


def timed(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def numbers(word, text):
    return [float(found) for found in re.findall(rf"^{word} ([\d.]+)", text, re.MULTILINE)]


def evict(path):
    """From the page cache."""
    for name in filter(Path.is_file, [path, *path.rglob("*")]):
        with name.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def own_cost(folder, verb, command, **settings):
    """Of `samerun.check` or `samerun.drill`: the wall time, and the peak memory of samerun's process alone."""
    program = (
        f"import resource, samerun; kind = samerun.{'Settings' if verb == 'check' else 'DrillSettings'}; "
        f"result = samerun.{verb}({command!r}, settings=kind(**{settings!r})); print('verdict', result.verdict); "
        "print('own', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"
    )
    cost = with_peak(folder, ["python", "-c", program])
    assert "verdict inconclusive" not in cost.output, cost.output
    return cost._replace(peak_mib=numbers("own", cost.output)[0])
