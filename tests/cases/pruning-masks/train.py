import argparse
from functools import partial
from pathlib import Path

import torch
from engine import Engine
from hooks import Checkpointer, Pruner
from torch import nn

PLANS = {"one": ["sparsity_at", "masks"], "two": ["sparsity_at"]}


def update(model, optimizer, inputs, classes):
    optimizer.zero_grad()
    nn.functional.multi_margin_loss(model(inputs), classes).backward()
    optimizer.step()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--work-dir", type=Path, required=True)
    parser.add_argument("--plan", choices=PLANS, required=True)
    args = parser.parse_args()

    torch.manual_seed(23)
    batches = list(zip(torch.randn(5, 8, 9), torch.randint(3, (5, 8)), strict=True))
    model = nn.Sequential(nn.Linear(9, 14), nn.ReLU(), nn.Linear(14, 3))
    optimizer = torch.optim.Adadelta(model.parameters())
    engine = Engine(partial(update, model, optimizer))
    engine.attach(Pruner(model, {11: 0.3, 21: 0.6}, PLANS[args.plan]))
    engine.attach(Checkpointer(args.work_dir / "latest.pth", 8, model=model, optimizer=optimizer))
    engine.run(batches, 36)
    torch.save(model.state_dict(), args.work_dir / "final.pt")


if __name__ == "__main__":
    main()
