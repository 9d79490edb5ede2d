import sys
import venv

import pytest

import samerun


@pytest.mark.parametrize(
    ("options", "command", "expected"),
    [
        ([], ["no-such-program"], ["[cannot-start]", "no-such-program"]),
        (
            [],
            ["python", "-c", "print('\\x1b[2Jlast words'); exit(7)"],
            ["[job-failed]", "status 7", "\\x1b[2Jlast words"],
        ),
        ([], ["python", "-c", "pass"], ["[no-steps]"]),
        (["--timeout", 1], ["sh", "-c", "echo waiting; sleep 600"], ["[hung]", "waiting", "--timeout"]),
        ([], ["python", "train.py", "{checkpoint}"], ["[early-placeholder]", "--resume"]),
        (["--resume", "it's"], ["true"], ["[bad-words]"]),
        (["--output", ".."], ["true"], ["[bad-output]"]),
        ([], [], ["[no-command]"]),
    ],
)
def test_a_job_that_cannot_be_checked_exits_2_with_the_cause(project, options, command, expected):
    outcome = project.check(*options, command=command)
    assert (outcome.status, outcome.result) == (2, None)
    assert [text for text in expected if text not in outcome.text] == []
    assert "Traceback" not in outcome.text


def test_a_job_that_never_saves_is_stopped_and_told_what_it_wrote(project):
    project.script(steps=10**9, save="(out / 'events.log').write_text('hello')")
    outcome = project.check("--steps", 30)
    assert outcome.status == 2
    assert "No checkpoint was written in 30 steps" in outcome.text
    assert "The job wrote only events.log" in outcome.text


def test_an_interpreter_without_samerun_is_named(project, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    outcome = project.check(command=[tmp_path / "bare/bin/python", "-c", "pass"])
    assert outcome.status == 2
    assert f"runs in {tmp_path}/bare/bin/python, where samerun is not installed" in outcome.text


def test_settings_come_from_pyproject_and_the_command_line_wins(project):
    settings = "\ufeff[tool.samerun]\r\ncommand = \"sh -c 'sleep 2; exit 5'\"\r\ntimeout = 0.2\r\nat = 4\r\n"
    (project.folder / "pyproject.toml").write_bytes(settings.encode())
    assert "[hung]" in project.check(command=[]).text
    assert "status 5" in project.check("--timeout", 60, command=[]).text


def test_a_command_in_the_settings_may_be_pasted_and_saved_as_utf16_but_not_half_quoted(project):
    (project.folder / "pyproject.toml").write_text("[tool.samerun]\ncommand = \"sh\xa0-c 'exit 5'\"\n", "utf-16")
    assert "status 5" in project.check(command=[]).text
    project.write("pyproject.toml", '[tool.samerun]\ncommand = "sh -c \'exit 5"\n')
    assert "[bad-words]" in project.check(command=[]).text


def test_an_unknown_setting_is_an_error_with_a_suggestion(project):
    project.write("pyproject.toml", "[tool.samerun]\nsave_evry = 5\n")
    outcome = project.check()
    assert outcome.status == 2
    assert "Did you mean save-every?" in outcome.text


def test_the_command_starts_without_torch_or_numpy(project):
    program = "import sys, samerun.cli.check; print(sorted({'torch', 'numpy'} & set(sys.modules)))"
    assert project.run("python", "-c", program).text == "[]\n"


def test_the_python_api_returns_a_result_or_raises(project):
    project.script(steps=6)
    result = samerun.check([sys.executable, "train.py", "{dir}"], cwd=project.folder)
    assert (result.verdict, result.exit_status) == ("same", 0)
    with pytest.raises(samerun.SamerunError) as raised:
        samerun.check("false", cwd=project.folder)
    assert raised.value.slug == "job-failed"


def test_the_demo_shows_one_checkpoint_that_resumes_and_one_that_does_not(project):
    outcome = project.run("samerun", "demo")
    assert outcome.status == 0
    assert "step 8 (epoch boundary): same" in outcome.text
    assert "step 12 (mid-epoch, later epoch): diverged" in outcome.text
    assert "order is never saved" in outcome.text
    assert project.files() == {}
