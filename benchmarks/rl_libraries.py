"""Check real libraries by their samples, each in a way that loses some and a way that does not.

python benchmarks/rl_libraries.py [datasets] [torchdata] [trl] [sb3] [ray] [example]
"""

import os
import sys
import tempfile
from pathlib import Path

import samerun

JOBS = Path(__file__).resolve().parent / "jobs/rl"
EXAMPLE = JOBS.parents[2] / "examples/rl/grpo.py"
CASES = {
    "datasets": {"loaders.py {dir} datasets lossy": "diverged", "loaders.py {dir} datasets sound": "same"},
    "torchdata": {"loaders.py {dir} torchdata lossy": "diverged", "loaders.py {dir} torchdata sound": "same"},
    "trl": {"grpo.py {dir} 6": "diverged", "grpo.py {dir} 6 ledger": "diverged", "grpo.py {dir} 8": "same"},
    "sb3": {"dqn.py {dir} lossy": "diverged", "dqn.py {dir} sound": "same"},
    "ray": {"actors.py {dir} lossy": "diverged", "actors.py {dir} sound": "same"},
    "example": {
        "example --out {dir} --generators processes --sampler in_order": "same",
        "example --out {dir} --generators threads --sampler windowed": "same",
        "example --out {dir} --generators ray --save-every 15": "same",
    },
}

os.environ["HF_HUB_OFFLINE"] = "1"
wrong = 0
for name in sys.argv[1:] or CASES:
    for command, expected in CASES[name].items():
        script, *words = command.split()
        with tempfile.TemporaryDirectory() as folder:
            job = [sys.executable, EXAMPLE if script == "example" else JOBS / script, *words]
            result = samerun.check(job, cwd=folder, settings=samerun.Settings(compare="samples"))
        counts = {kind: len(getattr(result.samples, kind)) for kind in ("lost", "repeated", "unexpected")}
        print(f"{command}: {result.verdict} {counts}, {result.kills} kills, {result.seconds} s", flush=True)
        if result.verdict != expected:
            wrong += 1
            print(f"  not {expected}: {result.reason}")
sys.exit(wrong)
