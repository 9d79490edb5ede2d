"""A careful script: it saves the model, the optimizer, the step and both RNGs. It is not enough."""

import random
import sys
from pathlib import Path

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
inputs, labels = torch.randn(64, 10), torch.randint(3, (64,))
model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
order = list(range(64))

folder, start = Path(sys.argv[1]), 0
if checkpoints := sorted(folder.glob("step-*.pt")):
    saved = torch.load(checkpoints[-1])
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["torch"])
    random.setstate(saved["python"])
    start = saved["step"]

for step in range(start, 24):
    if step % 8 == 0:
        order = random.sample(range(64), 64)
    rows = order[step % 8 * 8 :][:8]
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    if step + 1 in (8, 12):
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
        generators = {"torch": torch.get_rng_state(), "python": random.getstate()}
        torch.save(state | generators, folder / f"step-{step + 1:02}.pt")
