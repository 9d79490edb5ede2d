"""Fit a normalising flow by maximum likelihood."""

from argparse import ArgumentParser
from pathlib import Path

import torch
from flow import Flow
from torch.utils.data import DataLoader


def train(root, arch):
    torch.manual_seed(14)
    points = torch.randn(50, 4).exp()
    flow = Flow(4, arch)
    optimizer = torch.optim.RAdam(flow.parameters(), lr=0.01)

    finished = len(list(root.glob("optim_*.pt")))
    if finished:
        flow.load_state_dict(torch.load(root / f"flow_{finished}.pt"))
        optimizer.load_state_dict(torch.load(root / f"optim_{finished}.pt"))

    for epoch in range(finished + 1, 7):
        order = torch.Generator().manual_seed(epoch)
        for batch in DataLoader(points, batch_size=10, shuffle=True, generator=order):
            flow.zero_grad()
            flow(batch).backward()
            optimizer.step()
        torch.save(flow.state_dict(), root / f"flow_{epoch}.pt")
        torch.save(optimizer.state_dict(), root / f"optim_{epoch}.pt")
    torch.save({name: p.detach() for name, p in flow.named_parameters()}, root / "final.pt")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--arch", choices="cd", required=True)
    train(**vars(parser.parse_args()))
