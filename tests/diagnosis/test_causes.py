import json
import math
import random
import shutil
import tomllib
from pathlib import Path

import pytest

from samerun.diagnosis.search import least

ADAM = "torch.optim.Adam(model.parameters(), lr=0.01)"
CASES = Path(__file__).parents[1] / "cases"
MIXUP = """
class Mixup:
    def __init__(self):
        self.rng = random.Random(1)
        self.secret = "hunter2"

    def __call__(self, x):
        self.secret += "!"
        return x * self.rng.random()

mixup = Mixup()
"""


def test_several_causes_are_all_named_worst_first_and_harmless_differences_are_not(project):
    project.script(
        optimizer=ADAM,
        setup=MIXUP + "began, seen = time.time(), 0\nscheduler = torch.optim.lr_scheduler.StepLR(optimizer, 7)",
        before="x = mixup(x)\nseen += 1",
        after="scheduler.step()",
    )
    outcome = project.check("--accept", "reproducibility")
    schedule, generator = outcome.confirmed
    assert (schedule["kind"], schedule["variable"], schedule["severity"]) == ("scheduler", "scheduler", "training")
    assert (generator["kind"], generator["variable"]) == ("rng.generator", "mixup.rng")
    assert (generator["manner"], generator["severity"]) == ("never-saved", "reproducibility")
    assert generator["created_at"] == project.line_of("self.rng = ")
    assert generator["first_used_at"] == project.line_of("self.rng.random()")
    assert f"mixup.rng.getstate() at {project.line_of('torch.save')}" in generator["fix"]
    assert {"seen", "mixup.secret"} <= set(outcome.result["diagnosis"]["ruled_out"])
    assert "hunter2" not in outcome.text + json.dumps(outcome.result)
    assert outcome.status == 1


def test_state_that_is_restored_and_then_consumed_names_the_line_and_a_policy_can_accept_it(project):
    project.script(load="torch.rand(1)")
    outcome = project.check("--accept", "rng.torch")
    (cause,) = outcome.confirmed
    assert (cause["kind"], cause["manner"], cause["first_used_by"]) == ("rng.torch", "overwritten", "Dropout")
    assert cause["spoiled_at"] == project.line_of("torch.rand(1)")
    assert (outcome.status, outcome.result["verdict"]) == (0, "diverged")


@pytest.mark.parametrize(
    ("changes", "kind", "manner"),
    [
        (
            {
                "setup": "gain = torch.ones(1, 1)",
                "after": "gain = gain * 0.9; extra['gain'] = gain",
                "before": "y = y * gain",
            },
            "state",
            "not-restored",
        ),
        ({"load": "model.half().float()"}, "parameters", "overwritten"),
        (
            {"save": "state['model'] = {k: v.bfloat16() for k, v in state['model'].items()}\ntorch.save(state, path)"},
            "parameters",
            "lost-precision",
        ),
        (
            {
                "setup": "model[1] = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))\n"
                "weights = [layer.weight for layer in model[1]]\n"
                "optimizer = torch.optim.Adam(weights[:: -1 if path.exists() else 1])"
            },
            "optimizer",
            "wrong-parameter",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_ways_of_losing_state_are_told_apart(project, changes, kind, manner):
    project.script(**changes)
    assert [(cause["kind"], cause["manner"]) for cause in project.check().confirmed] == [(kind, manner)]


def test_a_loss_that_shows_only_after_the_next_save_is_traced_to_the_first_resume(project):
    project.script(
        optimizer="torch.optim.SGD(model.parameters(), lr=0.1)",
        setup="schedule = torch.optim.lr_scheduler.StepLR(optimizer, 8)",
        after="schedule.step()",
        steps=14,
    )
    outcome = project.check()
    assert [(cause["kind"], cause["variable"]) for cause in outcome.confirmed] == [("scheduler", "schedule")]
    assert outcome.result["diagnosis"]["step"] == 4


@pytest.mark.parametrize(
    ("setup", "pairs"),
    [
        ("slow = {p: p.detach().clone() for p in model.parameters()}", "slow.items()"),
        ("slow = [(p, p.detach().clone()) for p in model.parameters()]", "slow"),
        ("slow = {}", "[(p, slow.setdefault(id(p), p.detach().clone())) for p in model.parameters()]"),
        ("slow = {}", "[(m.weight, slow.setdefault(m, m.weight.detach().clone())) for m in model[::3]]"),
        (
            "slow = [dict(params=[*model.parameters()], kept=[p.detach().clone() for p in model.parameters()])]",
            "zip(*slow[0].values())",
        ),
        (
            "class Pair:\n  def __init__(self, p): self.p, self.kept = p, p.detach().clone()\n"
            "slow = [Pair(p) for p in [*model.parameters()] * 3]",
            "[(pair.p, pair.kept) for pair in slow]",
        ),
    ],
    ids=["by parameter", "in pairs", "by id", "by module", "in groups", "in records"],
)
def test_state_that_is_kept_beside_the_parameters_is_proved_and_repaired(project, setup, pairs):
    project.script(setup=setup, after=f"for p, kept in {pairs}: p.data.lerp_(kept.lerp_(p.data, 0.5), 0.5)")
    outcome = project.check("--repair", "--at", 4)
    assert [(cause["kind"], cause["variable"]) for cause in outcome.confirmed] == [("state", "slow")]
    assert outcome.result["repair"]["verified"]


def test_a_second_stream_that_starts_over_is_not_accepted_as_another_order(project):
    project.script(setup="import itertools\nunlabelled = itertools.cycle(torch.randn(5, 4, 5))")
    text = (project.folder / "train.py").read_text()
    project.write("train.py", text.replace("(model(x), y)", "(model(x) + model(next(unlabelled)), y)"))
    outcome = project.check("--accept", "reproducibility")
    assert [(cause["kind"], cause["severity"]) for cause in outcome.confirmed] == [("data", "training")]
    assert (outcome.status, outcome.result["data"]) == (1, None)


def test_a_fix_indexes_a_numbered_module(project):
    project.script(after="model[2].p += 0.01")
    assert "model[2].p = ..." in project.check("--at", 4).confirmed[0]["fix"]


def test_a_crash_is_a_cause_with_its_exception(project):
    project.script(load="saved['epoch']")
    outcome = project.check("--repair")
    (cause,) = outcome.confirmed
    assert (cause["kind"], cause["where"]) == ("resume-crash", project.line_of("saved['epoch']"))
    assert "KeyError" in cause["summary"]
    assert outcome.result["repair"]["verified"] is False
    assert outcome.result["repair"]["reason"].startswith("No repair applies")


def test_what_no_experiment_can_reach_is_diverged_with_no_confirmed_cause(project):
    project.script(
        setup="import ctypes\nlibc = ctypes.CDLL(None)", before="model[3].bias.data += libc.rand() % 100 / 100"
    )
    outcome = project.check("--at", 4)
    assert (outcome.status, outcome.confirmed) == (1, [])
    assert outcome.result["diagnosis"]["note"].startswith("No cause was proved")


@pytest.mark.parametrize("seed", range(5))
def test_shrinking_finds_exactly_the_needed_members_in_logarithmic_trials(seed):
    chance, tried = random.Random(seed), []
    needed = set(chance.sample(range(1000), seed + 1))

    def works(members):
        tried.append(members)
        return needed <= set(members)

    assert set(least([], list(range(1000)), works)) == needed
    assert len(tried) <= 2 * len(needed) * math.ceil(math.log2(1000))


@pytest.mark.parametrize("case", ["gauss-cache", "recurrent-carry", "functional-adam-count", "second-resume-offset"])
def test_faults_from_public_reports(project, case):
    shutil.copytree(CASES / case, project.folder, dirs_exist_ok=True)
    labels = tomllib.loads((CASES / case / "case.toml").read_text())
    faulty = next(run for run in labels["run"] if run["verdict"] == "diverged")
    outcome = project.check("--resume", labels.get("resume", ""), command=faulty["command"])
    assert outcome.confirmed
    assert {cause["kind"] for cause in outcome.confirmed} <= set(faulty["cause"])
