"""200 samples through a loader that saves its state: python loaders.py DIR datasets|torchdata sound|lossy"""

import sys
from pathlib import Path

import torch

path, library, is_lossy = Path(sys.argv[1], "last.pt"), sys.argv[2], sys.argv[3] == "lossy"
model = torch.nn.Linear(1, 1)

if library == "datasets":
    import datasets

    loader = datasets.Dataset.from_dict({"x": range(200)}).to_iterable_dataset()
    loader = loader.shuffle(seed=0, buffer_size=16) if is_lossy else loader
else:
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(range(200), batch_size=4, num_workers=2, in_order=not is_lossy)

step = 0
if path.exists():
    saved = torch.load(path, weights_only=False)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
    step = saved["step"]

for batch in loader:
    x = torch.tensor([batch["x"]]) if library == "datasets" else batch
    model.zero_grad()
    model(x[:, None] / 200).square().mean().backward()
    for parameter in model.parameters():
        parameter.data -= 0.01 * parameter.grad
    step += 1
    if step % (60 if library == "datasets" else 15) == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict(), "step": step}, path)
