import collections
import json
import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import samerun
from samerun.store.manifest import CHUNK
from samerun.store.memory import TORCH_DTYPES


@pytest.mark.parametrize("options", [{}, {"algorithm": "sha256", "read_back": "all"}])
@pytest.mark.parametrize("wait", [True, False])
def test_a_resumed_job_is_the_same_run(tmp_path, job, options, wait):
    store = samerun.Store(tmp_path, **options)
    control = job().train(store, [1, 2, 3], wait=wait)
    expected = [control.step() for _ in range(4)]
    store.wait()
    resumed = job(seed=1)
    assert samerun.Store(tmp_path).restore(resumed.state) == 3
    assert [resumed.step() for _ in range(4)] == expected


def test_an_empty_store_restores_nothing_and_creates_nothing(tmp_path, job):
    assert samerun.Store(tmp_path / "new").restore(job().state) is None
    assert not list(tmp_path.iterdir())


def test_restoring_into_a_job_that_has_trained_on_takes_it_back(store, job):
    live = job().train(store, [1])
    expected = [live.step() for _ in range(6)]
    store.restore(live.state)
    assert [live.step() for _ in range(6)] == expected


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("$a/é\0") | st.binary()
KEYS = st.integers(0, 2) | st.sampled_from(["1", "$tensor", "a/b"]) | st.tuples(st.integers(0, 2))


@settings(deadline=None, max_examples=60, derandomize=True, database=None)
@given(st.recursive(LEAVES, lambda it: st.lists(it) | st.tuples(it, it) | st.dictionaries(KEYS, it), max_leaves=9))
def test_plain_values_keep_their_types(tmp_path_factory, value):
    store, state = samerun.Store(tmp_path_factory.mktemp("store")), {"value": None}
    store.save(0, {"value": value})
    assert store.restore(state) == 0
    assert repr(state["value"]) == repr(value)


def test_library_values_keep_their_types(store):
    values = [
        collections.deque([1], maxlen=3),
        collections.Counter("aab"),
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, a=[1]),
        {1, 2},
        np.float32(0.1),
        np.float64(math.inf),
        np.arange(6, dtype=np.int16).reshape(2, 3).T,
        np.array(2.5),
        {1: torch.ones(1), "1": torch.zeros(1)},
        (torch.bfloat16, torch.device("cpu"), torch.Size([2]), Path("a"), 1j, 1 << 200),
    ]
    state = {"values": []}
    store.save(0, {"values": values})
    store.restore(state)
    assert repr(state["values"]) == repr(values)


def test_every_dtype_is_exact_and_safetensors_opens_it(store, files):
    noise = torch.randint(2, (3, 8), dtype=torch.uint8)
    saved = {code: noise.clone().view(dtype) for code, dtype in TORCH_DTYPES.items()}
    state = {code: torch.zeros_like(noise).view(tensor.dtype) for code, tensor in saved.items()}
    store.save(0, saved)
    store.restore(state)
    opened = safetensors.torch.load_file(files.data(0))
    for code, tensor in saved.items():
        assert opened[code].dtype == tensor.dtype
        assert torch.equal(opened[code].view(torch.uint8), noise)
        assert torch.equal(state[code].view(torch.uint8), noise)


LAYOUTS = {
    "scalar": lambda: torch.randn(()),
    "empty": lambda: torch.randn(0, 3),
    "strided": lambda: torch.randn(20)[3::2],
    "transposed": lambda: torch.randn(1500, 1001).T,
    "wide rows": lambda: torch.randn(CHUNK // 2 + 5, 2).T,
    "channels last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "conjugate": lambda: torch.randn(3, dtype=torch.complex64).conj(),
    "several chunks": lambda: torch.randn(CHUNK // 2 + 1),
}


@pytest.mark.parametrize("wait", [True, False])
def test_tensors_of_any_layout_are_restored_in_place(store, wait):
    saved, live = ({name: make() for name, make in LAYOUTS.items()} for _ in range(2))
    store.save(0, saved, wait=wait)
    store.restore(dict(live))
    assert [name for name in saved if not torch.equal(saved[name], live[name])] == []


def test_generators_go_on_where_they_were(store):
    def make(seed):
        kinds = (torch.Generator().manual_seed, np.random.default_rng, np.random.RandomState, random.Random)
        return [kind(seed) for kind in kinds]

    def draw(generators):
        first, second, third, fourth = generators
        return torch.randn(1, generator=first).item(), second.normal(), third.normal(), fourth.gauss()

    control, resumed = make(1), make(2)
    draw(control)
    store.save(0, {"noise": control})
    store.restore({"noise": resumed})
    assert draw(resumed) == draw(control)


def test_containers_and_arrays_are_refilled_in_place(store):
    store.save(0, {"log": {"losses": [1.0], "ema": {"w": torch.ones(2)}, "seen": np.ones(2), "epoch": 4}})
    losses, ema, seen = [], {}, np.zeros(2)
    log = {"losses": losses, "ema": ema, "seen": seen, "epoch": 0}
    store.restore({"log": log})
    assert (losses, ema["w"].tolist(), seen.tolist(), log["epoch"]) == ([1.0], [1, 1], [1, 1], 4)


def test_optimizer_state_keeps_a_dtype_other_than_its_parameters(store):
    def make():
        model = nn.Linear(2, 2).bfloat16()
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters())}

    saved, live, moment = make(), make(), torch.randn(2, 2)
    saved["optimizer"].state[saved["model"].weight] = {"moment": moment, "mode": "warm"}
    store.save(0, saved)
    store.restore(live)
    restored = live["optimizer"].state[live["model"].weight]
    assert torch.equal(restored["moment"], moment)
    assert restored["mode"] == "warm"


def test_extra_state_and_custom_objects_are_restored(store):
    class Counting(nn.Module):
        seen = ()

        def get_extra_state(self):
            return {"seen": torch.tensor(self.seen)}

        def set_extra_state(self, state):
            self.seen = state["seen"].tolist()

    saved = {"model": Counting(), "scaler": torch.amp.GradScaler("cpu", init_scale=4.0)}
    saved["model"].seen = [1, 2]
    live = {"model": Counting(), "scaler": torch.amp.GradScaler("cpu")}
    store.save(0, saved)
    store.restore(live)
    assert (live["model"].seen, live["scaler"].get_scale()) == ([1, 2], 4.0)


def test_a_compiled_model_shares_checkpoints_with_a_plain_one(store, job):
    saved, live = job(), job(seed=1)
    store.save(0, {"model": torch.compile(saved.model, backend="eager")})
    store.restore({"model": live.model})
    assert live.weights() == saved.weights()


def test_saving_draws_no_random_number(store, job):
    undisturbed = job()
    expected = [undisturbed.step() for _ in range(2)]
    assert job().train(store, [1]).step() == expected[1]


def test_a_partial_read_verifies_only_what_it_reads(store, files, refused):
    tensor = torch.randn(3, CHUNK // 4)
    store.save(0, {"table": tensor}, capability="weights_only")
    files.flip(files.data(0))
    assert torch.equal(store.read("table", slice(1, 2)), tensor[1:2])
    with refused("damaged", "chunk 2 of table"):
        store.read("table", slice(1, 3))


def test_an_export_holds_the_weights_and_their_provenance(tmp_path, job):
    store = samerun.Store(tmp_path / "store", architecture="v2")
    trained = job().train(store, [1, 2], metrics={"loss": samerun.Metric(0.5, "val")})
    name = store.export(path := tmp_path / "model.safetensors")
    fresh = job(seed=1)
    fresh.model.load_state_dict(safetensors.torch.load_file(path))
    assert fresh.weights() == trained.weights()
    with safetensors.safe_open(path, "pt") as file:
        provenance = json.loads(file.metadata()["samerun"])
    assert (provenance["id"], provenance["capability"]) == (name, "weights_only")
    assert (provenance["versions"]["architecture"], provenance["metrics"]["loss"]["value"]) == ("v2", 0.5)


def test_the_fixture_of_version_1_still_restores():
    model = nn.Linear(2, 2)
    state = {"model": model, "optimizer": torch.optim.SGD(model.parameters()), "notes": None}
    store = samerun.Store(Path(__file__).with_name("format-v1"), key=b"the key of the fixture", dataset="d1")
    assert store.restore(state) == 7
    assert model.weight.tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert state["optimizer"].state[model.bias]["momentum_buffer"].tolist() == [1, 1]
    assert state["notes"] == {1: (math.inf, b"\xff")}
    assert random.random() == random.Random(7).random()


def test_the_store_imports_none_of_the_tester():
    script = "import samerun, sys; samerun.Store; print(*(m for m in sys.modules if m.startswith('samerun.')))"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[1] for name in modules} == {"collector", "credentials", "errors", "store", "text"}


def test_a_file_system_that_refuses_direct_writes_is_written_to_in_the_usual_way(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t ramfs none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("it needs a mount namespace")
    program = (
        "import sys, samerun, torch; state, back = ({'w': torch.rand(1_500_000)} for _ in 'ab'); "
        "(store := samerun.Store(sys.argv[1])).save(1, state); store.restore(back); "
        "assert torch.equal(state['w'], back['w'])"
    )
    subprocess.run([*mounted, sys.executable, "-c", program, tmp_path], check=True)
