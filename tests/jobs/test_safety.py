import os
import signal
import time

import pytest

from samerun.jobs import confine, mirror


def test_an_earlier_runs_checkpoints_in_a_hard_coded_folder_are_neither_seen_nor_touched(project):
    newest = "out.mkdir(parents=True, exist_ok=True)\npath = max(out.glob('step-*.pt'), default=path)"
    rotate = (
        "torch.save(state, out / f'step-{step + 1:02}.pt')\nfor old in sorted(out.glob('step-*'))[:-2]: old.unlink()"
    )
    project.script(out="Path(__file__).resolve().parent / 'runs/a'", setup=newest, save=rotate)
    assert project.run("python", "train.py").status == 0
    before = project.files()
    outcome = project.check(command=["python", project.folder / "train.py"])
    assert (outcome.result["verdict"], outcome.result["control_steps"]) == ("same", 12)
    assert project.files() == before


def test_an_earlier_runs_folder_stays_there_empty_for_a_job_that_does_not_make_it(project):
    project.script(out="'runs'")
    (project.folder / "runs").mkdir()
    assert project.run("python", "train.py").status == 0
    outcome = project.check(command="python train.py")
    assert (outcome.result["verdict"], outcome.result["control_steps"]) == ("same", 12)


def test_pretrained_weights_stay_an_input_and_large_files_are_written_only_as_copies(project):
    setup = """
    import shutil
    model[0].load_state_dict(torch.load("weights/base.pt"))
    with open("large.dat", "r+b") as file:
        assert len(file.read()) > 4_000_000
        file.write(b"more")
    if os.path.exists("many"):
        Path("many/7").write_text("changed")
        shutil.rmtree("many")
    Path("../beside.txt").write_text("changed")
    """
    project.script(out="'weights'", setup=setup)
    (project.folder / "weights").mkdir()
    project.run("python", "-c", "import torch; torch.save(torch.nn.Linear(5, 8).state_dict(), 'weights/base.pt')")
    (project.folder / "large.dat").write_bytes(bytes(mirror.MAX_FILE_BYTES + 1))
    for number in range(mirror.MAX_ENTRIES + 1):
        project.write(f"many/{number}", "sample")
    beside = project.folder.parent / "beside.txt"
    beside.write_text("mine")
    before = project.files()
    assert project.check(command="python train.py").result["verdict"] == "same"
    assert project.files() == before
    assert beside.read_text() == "mine"


def test_an_existing_folder_elsewhere_is_guarded_and_output_gives_it_a_stand_in(project, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "last.pt").write_text("precious")
    project.script(out=repr(str(elsewhere)), resuming="sys.argv[1:]")
    blocked = project.check("--resume", "again", command="python train.py")
    assert blocked.status == 2
    assert f"--output {elsewhere}" in blocked.text
    assert project.line_of("torch.save") in blocked.text

    outcome = project.check("--resume", "again", "--output", elsewhere, command="python train.py")
    can_mount = project.run("unshare", "-rm", "true").status == 0
    assert outcome.result["verdict"] == "same" if can_mount else "[cannot-hide-output]" in outcome.text
    assert {path.name: path.read_text() for path in elsewhere.iterdir()} == {"last.pt": "precious"}


def test_a_new_folder_elsewhere_needs_no_flag_and_is_not_left_behind(project, tmp_path):
    project.script(out=repr(str(tmp_path / "new/run")), setup="os.makedirs(out, exist_ok=True)")
    assert project.check(command="python train.py").result["verdict"] == "same"
    assert not os.path.lexists(tmp_path / "new")


@pytest.mark.skipif(not confine.landlock_version(), reason="the kernel has no Landlock")
def test_the_kernel_stops_writers_that_are_not_python(project, tmp_path):
    (tmp_path / "precious").write_text("mine")
    outcome = project.check(command=["sh", "-c", f"echo gone > {tmp_path}/precious || rm {tmp_path}/precious"])
    assert outcome.status == 2
    assert "--output" in outcome.text
    assert (tmp_path / "precious").read_text() == "mine"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_samerun_however_it_ends(project, ending):
    job = "sh", "-c", "setsid sleep 600 & touch {dir}/up; sleep 600"
    # Tests that are run in the background inherit an ignored SIGINT.
    samerun = project.start("samerun", "check", *job, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not list(project.temporary.glob("samerun-*/files/dir/up")):
        assert samerun.poll() is None
        time.sleep(0.02)
    assert len(project.leftovers()) > 4
    samerun.send_signal(ending)
    samerun.communicate()
    deadline = time.monotonic() + (60 if ending == signal.SIGKILL else 0)
    while project.leftovers() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert project.leftovers() == []


def test_trackers_are_off_and_nothing_is_uploaded(project):
    project.write(
        "push.py",
        """
        import os
        from huggingface_hub import create_repo, upload_file

        print(create_repo("me/model").repo_id, upload_file(path_or_fileobj=b"x", path_in_repo="x", repo_id="me/model"))
        print(os.environ["WANDB_MODE"], os.environ["MLFLOW_TRACKING_URI"].partition(":")[0])
        """,
    )
    project.environment |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "online"}
    assert "| me/model None\n  | disabled sqlite" in project.check(command="python push.py").text
