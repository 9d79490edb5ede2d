"""Loops that use no torch, and report their own steps."""

import re
import shutil
from pathlib import Path

import pytest

from samerun import conformance

LOOP = """
import os, pickle, random, sys
from pathlib import Path

from samerun import adapt

weights, velocity, start = [0.0, 0.0], [0.0, 0.0], 0
path = Path(sys.argv[1], "last.pkl")
{setup}
if path.exists():
    weights, velocity, start = pickle.loads(path.read_bytes())
    {load}

for step in range(start, 9):
    x = {sample}
    adapt.begin_step({reported}, optimizer=velocity, batch={batch})
    error = weights[0] * x[0] + weights[1] - x[0] ** 2 + {noise}
    velocity = [0.9 * velocity[0] + error * x[0], 0.9 * velocity[1] + error]
    weights = [weight - 0.01 * speed for weight, speed in zip(weights, velocity)]
    adapt.end_step({reported}, optimizer=velocity, loss=error**2)
    if os.environ.get("DIE") == str(step):
        os.kill(os.getpid(), 9)
    if step % 3 == 2:
        path.write_bytes(pickle.dumps((weights, velocity, step + 1)))
print("weights", weights, [name for name in ("torch", "numpy") if name in sys.modules])
"""
NATIVE = """
import ctypes
libc = ctypes.CDLL(None)
libc.drand48.restype, libc.seed48.restype = ctypes.c_double, ctypes.c_void_p

def read():
    state = ctypes.string_at(libc.seed48(bytes(6)), 6)
    libc.seed48(state)
    return state
"""


def loop(project, name="train.py", **changes):
    fields = {"setup": "", "load": "", "sample": "[step / 4]", "noise": 0, "reported": "weights", "batch": "x"}
    project.write(name, LOOP.format(**fields | changes))


def causes(outcome):
    return [(cause["kind"], cause["variable"]) for cause in outcome.confirmed]


def logs(project):
    return [path.read_text() for path in (project.folder / ".samerun/last").glob("*.log")]


def test_a_sound_loop_in_plain_python_is_the_same_and_is_left_as_it_is(project):
    loop(project)
    outcome = project.check()
    assert (outcome.result["verdict"], outcome.result["control_steps"]) == ("same", 9)
    for name in ("restored-parameters", "restored-optimizer", "batches", "losses", "final-state", "real-kill"):
        assert outcome.check(name) == {"passed"}
    (project.folder / "plain").mkdir()
    plain = project.run("python", "train.py", "plain").text
    assert plain.endswith(" []\n")
    assert set(logs(project)) - {""} == {plain}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"load": "weights = [round(weight, 2) for weight in weights]"}, ("parameters", "weights")),
        # Python 3.12 spoils the variable of a module's comprehension if a tracer looks at that frame's locals.
        ({"load": "velocity = [\n0.0 * speed\nfor speed in velocity]"}, ("optimizer", "velocity")),
        ({"setup": "random.seed(0)", "noise": "random.random()"}, ("rng.python", "python RNG")),
        ({"setup": "samples = iter([[n / 4] for n in range(9)])", "sample": "next(samples)"}, ("data", None)),
    ],
)
def test_what_it_loses_is_confirmed(project, changes, cause):
    loop(project, **changes)
    assert causes(project.check()) == [cause]


def test_native_state_is_confirmed_and_repaired_once_it_is_exposed(project):
    loop(project, setup=NATIVE, noise="libc.drand48()")
    outcome = project.check()
    assert (outcome.result["verdict"], outcome.confirmed) == ("diverged", [])

    loop(project, setup=f"{NATIVE}\nadapt.expose('drand48', read, libc.seed48)", noise="libc.drand48()")
    outcome = project.check("--repair")
    assert causes(outcome) == [("state", "drand48")]
    wanted = (project.folder / ".samerun/last/control.log").read_text()
    (project.folder / "out").mkdir()
    repaired = "samerun", "run", "--repair", outcome.result["repair"]["file"], "--", "env"
    assert project.run(*repaired, "DIE=4", "python", "train.py", "out").status == -9
    assert project.run(*repaired, "python", "train.py", "out").text == wanted


def test_an_object_of_a_registered_type_is_found_by_its_name(project):
    setup = """
import itertools
clocks = dict(warm_up=itertools.count(1))
adapt.register(itertools.count, lambda count: int(repr(count)[6:-1]), lambda _, n: itertools.count(n))
"""
    loop(project, setup=setup, noise="1 / next(clocks['warm_up'])")
    assert causes(project.check()) == [("state", "clocks['warm_up']")]


@pytest.mark.parametrize("options", [(), ("--steps", "7")])
def test_reports_of_a_stale_variable_prove_nothing(project, options):
    loop(project, setup="first = weights", reported="first")
    outcome = project.check(*options)
    assert outcome.result["verdict"] == "inconclusive"
    assert any("No step changed the parameters" in log for log in logs(project))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [({"batch": "dict(x=iter(x))"}, "batch.x is a list_iterator"), ({"reported": "{}"}, "parameters hold nothing")],
)
def test_a_report_that_cannot_be_fingerprinted_is_named(project, changes, problem):
    loop(project, **changes)
    outcome = project.check()
    assert outcome.status == 2
    assert problem in outcome.text


def test_the_conformance_test_of_a_loop_can_pass_and_fail(project):
    loop(project)
    loop(project, "lossy.py", load="velocity = [0.0, 0.0]")
    python = shutil.which("python", path=project.environment["PATH"])
    sound, lossy = ([python, name, "{dir}"] for name in ("train.py", "lossy.py"))
    conformance.check_loop(sound, lossy, cwd=project.folder)
    with pytest.raises(AssertionError, match="The faulty job is same"):
        conformance.check_loop(sound, sound, cwd=project.folder)


def test_the_jax_example_is_the_same_until_it_forgets_its_key_and_never_imports_torch(project):
    example = (Path(__file__).parents[2] / "examples/jax/train.py").read_text()
    assert len(re.findall(r"import adapt|adapt\.", example)) <= 5
    project.write("train.py", example)
    project.write("site/torch.py", "import os\nos._exit(70)")
    project.environment["PYTHONPATH"] = f"{project.folder / 'site'}:{project.environment.get('PYTHONPATH', '')}"

    result = project.check("--at", "4").result
    assert (result["verdict"], result["framework"], result["points"][0]["checkpoint"]) == ("same", "JAX", "4")

    outcome = project.check("--at", "8", command="python train.py {dir} --forget-key")
    assert causes(outcome) == [("rng.generator", "key")]
    assert outcome.result["first_divergent_step"] == 9
    assert project.line_of("manager.save") in outcome.confirmed[0]["fix"]


def test_a_drill_kills_it_while_loading_and_times_its_recovery(project):
    loop(project)
    outcome = project.drill("--only", "kill-in-restore")
    assert {drill["case"] for drill in outcome.result["drills"] if drill["passed"]} >= {"kill-in-restore/loading"}
    stages = {stage["name"]: stage["seconds"] for stage in outcome.result["recovery"]["stages"]}
    assert 0 < stages["download or read"] + stages["first step"] < outcome.result["recovery"]["seconds"]


def test_an_object_that_only_a_library_holds_is_named_by_its_class(project):
    setup = "import queue\nclass Drift:\n    def __init__(it): it.by = 0.0\n(inbox := queue.Queue())._held = Drift()"
    loop(project, setup=setup, noise="(vars(inbox._held).update(by=inbox._held.by + 0.1) or inbox._held.by)")
    assert causes(project.check()) == [("state", "Drift.by")]
