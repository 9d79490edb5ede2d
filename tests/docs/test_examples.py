"""The examples that need only a training script, taken from their pages and run as they stand."""

import re
import shlex
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language, containing=""):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    return next(text for text in found if containing in text)


def line(page, containing):
    found = re.findall(r"^    (samerun .*)", (DOCS / page).read_text(), re.MULTILINE)
    return shlex.split(next(text for text in found if containing in text), comments=True)


@pytest.fixture
def job(project):
    project.script(out="sys.argv[2]", steps=6)
    return project


def test_a_check_from_settings_alone(job):
    job.write("pyproject.toml", block("check.md", "toml", "[tool.samerun]"))
    outcome = job.run("samerun", "check")
    assert (outcome.status, "SAME" in outcome.text) == (0, True), outcome.text


def test_a_check_from_python(job):
    outcome = job.run(sys.executable, "-c", block("check.md", "python", "samerun.check") + "print(result.evidence)")
    assert outcome.text.endswith("bitwise\n"), outcome.text


def test_a_repair_is_made_and_kept_on(project):
    project.script(out="sys.argv[2]", steps=6, setup="out.mkdir(parents=True, exist_ok=True)", load="torch.seed()")
    assert project.run(*line("causes.md", "check --repair")).status == 1
    outcome = project.run(*line("causes.md", "run --repair"))
    assert outcome.status == 0, outcome.text
    assert (project.folder / "runs/a/.last.pt.samerun-0").exists()


def test_a_format_is_added_by_an_entry_point(project):
    _, entry = block("inspect.md", "toml").splitlines()
    project.write("my_package-1.dist-info/METADATA", "Name: my_package\nVersion: 1\n")
    project.write("my_package-1.dist-info/entry_points.txt", "[samerun.formats]\n" + entry.replace('"', ""))
    project.write("my_package/floats.py", block("inspect.md", "python"))
    (project.folder / "three.floats").write_bytes(bytes(12))
    outcome = project.run(sys.executable, "-m", "samerun", "inspect", "three.floats")
    assert (outcome.status, "raw floats" in outcome.text) == (0, True), outcome.text


def test_the_loop_around_a_store_goes_on_where_it_saved(tmp_path, monkeypatch):
    import torch

    import samerun

    def run(epochs):
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        names = {"samerun": samerun, "model": model, "optimizer": optimizer, "epochs": epochs, "seen": []}
        names |= {"dataset": range(32 * 60), "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1)}
        source = block("store.md", "python", "store.restore").replace("...\n", "seen.append(batch.tolist())\n")
        exec(source, names)
        return names["step"], names["seen"]

    monkeypatch.chdir(tmp_path)
    step, seen = run(epochs=2)
    assert run(epochs=2) == (step, seen[100:])
