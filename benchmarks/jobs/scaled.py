"""A job whose size is set by words such as `steps=2000`: steps, checkpoints, tensors, files, and objects held.

It keeps every checkpoint, each a folder. With `forget`, its resume does not restore the RNG.
"""

import sys
from pathlib import Path

import torch
from torch import nn

size = {"steps": 12, "checkpoints": 3, "tensors": 2, "files": 1, "objects": 0}
size |= {name: int(number) for name, _, number in (word.partition("=") for word in sys.argv[2:]) if number}


class Entry:
    def __init__(self, number):
        self.name, self.shape, self.build = f"entry{number}", (number, 3), print


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.ParameterList(torch.randn(16) for _ in range(max(size["tensors"], size["files"])))

    def forward(self, x):
        return nn.functional.dropout(x) @ torch.stack(list(self.rows)).T


torch.manual_seed(0)
registry = [[[Entry(a + b + c) for c in range(50)] for b in range(20)] for a in range(size["objects"] // 1000)]
inputs, model, start = torch.randn(101, 4, 16), Model(), 0
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
for last in sorted(Path(sys.argv[1]).glob("step-*"))[-1:]:
    saved = torch.load(last / "trainer.pt")
    model.load_state_dict({k: v for n in range(size["files"]) for k, v in torch.load(last / f"part{n}.pt").items()})
    optimizer.load_state_dict(saved["optimizer"])
    start = saved["step"]
    if "forget" not in sys.argv:
        torch.set_rng_state(saved["rng"])

for step in range(start, size["steps"]):
    optimizer.zero_grad()
    model(inputs[step % 101]).square().mean().backward()
    optimizer.step()
    if (step + 1) % (size["steps"] // size["checkpoints"]) == 0:
        (folder := Path(sys.argv[1], "partial")).mkdir(exist_ok=True)
        weights = list(model.state_dict().items())
        for number in range(size["files"]):
            torch.save(dict(weights[number :: size["files"]]), folder / f"part{number}.pt")
        state = {"optimizer": optimizer.state_dict(), "rng": torch.get_rng_state(), "step": step + 1}
        torch.save(state, folder / "trainer.pt")
        folder.rename(folder.with_name(f"step-{step + 1:07}"))
