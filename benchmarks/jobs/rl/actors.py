"""Ray actors that keep the ledger for a driver with no torch: python actors.py DIR sound|lossy"""

import json
import os
import site
import sys
import tempfile
from pathlib import Path

from samerun import ledger

# As in examples/rl/grpo.py, this keeps Ray on this machine.
home = tempfile.TemporaryDirectory()
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home.name)
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
import ray  # noqa: E402


@ray.remote(num_cpus=0)
class Worker:
    def generate(self, prompt):
        ledger.issued([prompt])
        ledger.ready([prompt])
        return prompt

    def train(self, prompts):
        ledger.trained(prompts)


ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
generator, learner, path = Worker.remote(), Worker.remote(), Path(sys.argv[1], "state.json")
cursor, held = json.loads(path.read_text()) if path.exists() else (0, [])
held = held if sys.argv[2] == "sound" else []
while held or cursor < 20:
    while len(held) < 4 and cursor < 20:
        held.append(ray.get(generator.generate.remote(cursor)))
        cursor += 1
    ray.get(learner.train.remote([held.pop(0)]))
    if cursor == 10:
        path.write_text(json.dumps([cursor, held]))
