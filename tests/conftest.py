"""A project folder with a small training script in it, and the real `samerun` command to run there."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

SCRIPT = """
import os, random, sys, time
from pathlib import Path

import torch
from torch import nn

out = Path({out})
torch.manual_seed(0)
inputs, labels = torch.randn(6, 4, 5), torch.randn(6, 4, 1)
model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))
optimizer = {optimizer}
path, start, extra = out / "last.pt", 0, dict()
{setup}
if {resuming}:
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    if optimizer:
        optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["rng"])
    start = saved["step"]
{load}

for step in range(start, {steps}):
    x, y = inputs[step % 6], labels[step % 6]
{before}
    model.zero_grad()
    nn.functional.mse_loss(model(x), y).backward()
    if optimizer:
        optimizer.step()
    else:
        for parameter in model.parameters():
            parameter.data -= 0.05 * parameter.grad
{after}
    if (step + 1) % {every} == 0:
        state = dict(model=model.state_dict(), rng=torch.get_rng_state(), step=step + 1, **extra)
        state["optimizer"] = optimizer and optimizer.state_dict()
{save}
{finish}
"""
INDENTS = {"load": 4, "before": 4, "after": 4, "save": 8, "setup": 0, "finish": 0}


@dataclass
class Outcome:
    status: int
    text: str
    result: dict | None

    def check(self, name):
        return {check["status"] for check in self.result["checks"] if check["name"] == name}

    def outcomes(self, family):
        return {drill["outcome"] for drill in self.result["drills"] if drill["family"] == family}

    @property
    def families(self):
        return {family["name"]: family["status"] for family in self.result["families"]}

    @property
    def findings(self):
        return {finding["slug"]: finding for finding in self.result["findings"]}

    @property
    def confirmed(self):
        return [cause for cause in self.result["causes"] if cause["confirmed"]]


class Project:
    def __init__(self, folder, temporary):
        self.folder, self.temporary = folder, temporary
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.environment = os.environ | {"PATH": path, "TMPDIR": str(temporary), "OMP_NUM_THREADS": "1"}
        self.environment["TEST_PROJECT"] = str(folder)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def script(self, **changes):
        """A sound job but for `changes`. It updates by hand unless given an optimizer, which is slow to import."""
        fields = {"out": "sys.argv[1]", "optimizer": "None", "resuming": "path.exists()", "steps": 12, "every": 4}
        fields |= dict.fromkeys(INDENTS, "") | {"save": "torch.save(state, path)"} | changes
        blocks = {name: textwrap.indent(textwrap.dedent(fields[name]), " " * n) for name, n in INDENTS.items()}
        self.write("train.py", SCRIPT.format(**fields | blocks))

    def line_of(self, text):
        lines = (self.folder / "train.py").read_text().splitlines()
        return f"train.py:{next(number for number, line in enumerate(lines, 1) if text in line)}"

    def start(self, *words, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(list(map(str, words)), cwd=self.folder, env=self.environment, **streams | options)

    def run(self, *words):
        process = self.start(*words)
        text = process.communicate()[0]
        return Outcome(process.returncode, text, None)

    def drill(self, *options, command="python train.py {dir}"):
        return self.check(*options, command=command, verb="drill")

    def check(self, *options, command="python train.py {dir}", verb="check"):
        report = self.folder.parent / "result.json"
        report.unlink(missing_ok=True)
        words = command.split() if isinstance(command, str) else command
        outcome = self.run("samerun", verb, "--json", report, *options, "--", *words)
        outcome.result = json.loads(report.read_text()) if report.exists() else None
        print(outcome.text)
        assert self.leftovers() == []
        return outcome

    def leftovers(self):
        """The scratch folders and processes of any check of this project."""
        found = [str(path) for path in self.temporary.glob("samerun-*")]
        for process in psutil.process_iter(["environ", "status"]):
            named = (process.info["environ"] or {}).get("TEST_PROJECT")
            if named == str(self.folder) and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        return found

    def files(self):
        """Every file's bytes, but for samerun's own folder."""
        paths = (path for path in self.folder.rglob("*") if path.is_file() and ".samerun" not in path.parts)
        return {path: path.read_bytes() for path in paths}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my projéct").mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        yield Project(tmp_path / "my projéct", Path(temporary))
