"""Meta-learning of sine waves in a functional style: no modules, no torch.optim, no backward()."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.autograd import grad

SHAPES = [(1, 12), (12,), (12, 1), (1,)]


@dataclass(frozen=True)
class AdamState:
    mu: tuple
    nu: tuple
    count: int = 0


def adam(params, grads, state, lr=0.01):
    count = state.count + 1
    mu = tuple(0.9 * m + 0.1 * g for m, g in zip(state.mu, grads, strict=True))
    nu = tuple(0.99 * v + 0.01 * g * g for v, g in zip(state.nu, grads, strict=True))
    rate = lr * (1 - 0.99**count) ** 0.5 / (1 - 0.9**count)
    moved = [p.detach() - rate * m / (v.sqrt() + 1e-8) for p, m, v in zip(params, mu, nu, strict=True)]
    return [p.requires_grad_() for p in moved], AdamState(mu, nu, count)


def error(params, x, phase):
    w1, b1, w2, b2 = params
    return (torch.tanh(x @ w1 + b1) @ w2 + b2 - torch.sin(x + phase)).square().mean()


def meta_loss(params, task):
    rng = np.random.default_rng([31, task])
    support, query = torch.from_numpy(rng.uniform(-3, 3, (2, 8, 1))).float()
    phase = rng.uniform(0, 3)
    inner = grad(error(params, support, phase), params, create_graph=True)
    return error([p - 0.05 * g for p, g in zip(params, inner, strict=True)], query, phase)


def save(path, task, params, state, pack):
    groups = {"params": params, "mu": state.mu, "nu": state.nu}
    arrays = {f"{name}{i}": t.detach().numpy() for name, group in groups.items() for i, t in enumerate(group)}
    np.savez(path, task=task, **arrays, **({"count": state.count} if pack == "u" else {}))


def load(path):
    with np.load(path) as file:
        params, mu, nu = (
            tuple(torch.tensor(file[f"{name}{i}"]) for i in range(len(SHAPES))) for name in ("params", "mu", "nu")
        )
        state = AdamState(mu, nu)
        if "count" in file:
            state = replace(state, count=int(file["count"]))
        return int(file["task"]), [p.requires_grad_() for p in params], state


def initial():
    torch.manual_seed(31)
    zeros = tuple(torch.zeros(shape) for shape in SHAPES)
    return 0, [(0.4 * torch.randn(shape)).requires_grad_() for shape in SHAPES], AdamState(zeros, zeros)


def main(folder, pack):
    path = folder / "meta.npz"
    task, params, state = load(path) if path.exists() else initial()
    while task < 30:
        params, state = adam(params, grad(meta_loss(params, task), params), state)
        task += 1
        if task % 7 == 0:
            save(path, task, params, state, pack)
    torch.save({str(i): p.detach() for i, p in enumerate(params)}, folder / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pack", choices="uv", required=True)
    main(**vars(parser.parse_args()))
