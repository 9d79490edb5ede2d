"""A small image classifier with epochs, a loader, batch norm and a schedule, which saves a folder at each epoch's end.

With `forget`, its resume does not restore the schedule.
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(1)
data = TensorDataset(torch.randn(96, 3, 16, 16), torch.randint(10, (96,)))
net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
parts = {"model": net, "optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2)}
done = sorted(Path(sys.argv[1]).glob("epoch-?"))
for name in parts if done else ():
    if name != "scheduler" or "forget" not in sys.argv:
        parts[name].load_state_dict(torch.load(done[-1] / f"{name}.pt"))

for epoch in range(len(done), 4):
    for images, labels in DataLoader(data, 16, shuffle=True, generator=torch.Generator().manual_seed(epoch)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        optimizer.step()
    parts["scheduler"].step()
    (folder := Path(sys.argv[1], "partial")).mkdir(exist_ok=True)
    for name, part in parts.items():
        torch.save(part.state_dict(), folder / f"{name}.pt")
    folder.rename(folder.with_name(f"epoch-{epoch}"))
