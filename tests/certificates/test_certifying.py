"""`certify` and `verify` on real jobs."""

import json
from xml.etree import ElementTree

import pytest

CAREFUL = {
    "setup": """
        import hashlib, io
        for newest in sorted(out.glob("step-*"), reverse=True):
            data = newest.read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                path = io.BytesIO(data[32:])
                break
        else:
            assert not list(out.glob("step-*")), "every checkpoint is damaged"
        """,
    "resuming": "isinstance(path, io.BytesIO)",
    "save": """
        torch.save(state, buffer := io.BytesIO())
        with open(out / "partial", "wb") as file:
            file.write(hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())
            file.flush()
            os.fsync(file.fileno())
        os.replace(out / "partial", out / f"step-{step + 1:03}.pt")
        os.fsync(os.open(out, os.O_RDONLY))
        """,
}


@pytest.fixture
def certify(project):
    project.run("samerun", "keygen", "../key")

    def run(policy, *options):
        project.write("policy.toml", policy)
        words = ("--policy", "policy.toml", "--json", "result.json", *options, "--", "python", "train.py", "{dir}")
        outcome = project.run("samerun", "certify", *words)
        print(outcome.text)
        assert (project.folder / "samerun-certificate").exists() == (outcome.status == 0 and "--key" in options)
        if outcome.status != 2:
            found = json.loads((project.folder / "result.json").read_text())["requirements"]
            outcome.result = {requirement["name"]: requirement["status"] for requirement in found}
        return outcome

    return run


def test_a_sound_saver_of_one_file_is_certified_until_its_code_changes(project, certify):
    project.script(**CAREFUL)
    outcome = certify('profile = "spot"\nstates = 2\nmost-steps-lost = 4', "--key", "../key")
    assert (outcome.status, outcome.result["preempt"], outcome.result["manifest"]) == (0, "passed", "skipped")
    verify = ("samerun", "verify", "--key", "../key.pub", "--policy", "policy.toml")
    assert project.run(*verify).status == 0
    project.script()
    changed = project.run(*verify)
    assert changed.status == 1 and "train.py has changed" in changed.text


def test_a_failed_drill_needs_no_key(project, certify):
    project.script()
    outcome = certify('drills = ["bit-flip", "manifest"]\nstates = 2', "--junit", "junit.xml")
    assert (outcome.status, outcome.result) == (1, {"check": "passed", "bit-flip": "failed", "manifest": "unknown"})
    cases = ElementTree.parse(project.folder / "junit.xml").iterfind(".//testcase[failure]")
    assert [case.get("name") for case in cases] == ["verdict", "bit-flip"]


def test_a_job_that_diverges_is_neither_drilled_nor_signed(project, certify):
    project.script(setup="random.seed(0)", before="x = x + random.random()")
    outcome = certify("", "--key", "../key")
    assert (outcome.status, outcome.result) == (1, {"check": "failed"})
    assert "[rng.python, confirmed]" in outcome.text


def test_code_that_changes_under_the_test_is_not_signed(project, certify):
    project.script()
    project.write("policy.toml", "drills = []")
    words = ("--policy", "policy.toml", "--key", "../key", "--", "python", "train.py", "{dir}")
    process = project.start("samerun", "certify", *words)
    assert process.stdout.readline().startswith("samerun: ")
    project.write("late.py", "")
    assert "late.py changed" in process.communicate()[0]
    assert process.returncode == 2 and not (project.folder / "samerun-certificate").exists()


def test_certify_has_its_own_table_of_settings(project):
    project.write("pyproject.toml", '[tool.samerun]\ncommand = "true"\nat = 4\n[tool.samerun.certify]\npolicy = "spt"')
    outcome = project.run("samerun", "certify")
    assert outcome.status == 2 and "Did you mean spot?" in outcome.text
