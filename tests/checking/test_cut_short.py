"""Jobs that never reach their end, so that what they lost shows only in their live state."""

import shutil
from pathlib import Path

import pytest

ENDLESS = 10**6
COPIES = "copies = lambda: [p.detach().clone() for p in model.parameters()]\n"
KEPT = {
    "by parameter": ("average = dict(zip(model.parameters(), copies()))", "average.values()", "diverged"),
    "by address": ("average = {c.data_ptr(): c for c in copies()}", "average.values()", "diverged"),
    "in buffers": (
        "average = nn.Module()\nfor n, c in enumerate(copies()): average.register_buffer(f'b{n}', c)",
        "average.buffers()",
        "diverged",
    ),
    "beside views": (
        "average = [(p.data, c) for p, c in zip(model.parameters(), copies())]",
        "(kept for _, kept in average)",
        "diverged",
    ),
    "in inherited slots": (
        "class Base: __slots__ = 'kept',\nclass Average(Base): __slots__ = ()\n"
        "average = Average()\naverage.kept = copies()",
        "average.kept",
        "diverged",
    ),
    "on a dict": (
        "class Average(dict): pass\naverage = Average()\naverage.kept = copies()",
        "average.kept",
        "diverged",
    ),
    "in NumPy": ("average = [c.numpy() for c in copies()]", "map(torch.from_numpy, average)", "diverged"),
    "in a cache": ("import functools\naverage = functools.cache(copies)", "average()", "inconclusive"),
}


@pytest.mark.parametrize("way", KEPT)
def test_a_lost_average_is_never_the_same_and_a_restored_one_is(project, way):
    setup, kept, verdict = KEPT[way]
    update = f"for kept, p in zip({kept}, model.parameters()): kept.lerp_(p.data, 0.1)"
    parts = {"setup": COPIES + setup, "steps": ENDLESS}
    project.script(**parts, after=update)
    outcome = project.check("--steps", 6, "--no-diagnose")
    assert outcome.result["verdict"] == verdict
    assert ("(average" if verdict == "diverged" else "a copy of the weights") in " ".join(outcome.text.split())

    load = f"for kept, new in zip({kept}, saved['average']): kept.copy_(new)"
    project.script(**parts, after=f"{update}\nextra['average'] = [*{kept}]", load=load)
    assert project.check("--steps", 6).result["verdict"] == "same"


def test_an_average_that_the_resume_never_starts_is_lost(project):
    update = "for kept, p in zip(getattr(model, 'average', []), model.parameters()): kept.lerp_(p.data, 0.1)"
    project.script(setup=COPIES, after=f"if step == 1: model.average = copies()\n{update}", steps=ENDLESS)
    outcome = project.check("--steps", 6)
    assert (outcome.result["verdict"], outcome.result["control_steps"]) == ("diverged", 6)
    assert [cause["variable"] for cause in outcome.confirmed] == ["model.average"]


def test_a_resume_may_begin_on_another_model_than_the_control_did(project):
    other = """
    if step % 5 == 0:
        critic.zero_grad()
        critic(x).square().mean().backward()
        for p in critic.parameters(): p.data -= 0.05 * p.grad
    extra['critic'] = critic.state_dict()
    """
    setup, load = "critic = nn.Sequential(nn.Linear(5, 3), nn.Linear(3, 2))", "critic.load_state_dict(saved['critic'])"
    project.script(setup=setup, load=load, before=other, steps=ENDLESS)
    for steps in (7, 8):
        assert project.check("--steps", steps, "--no-diagnose").result["verdict"] == "same"


def test_copies_that_only_one_run_has_made_are_no_loss(project):
    cached = f"{COPIES}import functools\nleft_over = functools.cache(copies)"
    project.script(setup=cached, after="if step == 1: left_over()", steps=ENDLESS)
    assert project.check("--steps", 6).result["verdict"] == "same"


@pytest.mark.parametrize(("copy", "verdict"), [("clone", "same"), ("double", "inconclusive")])
def test_what_a_save_leaves_behind_is_no_loss_where_the_runs_save_at_other_steps(project, copy, verdict):
    """As they do by the clock."""
    save = f"staged = state['model'] = {{k: v.{copy}() for k, v in state['model'].items()}}\ntorch.save(state, path)"
    project.script(save=save, every="(3 if start else 4)", steps=ENDLESS)
    assert project.check("--steps", 11).result["verdict"] == verdict


def test_nor_is_a_copy_of_the_optimizer_s_state(project):
    project.script(
        optimizer="torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)",
        save="import copy\nstaged = copy.deepcopy(state['optimizer'])\ntorch.save(state, path)",
        every="(3 if start else 4)",
        steps=ENDLESS,
    )
    assert project.check("--steps", 11).result["verdict"] == "same"


def test_a_thread_that_builds_tuples_meanwhile_is_not_disturbed(project):
    busy = """
    import threading
    sys.setswitchinterval(1e-4)

    def build():
        while True:
            tuple(n for n in range(10_000))

    threading.Thread(target=build, daemon=True).start()
    """
    project.script(setup=busy, steps=ENDLESS)
    assert project.check("--steps", 6).result["verdict"] == "same"
    assert not [log for log in project.folder.glob(".samerun/last/*.log") if "Error" in log.read_text()]


def test_an_optimizer_is_the_same_though_the_resume_knows_its_model_by_another_name(project):
    project.script(
        optimizer="torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)",
        setup="built = model\ndel model\nmodel = built",  # The older name is the one that counts.
        save="torch.save(state, path)\ntorch.save((model, optimizer), out / 'whole.pt')",
        load="model, optimizer = torch.load(out / 'whole.pt', weights_only=False)",
        steps=ENDLESS,
    )
    assert project.check("--steps", 6).result["verdict"] == "same"


@pytest.mark.parametrize(("track", "verdict"), [("g", "inconclusive"), ("h", "same")])
def test_a_library_s_early_stopping_that_starts_over_is_not_the_same(project, track, verdict):
    shutil.copytree(Path(__file__).parents[1] / "cases/hf-early-stopping", project.folder, dirs_exist_ok=True)
    options = "--steps", 17, "--at", 12, "--resume", "--checkpoint {checkpoint}"
    result = project.check(*options, command=f"python train.py --output {{dir}} --track {track}").result
    assert result["verdict"] == verdict
    assert ("early_stopping_patience_counter" in (result["reason"] or "")) == (verdict == "inconclusive")


@pytest.mark.parametrize(("value", "verdict"), [("time.time()", "same"), ("callback.last + 1", "inconclusive")])
def test_a_callback_may_lose_the_time_of_day_and_nothing_else(project, value, verdict):
    setup = "class TrainerCallback: pass\ncallback = TrainerCallback()\ncallback.last = 0.0"
    project.script(setup=setup, after=f"callback.last = {value}", steps=ENDLESS)
    assert project.check("--steps", 6).result["verdict"] == verdict


@pytest.mark.parametrize(
    ("load", "verdict"), [("", "diverged"), ("average = saved['average']", "same")], ids=["lost", "restored"]
)
def test_a_job_is_also_cut_short_to_see_behind_an_export_that_cannot_be_read(project, load, verdict):
    export = "(out / 'model.onnx').write_bytes(b''.join(t.numpy().tobytes() for t in average) + os.urandom(8))"
    update = "for kept, p in zip(average, model.parameters()): kept.lerp_(p.data, 0.1)"
    keep = "extra['average'] = average" if load else ""
    project.script(setup=f"{COPIES}average = copies()", after=f"{update}\n{keep}", load=load, finish=export)
    outcome = project.check("--at", 8)
    assert outcome.result["verdict"] == verdict
    assert [cause["variable"] for cause in outcome.confirmed] == ["average"] * (not load)
    assert outcome.result["notes"][-1].startswith("model.onnx differs")
