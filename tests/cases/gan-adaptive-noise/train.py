"""A GAN on a ring of points. Its discriminator sees more noise the better it knows the real ones."""

import argparse
import math
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import softplus


def adaptive_noise(target, speed):
    strength = 0.1

    def augment(points):
        return points + strength * torch.randn_like(points)

    def tune(real_scores=None, *, value=None):
        nonlocal strength
        if value is not None:
            strength = value
        if real_scores is not None:
            strength *= math.exp(speed * (real_scores.sigmoid().mean().item() - target))
        return strength

    return augment, tune


def ring(count):
    angle = torch.rand(count) * math.tau
    return torch.stack([angle.cos(), angle.sin()], dim=1)


def main(run_dir, recipe):
    torch.manual_seed(7)
    gen = nn.Sequential(nn.Linear(4, 16), nn.LeakyReLU(0.2), nn.Linear(16, 2))
    disc = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
    opt_g = torch.optim.Adam(gen.parameters(), 2e-3, betas=(0.5, 0.99))
    opt_d = torch.optim.RMSprop(disc.parameters(), 4e-3)
    parts = {"G": gen, "D": disc, "opt_G": opt_g, "opt_D": opt_d}
    augment, tune = adaptive_noise(target=0.3, speed=0.2)

    done = 0
    if snapshots := sorted(run_dir.glob("snapshot-*.pt")):
        snapshot = torch.load(snapshots[-1])
        for name, part in parts.items():
            part.load_state_dict(snapshot[name])
        torch.set_rng_state(snapshot["rng"])
        tune(value=snapshot.get("augment"))
        done = snapshot["tick"]

    for tick in range(done + 1, 31):
        real_scores = disc(augment(ring(16)))
        fake_scores = disc(augment(gen(torch.randn(16, 4)).detach()))
        opt_d.zero_grad()
        (softplus(-real_scores) + softplus(fake_scores)).mean().backward()
        opt_d.step()

        opt_g.zero_grad()
        softplus(-disc(augment(gen(torch.randn(16, 4))))).mean().backward()
        opt_g.step()
        tune(real_scores.detach())

        if tick % 7 == 0:
            snapshot = {name: part.state_dict() for name, part in parts.items()}
            snapshot.update(tick=tick, rng=torch.get_rng_state())
            if recipe == 2:
                snapshot["augment"] = tune()
            torch.save(snapshot, run_dir / f"snapshot-{tick:06d}.pt")
    torch.save(gen.state_dict(), run_dir / "final.pt")


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("run_dir", type=Path)
    cli.add_argument("--recipe", type=int, choices=[1, 2], required=True)
    main(**vars(cli.parse_args()))
