"""Time `samerun check` beside a plain run and beside its peers, where they are installed.

python benchmarks/check.py [small] [peers] [overhead] [diagnosis] [traces] [ranks] [repair]
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from samerun.gate.alignment import Alignment
from samerun.gate.findings import Findings
from samerun.gate.trajectory import RankComparison
from samerun.gate.verdict import checks_of
from samerun.jobs.trace import Trace
from samerun.probe import events

JOBS = Path(__file__).with_name("jobs")
OWN_PEAK = (
    "import resource, sys, samerun; result = samerun.check(sys.argv[1:]); "
    "print('own', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result.verdict)"
)


def timed(folder, command, statuses=(0,)):
    """Run a command in `folder`, with a new empty `out` there."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    began = time.perf_counter()
    words = command.split() if isinstance(command, str) else command
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode not in statuses:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - began, done.stdout


def side_by_side(folder, commands, rounds):
    """Median seconds of each, taking turns so that a drift in the machine's speed falls on all alike."""
    times = {name: [] for name in commands}
    for _ in range(rounds):
        for name, (command, status) in commands.items():
            times[name].append(timed(folder, command, (status,))[0])
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"  {name:34} {seconds:6.2f} s  {seconds / next(iter(medians.values())):5.2f}x")


def numbers(word, text):
    return [float(found) for found in re.findall(rf"^{word} ([\d.]+)", text, re.MULTILINE)]


def small(folder):
    commands = {
        "plain run": ("python small.py out", 0),
        "check, all points": ("samerun check -- python small.py {dir}", 0),
        "check and diagnosis": ("samerun check -- python small.py {dir} forget", 1),
    }
    side_by_side(folder, commands, rounds=3)


def peers(folder):
    commands = {
        "samerun check": ("samerun check -- python trainer.py {dir}", 0),
        "plain run": ("python trainer.py out", 0),
    }
    if shutil.which("ckpt-chaos"):
        options = "--max-points 1 --modes before --fail-on CONTROL_FAIL --work out"
        commands["ckpt-chaos, one point"] = (f"ckpt-chaos run {options} -- python trainer.py {{out}}", 0)
    if shutil.which("flashpilot"):
        options = "--profile exact-training-resume --fault process-kill --scenario complete --run-dir out/run"
        commands["FlashPilot, one point, its own job"] = (f"flashpilot qualify hf-trainer {options}", 0)
    side_by_side(folder, commands, rounds=2)


def overhead(folder):
    _, plain = timed(folder, "python distilgpt2.py out")
    _, own = timed(folder, ["python", "-c", OWN_PEAK, "python", "distilgpt2.py", "{dir}"])
    probed = (folder / ".samerun/last/control.log").read_text()
    # The first step builds the optimizer's state, and the fourth waits for the snapshot of the save.
    step, probed_step = (
        statistics.median(numbers("seconds", text)[n] for n in (1, 2, 4, 5)) for text in (plain, probed)
    )
    (peak,), (probed_peak,) = numbers("peak", plain), numbers("peak", probed)
    print(f"  step: plain {step:.2f} s, probed {probed_step:.2f} s, {probed_step / step:.3f}x")
    print(f"  each step: plain {numbers('seconds', plain)}, probed {numbers('seconds', probed)}")
    print(f"  peak memory: plain {peak:.0f} MiB, probed {probed_peak:.0f} MiB, {probed_peak / peak:.3f}x")
    _, own_small = timed(folder, ["python", "-c", OWN_PEAK, "python", "small.py", "{dir}"])
    print(f"  samerun's own peak: {numbers('own', own)[0]:.0f} MiB; on small.py {numbers('own', own_small)[0]:.0f} MiB")


def diagnosis(folder):
    checked, _ = timed(folder, "samerun check -- python distilgpt2.py {dir}")
    diagnosed, _ = timed(folder, "samerun check -- python distilgpt2.py {dir} forget", (1,))
    print(f"  check {checked:.0f} s; with a fault and its diagnosis {diagnosed:.0f} s, {diagnosed / checked:.2f}x")


def traces(folder, steps=100_000, ranks=1, tensors=40):
    names = [f"layer{number}.weight" for number in range(tensors)]
    for rank in range(ranks):
        written = [events.Names(0, names), events.Hello(rank, rank, ranks, None, 0)]
        for step in range(1, steps + 1):
            prints = events.Prints(0, step.to_bytes(8) * tensors)
            state = dict.fromkeys(("batch", "loss", "parameters", "buffers", "modes", "rng"), prints)
            written.append(events.Pass(state, 1 / step, bytes(64), [], None, 0, None, []))
            written.append(events.Update(step, True, [0.1], dict.fromkeys(("held", "gradients", "optimizer"), prints)))
        payloads = map(msgspec.msgpack.encode, written)
        (folder / f"{rank}.trace").write_bytes(b"".join(len(payload).to_bytes(4) + payload for payload in payloads))
    began = time.perf_counter()
    control, resume, findings = Trace(), Trace(), Findings()
    control.read(folder)
    resume.read(folder)
    read, resumed = time.perf_counter(), resume.ranks
    for rank, process in control.ranks.items():
        comparison = RankComparison(process, resumed[rank], rank, Alignment(0), control.names, findings)
        comparison.finish(True, True)
        assert comparison.next == steps
    assert findings.first_failure is None and checks_of([findings], list(resumed), set())
    compared = time.perf_counter() - read
    print(f"  {ranks:,} x {steps:,} steps: both read in {read - began:.1f} s, compared in {compared:.1f} s")


def ranks(folder):
    traces(folder, steps=100, ranks=1024)


def repair(folder):
    """What the hooks and the sidecar cost, taken from many tiny steps, in which it is easiest to see."""
    timed(folder, "samerun check --repair --json result.json -- python small.py {dir} forget", (1,))
    file = json.loads((folder / "result.json").read_text())["repair"]["file"]
    job, steps = "env STEPS=5000 EVERY=500 python small.py out forget", 5000
    runs = [
        [numbers("seconds", timed(folder, c)[1])[0] for c in (job, f"samerun run --repair {file} -- {job}")]
        for _ in range(3)
    ]
    plain, repaired = (min(column) / steps * 1e6 for column in zip(*runs, strict=True))
    print(f"  a step: plain {plain:.0f} us, with the repair on {repaired:.0f} us; a save every 500 steps")


if __name__ == "__main__":
    benchmarks = {run.__name__: run for run in (small, peers, overhead, diagnosis, traces, ranks, repair)}
    for name in sys.argv[1:] or benchmarks:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(shutil.copytree(JOBS, Path(scratch, "jobs"))))
