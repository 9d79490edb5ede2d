"""What the benchmarks share: a row of the table, and ways to time whole processes in turn."""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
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
    peak_mib: float
    output: str


def benchmark(function):
    """It is given a folder with copies of the jobs, and yields rows."""
    BENCHMARKS[function.__name__.replace("_", "-")] = function
    return function


def run(folder, command, statuses=(0, 1)):
    """With a new empty `out` in the folder. A check or a drill may find a fault, but must come to a verdict."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    words = shlex.split(command) if isinstance(command, str) else command
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        said = output.seek(0) or output.read()
    if process.returncode not in statuses or (process.returncode and "Traceback" in said):
        raise SystemExit(f"{command} exited with {process.returncode}:\n{said[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, said)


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
    cost = run(folder, ["python", "-c", program], [0])
    assert "verdict inconclusive" not in cost.output, cost.output
    return cost._replace(peak_mib=numbers("own", cost.output)[0])
