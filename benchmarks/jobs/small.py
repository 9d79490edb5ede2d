"""A small script with dropout. With `forget`, its resume does not restore the RNG."""

import os
import sys
import time
from pathlib import Path

import torch
from torch import nn

torch.manual_seed(0)
inputs, labels = torch.randn(10, 32, 20), torch.randint(5, (10, 32))
width = int(os.environ.get("WIDTH", "64"))
model = nn.Sequential(nn.Linear(20, width), nn.GELU(), nn.Dropout(0.1), nn.Linear(width, 5))
optimizer = torch.optim.AdamW(model.parameters())
path, start = Path(sys.argv[1], "last.pt"), 0
path.parent.mkdir(parents=True, exist_ok=True)
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    start = saved["step"]
    if "forget" not in sys.argv:
        torch.set_rng_state(saved["rng"])

steps, every = int(os.environ.get("STEPS", "40")), int(os.environ.get("EVERY", "8"))
began = time.perf_counter()
for step in range(start, steps):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs[step % 10]), labels[step % 10]).backward()
    optimizer.step()
    if (step + 1) % every == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
        torch.save(state | {"rng": torch.get_rng_state()}, path)
print("seconds", time.perf_counter() - began)
