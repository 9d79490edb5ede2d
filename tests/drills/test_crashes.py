import shlex

import pytest

CRASHES = ("--no-timed", "--only", "kill-in-save,power-loss")


def test_a_save_in_place_is_one_finding_that_a_real_kill_confirms_and_a_command_replays(project, saver):
    saver(save="torch.save(state, path)")
    before = project.files()
    outcome = project.drill("--no-timed", "--only", "kill-in-save,disk-full")
    assert outcome.status == 1
    assert outcome.outcomes("kill-in-save") == {"refused", "recovered"}
    (finding,) = outcome.result["findings"]
    assert (finding["slug"], finding["where"]) == ("written-in-place", project.line_of("torch.save(state, path)"))
    assert finding["families"] == ["kill-in-save", "disk-full"]
    assert any(drill["real"] and drill["outcome"] == "refused" for drill in outcome.result["drills"][:-2])
    assert (project.folder / finding["state"] / "last.pt").stat().st_size == 0
    assert project.files() == before

    again = project.run(*shlex.split(finding["replay"]))
    assert again.status == 1
    assert "2 of 2 drills" in again.text


def test_a_durable_save_passes_every_crash_and_its_recovery_is_timed(project, saver):
    saver()
    outcome = project.drill("--only", "kill-in-save,power-loss,disk-full,kill-in-restore,preempt", "--mtbf", "2h")
    assert outcome.status == 0
    assert {drill["outcome"] for drill in outcome.result["drills"]} == {"recovered"}
    assert [test["outcome"] for test in outcome.result["self_tests"]] == ["recovered", "refused", "silent"]
    assert {drill["steps_lost"] for drill in outcome.result["drills"] if drill["family"] == "power-loss"} == {0, 4}
    recovery = outcome.result["recovery"]
    stages = {stage["name"]: stage["seconds"] for stage in recovery["stages"]}
    assert sum(filter(None, stages.values())) == pytest.approx(recovery["seconds"], abs=0.01)
    assert stages["download or read"] is not None and stages["resharding"] is None
    assert recovery["loading_bytes"] > 0 and recovery["mtbf_seconds"] == 7200


@pytest.mark.parametrize(
    ("save", "slug", "outcome_of_it"),
    [
        ("publish(numbered(), encoded(state), file=False)", "file-not-synced", "refused"),
        (
            "old = newest(); publish(numbered(), encoded(state), folder=False); old.unlink(True)",
            "folder-not-synced",
            "lost",
        ),
    ],
)
def test_a_loss_of_power_names_the_missing_sync(project, saver, save, slug, outcome_of_it):
    saver(setup="path = newest()", save=save)
    outcome = project.drill(*CRASHES)
    assert outcome.families == {"kill-in-save": "passed", "power-loss": "failed"}
    assert list(outcome.findings) == [slug]
    assert outcome.findings[slug]["outcomes"][0] == outcome_of_it


def test_pruning_that_begins_only_at_a_later_save_is_drilled_too(project, saver):
    prune = "for old in sorted(out.glob('step-*')) if step > 6 else []: old.unlink()"
    saver(setup="path = newest()", save=f"{prune}\npublish(numbered(), encoded(state))", every=2)
    outcome = project.drill("--no-timed", "--only", "kill-in-save")
    assert outcome.findings["deleted-too-early"]["outcomes"] == ["lost"]
    assert outcome.findings["deleted-too-early"]["where"] == project.line_of("old.unlink")


def test_files_replaced_one_by_one_resume_as_another_run(project, saver):
    saver(
        save="publish(out / 'weights.pt', encoded(state.pop('model')))\npublish(path, encoded(state))",
        setup="load = torch.load\ntorch.load = lambda path: load(path) | dict(model=load(out / 'weights.pt'))",
    )
    outcome = project.drill("--no-timed", "--only", "kill-in-save,wrong-generation,missing")
    assert outcome.findings["replaced-in-parts"]["outcomes"] == ["silent"]
    assert outcome.findings["replaced-in-parts"]["confirmed"]
    assert outcome.outcomes("wrong-generation") == {"silent"}
    assert outcome.outcomes("missing") == {"refused", "lost"}


@pytest.mark.parametrize(
    "save",
    [
        "torch.save(state, out / 'staged'); subprocess.run(['cp', out / 'staged', path], check=True)",
        "import numpy; data = encoded(state); numpy.memmap(path, mode='w+', shape=len(data))[:] = list(data)",
    ],
    ids=["child-process", "mapping"],
)
def test_a_save_is_seen_whoever_writes_it(project, saver, save):
    saver(save=save)
    outcome = project.drill("--no-timed", "--only", "kill-in-save", "--states", 9)
    assert outcome.findings["written-in-place"]["summary"].startswith("last.pt")


def test_a_leftover_that_breaks_only_the_next_save_is_found(project, saver):
    saver(save="(out / 'busy').mkdir(); publish(path, encoded(state)); (out / 'busy').rmdir()")
    outcome = project.drill("--no-timed", "--only", "kill-in-save")
    assert outcome.findings["left-over"]["outcomes"] == ["refused"]


def test_an_error_that_a_background_save_swallows_is_silent(project, saver):
    quietly = "def quietly(data):\n    try: publish(path, data)\n    except OSError: pass\n"
    saver(
        setup=quietly, save="(thread := threading.Thread(target=quietly, args=[encoded(state)])).start(); thread.join()"
    )
    outcome = project.drill("--no-timed", "--only", "disk-full,kill-in-save")
    assert outcome.families == {"kill-in-save": "passed", "disk-full": "failed"}
    assert list(outcome.findings) == ["error-swallowed"]


def test_a_restore_that_consumes_its_checkpoint_is_found(project, saver):
    saver(load="path.rename(out / 'used.pt')")
    outcome = project.drill("--no-timed", "--only", "kill-in-restore")
    assert outcome.findings["restore-changes-files"]["outcomes"] == ["lost"]


def test_a_job_that_diverges_anyway_is_judged_against_its_own_clean_resume(project, saver):
    saver(load="torch.manual_seed(5)")
    outcome = project.drill("--no-timed", "--only", "kill-in-save,bit-flip,preempt")
    assert outcome.result["baseline"] == "clean-resume"
    assert "judged against its own clean resume" in " ".join(outcome.text.split())
    assert outcome.families == {"kill-in-save": "passed", "preempt": "passed", "bit-flip": "failed"}


def test_an_unseeded_job_that_is_told_which_checkpoint_to_load_passes(project, saver):
    saver(
        setup="torch.seed(); model[0].reset_parameters(); model[3].reset_parameters(); path = Path(sys.argv[-1])",
        resuming="sys.argv[2:]",
        save="publish(numbered(), encoded(state))",
    )
    outcome = project.drill("--resume", "{checkpoint}", *CRASHES)
    assert outcome.status == 0
    assert {drill["resumed_from"] for drill in outcome.result["drills"]} == {0, 4, 8}


def test_sampled_states_come_with_the_chance_of_a_miss(project, saver):
    saver(
        save="(file := open(out / 'partial', 'wb', 0)).writelines(encoded(state).splitlines(True) * 9)\n"
        "publish(path, encoded(state))"
    )
    outcome = project.drill("--no-timed", "--only", "kill-in-save", "--states", 6)
    (family,) = outcome.result["families"]
    assert family["tried"] <= 6 < family["possible"]
    assert family["coverage"] == {"draws": 2, "fault_rate": 0.05, "chance_missed": 0.9025}
    assert "independent draws" in outcome.text


def test_where_tracing_is_forbidden_the_verdict_is_inconclusive_and_says_what_is_left(project, saver):
    saver()
    # A process may have only one listener, so under another tracer there can be none for samerun.
    outer = """
        import subprocess, sys
        from samerun.jobs.tracer import Tracer
        with Tracer() as tracer:
            sys.exit(subprocess.run(sys.argv[1:], preexec_fn=tracer.attach).returncode)
    """
    project.write("outer.py", outer)
    words = "samerun drill --no-timed --only kill-in-save,truncate -- python train.py {dir}".split()
    outcome = project.run("python", "outer.py", *words)
    assert outcome.status == 3
    assert "The coverage that is left: kill-in-restore" in " ".join(outcome.text.split())
    assert "passed  truncate" in outcome.text


def test_the_store_passes_every_family_and_with_a_key_even_forged_checksums(project, saver):
    store = """
import samerun
model.append(nn.Sequential(nn.Linear(1, 200), nn.Linear(200, 200), nn.Linear(200, 1)).requires_grad_(False))
for parameter in model[-1].parameters(): parameter.grad = torch.zeros_like(parameter)
model.zero_grad = model[:-1].zero_grad
store = samerun.Store(out, key=b"sixteen bytes ..", retention=samerun.Retention(last=2))
start = store.restore({"model": model}) or 0
"""
    saver(setup=store, resuming="False", save="store.save(step + 1, {'model': model})", steps=18)
    outcome = project.drill("--no-timed", "--states", 8)
    assert outcome.status == 0
    assert [name for name, status in outcome.families.items() if status != "passed"] == ["workers"]
    assert any("to match" in drill["what"] for drill in outcome.result["drills"])


def test_a_loss_of_power_is_not_blamed_on_a_copy_that_the_job_never_reads(project, saver):
    saver(save="publish(path, encoded(state), file=False); (out / 'copy.bin').write_bytes(bytes(64))", steps=10)
    outcome = project.drill("--no-timed", "--only", "power-loss", "--states", 0)
    assert [finding["summary"].split()[0] for finding in outcome.result["findings"]] == ["last.pt"]


def test_a_real_kill_and_a_built_one_agree_on_which_checkpoint_a_diverging_job_is_told(project, saver):
    saver(setup="", resuming="sys.argv[2:]", load="torch.manual_seed(5)", save="torch.save(state, path)")
    outcome = project.drill("--resume", "--from {checkpoint}", "--case", "kill-in-save/8.1")
    assert [drill["outcome"] for drill in outcome.result["drills"]] == ["refused", "refused"]
    assert "--resume '--from {checkpoint}' -- python train.py {dir}" in outcome.text
