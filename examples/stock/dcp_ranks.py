"""FSDP2 with torch.distributed.checkpoint, saved over one folder: torchrun --nproc-per-node 2 dcp_ranks.py OUT"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

folder = Path(sys.argv[1], "checkpoint")
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
points = torch.randn(14, 8, 16)
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 2))
fully_shard(model, mesh=dist.init_device_mesh("cpu", (ranks,)))
optimizer = torch.optim.AdamW(model.parameters())


def state(step: int) -> dict:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


start = 0
if (folder / ".metadata").exists():
    dcp.load(saved := state(0), checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    start = saved["step"]

for step in range(start + 1, 15):
    inputs = points[step - 1, rank::ranks]
    nn.functional.mse_loss(model(inputs), inputs[:, :2]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 4 == 0:
        dcp.save(state(step), checkpoint_id=folder)
total = sum(parameter.full_tensor().double().sum().item() for parameter in model.parameters())
if rank == 0:
    print("weights", total)
dist.destroy_process_group()
