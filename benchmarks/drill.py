"""Time `samerun drill` beside a plain run, and beside ckpt-chaos where it is installed.

python benchmarks/drill.py [default] [plain] [trainer] [disk]
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from check import JOBS, side_by_side, timed

PEER_POINTS = 4


def default(folder):
    commands = {
        "plain run": ("python small.py out", 0),
        "drill, every family": ("samerun drill -- python small.py {dir}", 1),
    }
    side_by_side(folder, commands, rounds=2)


def per_state(folder, script):
    """The whole command over its states, and what one more state costs."""
    command = f"samerun drill --only kill-in-save --states 0 --no-timed --json result.json -- python {script} {{dir}}"
    seconds, _ = timed(folder, command, (0, 1))
    built = [
        drill["seconds"] for drill in json.loads((folder / "result.json").read_text())["drills"] if not drill["real"]
    ]
    whole, further = seconds / len(built), sum(built) / len(built)
    print(f"  samerun: {len(built)} states in {seconds:.1f} s; {whole:.2f} s a state, {further:.2f} s each further one")
    if shutil.which("ckpt-chaos"):
        options = "--modes before --jobs 1 --fail-on CONTROL_FAIL --work out"
        run = f"ckpt-chaos run {options} --max-points {{}} -- python {script}"
        one, _ = timed(folder, run.format(1) + " {out}")
        several, said = timed(folder, run.format(1 + PEER_POINTS) + " {out}")
        points = int(re.search(r"(\d+) (?:crash )?points?", said)[1])
        each = (several - one) / (points - 1)
        print(f"  ckpt-chaos: 1 point in {one:.1f} s, {points} in {several:.1f} s; {each:.2f} s each further one")
        print(f"  each further state: {each / further:.1f}x; with samerun's start counted too: {each / whole:.1f}x")


def plain(folder):
    per_state(folder, "small.py")


def trainer(folder):
    per_state(folder, "trainer.py")


def disk(folder):
    """The most that the scratch folder holds, in checkpoints, with few states and with many."""
    (scratch := folder / "scratch").mkdir()
    environment = os.environ | {"WIDTH": "100000", "TMPDIR": str(scratch)}
    (folder / "out").mkdir()
    subprocess.run(["python", "small.py", "out"], cwd=folder, env=environment, check=True, capture_output=True)
    size = max(path.stat().st_size for path in (folder / "out").iterdir())
    for states in (4, 40):
        words = f"samerun drill --no-timed --states {states} --json result.json -- python small.py {{dir}}".split()
        drill, peak = (
            subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT),
            0,
        )
        while drill.poll() is None:
            peak = max(peak, int(subprocess.run(["du", "-sb", scratch], capture_output=True).stdout.split()[0]))
            time.sleep(0.1)
        drills = len(json.loads((folder / "result.json").read_text())["drills"])
        print(
            f"  {drills} drills of a {size / 2**20:.0f} MiB checkpoint: at most {peak / size:.1f} checkpoints on disk"
        )


if __name__ == "__main__":
    benchmarks = {run.__name__: run for run in (default, plain, trainer, disk)}
    for name in sys.argv[1:] or benchmarks:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(shutil.copytree(JOBS, Path(scratch, "jobs"))))
