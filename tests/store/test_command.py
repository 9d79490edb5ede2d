import json
import subprocess
import sys

import pytest
import safetensors.torch
from click.testing import CliRunner

import samerun
from samerun.cli import main


@pytest.fixture
def run(tmp_path):
    def invoke(name, *words, status=0, store=tmp_path):
        result = CliRunner().invoke(main, ["store", name, *map(str, (store, *words))], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def test_it_lists_and_verifies(store, job, files, run):
    job().train(store, [1, 2, 3], metrics={"loss": samerun.Metric(0.25, "val")})
    assert run("verify").count("is sound, unsigned") == 3
    files.flip(files.manifest(2))
    files.flip(files.data(3))
    assert run("verify", status=1).count("[damaged]") == 2
    run("verify", 1)
    rows = run("list").splitlines()[1:]
    assert [("loss=0.25" in row, "damaged" in row) for row in rows[:2]] == [(True, False), (False, True)]
    assert "newest 1 of 3" in run("list", "--last", 1)


def test_it_rolls_back_holds_prunes_archives_and_exports(tmp_path, store, job, steps, run):
    job().train(store, [1, 2, 3, 4])
    run("hold", 1)
    run("rollback", 3)
    assert "Would delete 3" in run("prune", "--last", 1, "--dry-run")
    assert steps(store) == [1, 2, 3, 4, 3]
    run("prune", "--last", 1)
    run("archive", 1, tmp_path / "cold")
    assert "[held]" in run("delete", 1, status=2)
    run("release", 1)
    run("delete", 1)
    assert (steps(store), steps(samerun.Store(tmp_path / "cold"))) == ([3], [1])
    run("export", tmp_path / "out.safetensors")
    assert safetensors.torch.load_file(tmp_path / "out.safetensors").keys() == job().weights().keys()


def test_it_checks_signatures_only_with_the_key(tmp_path, job, run):
    (key := tmp_path / "key").write_bytes(b"sixteen bytes or more")
    job().train(samerun.Store(tmp_path, key=key.read_bytes()), [1])
    assert "not checked" in run("verify")
    assert "signed with this" in run("verify", "--key", key)
    key.write_bytes(b"another key of the same sort")
    assert "[bad-signature]" in run("verify", "--key", key, status=1)


def test_bad_input_is_named(tmp_path, store, job, run):
    assert "not a store" in run("list", store=tmp_path / "nowhere", status=2)
    job().train(store, [1])
    assert "no checkpoint of step 7" in run("rollback", 7, status=2)
    assert "It has: model, optimizer" in run("export", tmp_path / "out", "--entry", "net", status=2)
    assert "last >= 1" in run("prune", "--last", 0, status=2)
    assert "its own archive" in run("archive", 1, tmp_path / "data" / "..", status=2)


def test_savings_are_reported_only_for_a_job_that_passed_check(tmp_path, store, job, run):
    job(frozen=1 << 20).train(store, [1, 2])
    (report := tmp_path / "check.json").write_text(json.dumps({"verdict": "same"}))
    assert "99." in run("savings", "--check", report)
    of_another_job = json.dumps({"verdict": "same", "command": ["python", "other.py"]})
    for text in (json.dumps({"verdict": "diverged"}), "{}", of_another_job):
        report.write_text(text)
        assert "[not-checked]" in run("savings", "--check", report, status=2)


def test_the_command_starts_without_torch():
    script = "import sys, samerun.cli.store; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_inspect_and_diff_read_a_store(tmp_path, store, job, files):
    def samerun_says(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        return result.exit_code, result.output

    job().train(store, [1, 2])
    store.rollback(1)
    status, output = samerun_says("inspect", tmp_path)
    assert (status, "samerun store" in output, "verified" in output) == (0, True, True)
    assert samerun_says("diff", tmp_path, min(tmp_path.glob("checkpoints/*")))[0] == 0
    status, output = samerun_says("diff", files.manifest(1), files.manifest(2))
    assert (status, "model.0.weight" in output) == (1, True)
    files.flip(files.data(2))
    status, output = samerun_says("inspect", files.manifest(2))
    assert (status, "[wrong-digest]" in output) == (1, True)
