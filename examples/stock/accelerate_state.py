"""Accelerate's save_state and load_state, with automatic checkpoint names."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed
from torch import nn

out = Path(sys.argv[1])
project = ProjectConfiguration(out, automatic_checkpoint_naming=True, total_limit=1)
accelerator = Accelerator(cpu=True, project_config=project)
set_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 1))
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))

saved = [int(path.name.rpartition("_")[2]) + 1 for path in out.glob("checkpoints/checkpoint_*")]
if saved:
    accelerator.load_state()
    project.iteration = max(saved)

for step in range(4 * project.iteration + 1, 15):
    inputs = torch.randn(8, 16)
    accelerator.backward(nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)))
    optimizer.step()
    optimizer.zero_grad()
    if step % 4 == 0:
        accelerator.save_state()
print("weights", sum(parameter.double().sum().item() for parameter in model.parameters()))
