"""Cosine annealing, then stochastic weight averaging at a constant rate."""

import argparse
import os

import torch
import torch.nn.functional as F
from torch.optim.swa_utils import AveragedModel

EPOCHS, SWA_START = 9, 4

ap = argparse.ArgumentParser()
ap.add_argument("--logdir", required=True)
ap.add_argument("--layout", choices=["x", "y"], required=True)
ap.add_argument("--continue-from")
opt = ap.parse_args()

torch.manual_seed(21)
batches = [(torch.randn(6, 1, 6, 6), torch.randint(4, (6,))) for _ in range(4)]
cnn = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(48, 4))
swa = AveragedModel(cnn)
sgd = torch.optim.SGD(cnn.parameters(), lr=0.1, momentum=0.9, nesterov=True)
cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, SWA_START, eta_min=0.02)
stateful = [cnn, sgd, cosine, swa if opt.layout == "x" else swa.module]

first = 0
if opt.continue_from:
    first, *states = torch.load(opt.continue_from)
    for thing, state in zip(stateful, states, strict=True):
        thing.load_state_dict(state)

for epoch in range(first, EPOCHS):
    for images, labels in batches:
        F.cross_entropy(cnn(images), labels).backward()
        sgd.step()
        sgd.zero_grad()
    if epoch < SWA_START:
        cosine.step()
    else:
        swa.update_parameters(cnn)
    path = os.path.join(opt.logdir, f"epoch{epoch + 1}.pt")
    torch.save([epoch + 1, *(thing.state_dict() for thing in stateful)], path)

torch.save(swa.module.state_dict(), os.path.join(opt.logdir, "final.pt"))
