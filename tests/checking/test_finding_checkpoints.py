import pytest

BY_NAME = {"setup": "path = Path(sys.argv[2]) if sys.argv[2:] else path", "resuming": "sys.argv[2:]"}
BY_A_CHILD = """
import io, subprocess
torch.save(state, held := io.BytesIO())
subprocess.run(["dd", f"of={path}"], input=held.getvalue(), check=True)
"""


def test_the_checkpoint_is_told_from_exports_that_are_written_after_it(project):
    save = """
    torch.save(state, out / "last.pt")
    torch.save(model.state_dict(), out / "best.pt")
    torch.save(torch.ones(900), out / f"samples-{step}.pt")
    """
    project.script(**BY_NAME, save=save)
    outcome = project.check("--resume", "{checkpoint}")
    assert outcome.result["verdict"] == "same"
    assert {point["checkpoint"] for point in outcome.result["points"]} == {"last.pt"}


def test_a_whole_other_command_with_a_step_and_a_glob_through_a_shell_wrapper(project):
    project.script(**BY_NAME, save="torch.save(state, out / f'at-{step + 1}.pt')")
    project.write("again.sh", 'python -m train "$1" "$1/at-$2.pt"')
    outcome = project.check("--resume-command", "sh again.sh {dir} {step}", "--checkpoint", "at-*.pt", "--at", 8)
    assert outcome.result["verdict"] == "same"
    assert {point["checkpoint"] for point in outcome.result["points"]} == {"at-8.pt"}


def test_dir_is_filled_in_a_config_file_and_other_braces_are_left_alone(project):
    project.script(out="__import__('json').load(open(sys.argv[1]))['out']", setup="assert sys.argv[2] == '{\"a\":{x}}'")
    project.write("run.json", '{"out": "{dir}"}')
    before = project.files()
    assert project.check(command='python train.py run.json {"a":{x}}').result["verdict"] == "same"
    assert project.files() == before


@pytest.mark.parametrize(
    "save",
    [
        """
        import copy, threading
        def write(state):
            with open(out / "next", "wb") as file:
                opened.set()
                time.sleep(0.2)
                torch.save(state, file)
            os.replace(out / "next", path)
        if step > start + 3:
            writer.join()
        opened = threading.Event()
        writer = threading.Thread(target=write, args=[copy.deepcopy(state)])
        writer.start()
        opened.wait()
        """,
        BY_A_CHILD,
    ],
    ids=["thread", "child process"],
)
def test_a_save_is_found_whoever_writes_it(project, save):
    project.script(save=save, after="time.sleep(0.01)")
    outcome = project.check()
    assert outcome.result["verdict"] == "same"
    assert {point["step"] for point in outcome.result["points"]} == {4, 8}


def test_an_unannounced_save_among_many_files_is_noticed_before_a_kill(project):
    setup = "for number in range(0 if path.exists() else 3000): (out / f'{number}.png').touch()"
    project.script(setup=setup, save=BY_A_CHILD)
    assert project.check("--no-diagnose").result["verdict"] == "same"


def test_a_job_that_starts_over_is_told_how_to_resume(project):
    project.script(**BY_NAME)
    outcome = project.check()
    assert [cause["kind"] for cause in outcome.confirmed] == ["restart"]
    assert "--resume '--resume {checkpoint}'" in outcome.confirmed[0]["fix"]


def test_words_that_the_job_rejects_are_no_fault_of_its_checkpoint(project):
    project.script(setup="import argparse\nargparse.ArgumentParser().parse_args(sys.argv[2:])")
    outcome = project.check("--resume", "--continue")
    assert outcome.status == 2
    assert "[bad-resume-command]" in outcome.text
    assert "unrecognized arguments: --continue" in outcome.text


def test_a_crash_names_its_own_log_though_other_candidates_were_tried_after_it(project):
    project.script(
        setup="import numpy\nextra = dict(order=numpy.arange(3))\npath = Path(sys.argv[-1])",
        resuming="len(sys.argv) > 2",
        save="torch.save(state, out / f'step-{step}.pt')",
    )
    (cause,) = project.check("--resume", "{checkpoint}").confirmed
    assert cause["summary"].endswith("torch.load refuses what the job saved")
    logs = {path.name: path.read_text() for path in (project.folder / ".samerun/last").glob("resume*.log")}
    assert [name for name in logs if "UnpicklingError" in logs[name]] == ["resume-from-step-4.log"]
    assert "resume-from-step-4.log" in cause["fix"]
    assert len(logs) > 1
