"""What one more crash state costs `drill` and ckpt-chaos, and the disk that a drill takes."""

import json
import os
import re
import shutil
import subprocess
import time

from measure import Row, benchmark, run

PEER_POINTS = 4


def drills_in(folder):
    return json.loads((folder / "result.json").read_text())["drills"]


@benchmark
def drill_peers(folder):
    """Both take one state at a time. The peer's figure is what each further point adds, without its start."""
    for script in ("small.py", "trainer.py") if shutil.which("ckpt-chaos") else ():
        ours = f"samerun drill --only kill-in-save --states 0 --no-timed --json result.json -- python {script} {{dir}}"
        seconds = run(folder, ours).seconds
        states = sum(not drill["real"] for drill in drills_in(folder))
        theirs = "ckpt-chaos run --modes before --jobs 1 --fail-on CONTROL_FAIL --work out --max-points"
        one, several = (run(folder, f"{theirs} {n} -- python {script} {{out}}", [0]) for n in (1, 1 + PEER_POINTS))
        points = int(re.search(r"(\d+) (?:crash )?points?", several.output)[1])
        each = (several.seconds - one.seconds) / (points - 1)
        yield Row(
            f"one of {states} crash states of {script}, start included", seconds / states, "ckpt-chaos", each, 0.1
        )


@benchmark
def drill_disk(folder):
    (scratch := folder.parent / "scratch").mkdir()
    environment = os.environ | {"WIDTH": "100000", "TMPDIR": str(scratch)}
    run(folder, "env WIDTH=100000 python small.py out")
    size = (folder / "out/last.pt").stat().st_size
    for states in (4, 40):
        words = f"samerun drill --no-timed --states {states} --json result.json -- python small.py {{dir}}".split()
        drill = subprocess.Popen(
            words, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        peak = 0
        while drill.poll() is None:
            peak = max(peak, int(subprocess.run(["du", "-sb", scratch], capture_output=True).stdout.split()[0]))
            time.sleep(0.1)
        yield Row(
            f"most on disk in {len(drills_in(folder))} drills", peak / 2**20, "a checkpoint", size / 2**20, unit="MiB"
        )
