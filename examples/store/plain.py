"""A plain loop with dropout, shuffling and augmenting workers. Run it again, and it resumes exactly."""

import argparse
import random

import numpy as np
import torch
from torch import nn

import samerun


class NoisyPoints(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.points = torch.randn(96, 16)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        point = self.points[index]
        noise = torch.randn(16) * random.uniform(0, 0.1) + np.random.normal(0, 0.05)
        return point + noise, point.sum(0, keepdim=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", required=True)
    args = parser.parse_args()

    torch.manual_seed(0)
    loader = samerun.DataLoader(NoisyPoints(), batch_size=8, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)

    store = samerun.Store(args.out)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "data": loader}
    step = store.restore(state) or 0

    with samerun.Autosave(store, state, steps=4) as autosave:
        for epoch in range(loader.epoch, 3):
            for inputs, targets in loader:
                loss = nn.functional.mse_loss(model(inputs), targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                print(f"step {step}: loss {loss.item():.6f}", flush=True)
                autosave.step(step, epoch=epoch)
            scheduler.step()


if __name__ == "__main__":
    main()
