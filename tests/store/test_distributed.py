import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch

import samerun


def run_ranks(scenario, folder, ranks):
    command = [sys.executable, Path(__file__).with_name("ranked_job.py"), scenario, folder, str(ranks)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(command, check=True, timeout=600, env=os.environ | loopback)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two ranks save, damage one rank's file, and assert that they resume exactly from the save before."""
    run_ranks("resume", folder := tmp_path_factory.mktemp("ranks"), 2)
    return folder


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_ranks_write_in_parallel_and_nothing_twice(folder, kind):
    store = samerun.Store(folder / kind)
    first, second = store.manifest(1), store.manifest(2)
    assert {name.split("-")[3] for name in first.files} == {"r0", "r1"}
    frozen = [[it for it in manifest.objects if it.name == "model/frozen"] for manifest in (first, second)]
    assert frozen[0] == frozen[1]
    assert sum(it.length for it in frozen[0]) == 301 * 200 * 4


def test_a_restore_reshards_from_two_ranks_to_three(folder):
    run_ranks("reshard", folder, 3)


def test_one_process_exports_sharded_weights(folder):
    samerun.Store(folder / "fsdp2").export(path := folder / "model.safetensors", 2)
    weights, expected = (safetensors.torch.load_file(path), json.loads((folder / "expected-0.json").read_text()))
    assert {name: weights[name].tolist() for name in expected} == {name: it[0] for name, it in expected.items()}


def test_a_signal_to_one_rank_stops_all_at_the_same_step(folder, steps):
    assert steps(samerun.Store(folder / "stop")) == [3]
