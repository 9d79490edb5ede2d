import subprocess
import sys

import pytest
import torch
from torch import nn

import samerun
from samerun.store import tensors


def job(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 512), nn.BatchNorm1d(512), nn.Dropout(), nn.Linear(512, 1)).cuda()
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), fused=True),
        "scaler": torch.amp.GradScaler(growth_interval=2),
        "noise": torch.Generator("cuda").manual_seed(seed),
    }


def train(state, steps=4):
    for _ in range(steps):
        with torch.autocast("cuda"):
            loss = state["model"](torch.randn(8, 64, device="cuda", generator=state["noise"])).square().mean()
        state["optimizer"].zero_grad()
        state["scaler"].scale(loss).backward()
        state["scaler"].step(state["optimizer"])
        state["scaler"].update()
    return {name: tensor.tolist() for name, tensor in state["model"].state_dict().items()}


def odd_tensors(seed):
    torch.manual_seed(seed)
    base = torch.randn(3, 5, 7, 9, device="cuda")
    return {
        "flags": base > 0,
        "half": base.bfloat16(),
        "wide": base.double(),
        "channels_last": base.to(memory_format=torch.channels_last),
        "transposed": torch.randn(1500, 1000, device="cuda").T,
        "large": torch.randn(3 << 20, device="cuda"),
        "scalar": base.sum(),
        "empty": base[:0].clone(),
        "host": base.cpu(),
    }


@pytest.mark.parametrize("wait", [True, False])
def test_training_goes_on_bitwise_after_a_restore(tmp_path, wait):
    state, store = job(0), samerun.Store(tmp_path)
    train(state, 8)
    store.save(8, state, wait=wait)
    wanted = train(state)
    store.wait()
    state = job(1)
    assert samerun.Store(tmp_path).restore(state) == 8
    assert train(state) == wanted


@pytest.mark.parametrize("stage", [4096, 8 << 20, tensors.STAGE])
@pytest.mark.parametrize("wait", [True, False])
def test_tensors_of_any_layout_come_back_through_a_stage_of_any_size(tmp_path, monkeypatch, stage, wait):
    monkeypatch.setattr(tensors, "STAGE", stage)
    saved, restored, store = odd_tensors(0), odd_tensors(1), samerun.Store(tmp_path)
    store.save(1, saved, wait=wait)
    store.wait()
    samerun.Store(tmp_path).restore(restored)
    assert [name for name in saved if not torch.equal(saved[name], restored[name])] == []


@pytest.mark.parametrize("wait", [True, False])
def test_a_save_holds_work_still_queued_on_another_stream_and_nothing_later(tmp_path, wait):
    state, store = {name: torch.zeros(1 << 22, device="cuda") for name in "ab"}, samerun.Store(tmp_path)
    store.save(0, state, wait=wait)
    store.wait()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1_000_000_000)
        state["a"] += 1
    store.save(1, state, wait=wait)
    state["a"] += 1
    store.wait()
    assert store.read("a").unique().tolist() == [1]


def test_the_cuda_stream_is_restored_in_a_process_that_has_been_seeded_but_has_not_used_the_gpu(tmp_path):
    torch.rand(5, device="cuda")
    samerun.Store(tmp_path).save(1, {"epoch": 1})
    program = (
        "import sys, torch, samerun; torch.manual_seed(7); samerun.Store(sys.argv[1]).restore({'epoch': 0}); "
        "print(torch.rand(3, device='cuda').tolist())"
    )
    drawn = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert drawn.strip() == str(torch.rand(3, device="cuda").tolist())
