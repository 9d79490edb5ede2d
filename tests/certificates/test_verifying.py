"""What a certificate binds. The results in these are made up, and test_certifying.py has real ones."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from samerun import SamerunError
from samerun.api import make_job
from samerun.certificates import certificate
from samerun.certificates.code import code_of
from samerun.certificates.envelope import Envelope, Resource, Statement
from samerun.certificates.keys import Key
from samerun.certificates.policy import Policy, read_policy
from samerun.certificates.requirements import Requirement
from samerun.cli import main
from samerun.record import to_json
from samerun.result import Result

OUT = Path("samerun-certificate")


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    write("train.py", "lib/modèle.py", "conf/a.yaml", "notes.md")
    Key.generate().write(Path("../key"), Path("../key.pub"))


def issue(command="python train.py", policy=None):
    job, policy = make_job(command), policy or read_policy("exact")
    check = Result(verdict="same", evidence="bitwise", checks=[], points=[], command=list(job.command))
    evidence = certificate.evidence_of(job, policy, check, None)
    claim = certificate.claim_of(job, policy, [Requirement("check", "passed", "")], evidence)
    certificate.issue(OUT, code_of(job, policy.code, [OUT]), claim, evidence, Key.read(Path("../key")))


def verify(*words, key="../key.pub"):
    result = CliRunner().invoke(main, ["verify", "--key", key, *words], catch_exceptions=False)
    return result.exit_code, result.output


def bound(command="python train.py", globs=(), outputs=()):
    return {file.name for file in code_of(make_job(command), globs, outputs)}


def test_it_holds_in_a_copy_of_the_folder_and_after_the_job_has_run(monkeypatch):
    issue()
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    write("runs/metrics.json", "runs/last.pt")
    Path("notes.md").write_text("other")
    status, said = verify("--policy", "exact")
    assert status == 0 and "3 files, unchanged" in said and "another environment" not in said


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda: Path("lib/modèle.py").write_text("x"), "lib/modèle.py has changed"),
        (lambda: Path("conf/a.yaml").unlink(), "conf/a.yaml is missing"),
        (lambda: write("random.py"), "random.py is new"),
    ],
)
def test_a_change_to_the_code_is_named(change, said):
    issue()
    change()
    status, output = verify()
    assert status == 1 and said in output
    assert verify("--no-code")[0] == 0


@pytest.mark.parametrize("name", ["job.json", "environment.json", "policy.json", "check.json"])
def test_a_change_to_the_evidence_is_named(name):
    issue()
    (OUT / name).write_text("{}")
    status, output = verify()
    assert status == 1 and f"{name} has changed" in output


def test_nothing_is_believed_without_the_signature():
    issue()
    Key.generate().write(Path("../other"), Path("../other.pub"))
    assert verify(key="../other.pub")[0] == 1
    assert verify("--key", "../other.pub")[0] == 0
    envelope = json.loads((OUT / "certificate.json").read_text())
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]).replace(b"python", b"forged")).decode()
    (OUT / "certificate.json").write_text(json.dumps(envelope))
    status, output = verify()
    assert status == 1 and "forged" not in output


def test_a_weaker_policy_does_not_pass_for_a_profile():
    issue(policy=Policy())
    status, output = verify("--policy", "exact")
    assert status == 1 and "the signer's own" in output


def test_what_is_no_certificate_cannot_be_verified():
    statement = Statement(subject=[Resource.of("a", b"")], predicate_type="urn:other", predicate={})
    Path("other.json").write_bytes(to_json(Envelope.around(statement, Key.read(Path("../key")))))
    for name in ("other.json", "train.py", "absent"):
        status, output = verify(name)
        assert status == 2 and "[bad-certificate]" in output


def test_credentials_in_the_command_stay_out():
    issue(f"env HF_TOKEN=Zq7Zq7Zq7 python train.py --api-key Zq7Zq7Zq7 --token=Zq7Zq7Zq7 hf_{'Zq7' * 12} --lr 0.1")
    payload = certificate.read_envelope(OUT / "certificate.json").body
    assert b'"--lr","0.1"' in payload
    assert not any(b"Zq7" in data for data in (payload, *(file.read_bytes() for file in OUT.iterdir())))


def test_only_a_certificate_is_written_over():
    issue()
    certificate.expect_replaceable(OUT)
    write("mine/policy.json", "tls/certificate.json")
    for name in (".", "mine", "tls"):
        with pytest.raises(SamerunError):
            certificate.expect_replaceable(Path(name))


def test_the_code_is_what_git_would_keep_and_what_the_command_names():
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("runs/\nlocal.yaml\nmine.yaml\n")
    write("runs/hparams.yaml", "local.yaml", "mine.yaml", "env/pyvenv.cfg", "env/bin/python", "env/lib/a.py")
    write("result.json", "vocab.txt", "../shared.yaml")
    issue()
    names = bound("env/bin/python train.py local.yaml --vocab=vocab.txt ../shared.yaml", outputs=[Path("result.json")])
    assert names == {"train.py", "lib/modèle.py", "conf/a.yaml", "local.yaml", "vocab.txt", "../shared.yaml"}


def test_a_policy_can_say_what_the_code_is():
    assert bound(globs=["**/*.md"]) == {"notes.md", "train.py"}
    with pytest.raises(SamerunError, match="matches no file"):
        bound(globs=["src/*.py"])
    issue(policy=Policy(code=("conf/*",)))
    write("lib/other.py")
    assert verify()[0] == 0
    write("conf/b.py")
    assert "conf/b.py is new" in verify()[1]
