"""SGD with unit-norm gradients, a warm-up and a linear decay."""

import argparse
from pathlib import Path

import torch
from torch import nn

TOTAL, WARMUP, PEAK = 32, 6, 0.05


class Normalizing:
    """Wraps an optimizer, and scales each gradient to length one before the update."""

    def __init__(self, inner, preset):
        self.inner, self.preset = inner, preset
        self.param_groups = inner.param_groups

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad /= parameter.grad.norm() + 1e-8
        self.inner.step()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)
        if self.preset == "west":
            self.param_groups = self.inner.param_groups


def rate(iteration):
    return PEAK * min((iteration + 1) / WARMUP, (TOTAL - iteration) / (TOTAL - WARMUP))


def main(args):
    torch.manual_seed(9)
    features, labels = torch.randn(4, 12, 7), torch.randint(2, (4, 12, 3)).float()
    tagger = nn.Sequential(nn.Linear(7, 10), nn.Mish(), nn.Linear(10, 3))
    optimizer = Normalizing(torch.optim.SGD(tagger.parameters(), lr=PEAK, momentum=0.7), args.preset)

    start = 0
    if args.checkpoint:
        checkpoint = torch.load(args.checkpoint)
        tagger.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        start = checkpoint["iteration"] + 1

    for iteration in range(start, TOTAL):
        for group in optimizer.param_groups:
            group["lr"] = rate(iteration)
        loss = nn.functional.binary_cross_entropy_with_logits(tagger(features[iteration % 4]), labels[iteration % 4])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"{iteration} lr {optimizer.param_groups[0]['lr']:.4f} loss {loss.item():.4f}")
        if iteration % 9 == 8:
            checkpoint = {"model": tagger.state_dict(), "optimizer": optimizer.state_dict(), "iteration": iteration}
            torch.save(checkpoint, args.job_dir / f"iter_{iteration:05d}.pt")
    torch.save(tagger.state_dict(), args.job_dir / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job-dir", type=Path, required=True)
    parser.add_argument("--preset", choices=["east", "west"], required=True)
    parser.add_argument("--checkpoint", type=Path)
    main(parser.parse_args())
