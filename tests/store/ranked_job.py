"""Run by test_distributed.py, as: ranked_job.py SCENARIO FOLDER RANKS. It forks its ranks after importing."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import samerun
import samerun.store.shards


def build(seed, sharded):
    torch.manual_seed(seed)
    layers = [nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 5), nn.Linear(5, 1)]
    layers[3].weight = layers[0].weight
    model = nn.Sequential(*layers)
    model.register_parameter("frozen", nn.Parameter(torch.randn(301, 200), requires_grad=False))
    if sharded:
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(seed + 10 * dist.get_rank())
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}


def step(state):
    loss = state["model"](torch.randn(4, 5)).square().mean()
    state["optimizer"].zero_grad()
    loss.backward()
    state["optimizer"].step()
    return loss.item()


def gathered(state):
    moments = state["optimizer"].state
    return {
        name: [it.full_tensor().tolist() for it in (parameter, moments[parameter]["exp_avg"])]
        for name, parameter in state["model"].named_parameters()
        if parameter.requires_grad
    }


def resume(folder):
    for sharded in (False, True):
        store = samerun.Store(folder / ("fsdp2" if sharded else "ddp"))
        control = build(0, sharded) | {"own": torch.tensor(dist.get_rank())}
        for number in (1, 2):
            step(control)
            store.save(number, control, wait=number == 1)
        if sharded:
            (folder / f"expected-{dist.get_rank()}.json").write_text(json.dumps(gathered(control)))
        expected = [step(control) for _ in range(3)]
        store.save(5, control)
        if dist.get_rank() == 1:
            path = next(folder.glob(f"{store.backend.root.name}/data/*-step5-*-r1-*"))
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        dist.barrier()
        resumed = build(1, sharded) | {"own": torch.tensor(-1)}
        assert samerun.Store(store.backend.root).restore(resumed) == 2
        assert [step(resumed) for _ in range(3)] == expected
        assert resumed["own"] == dist.get_rank()

    with pytest.raises(samerun.SamerunError, match="unsupported-value"):
        store.save(6, {"odd": print if dist.get_rank() else 1})
    with pytest.raises(samerun.SamerunError, match="different steps"):
        store.save(6 + dist.get_rank(), control)
    with pytest.raises(SystemExit, match="143"), samerun.Autosave(samerun.Store(folder / "stop"), control) as saver:
        for number in range(1, 9):
            if (number, dist.get_rank()) == (3, 1):
                os.kill(os.getpid(), signal.SIGTERM)
            saver.step(number)


def reshard(folder):
    store, state = samerun.Store(folder / "fsdp2"), build(2, sharded=True)
    with pytest.raises(samerun.SamerunError, match="own differs"):
        store.restore(state | {"own": torch.tensor(0)})
    assert store.restore(state, 2, partial=True) == 2
    assert gathered(state) == json.loads((folder / "expected-0.json").read_text())
    step(state)


def run(scenario, folder, rank, size):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/{scenario}", rank=rank, world_size=size)
    {"resume": resume, "reshard": reshard}[scenario](folder)
    dist.barrier()


if __name__ == "__main__":
    scenario, folder, size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=(scenario, folder, rank, size)) for rank in range(size)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
