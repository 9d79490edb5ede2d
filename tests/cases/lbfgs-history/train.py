"""Solve u' = -2tu, u(0) = 1 with a physics-informed network and L-BFGS."""

import argparse
import pickle
from pathlib import Path

import torch

HISTORY = ("old_dirs", "old_stps", "ro")


def residual(u, t):
    value = u(t)
    (slope,) = torch.autograd.grad(value.sum(), t, create_graph=True)
    return (slope + 2 * t * value).square().mean() + (value[0, 0] - 1).square()


def write_restart(path, iteration, u, solver, profile):
    solver_state = solver.state_dict()
    if profile == "p":
        solver_state["state"] = {
            index: entry | {key: [] for key in HISTORY} for index, entry in solver_state["state"].items()
        }
    path.write_bytes(pickle.dumps((iteration, u.state_dict(), solver_state)))


def read_restart(path, u, solver):
    try:
        iteration, weights, solver_state = pickle.loads(path.read_bytes())
    except FileNotFoundError:
        return 0
    u.load_state_dict(weights)
    solver.load_state_dict(solver_state)
    return iteration


def solve(workdir, profile):
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(5)
    u = torch.nn.Sequential(torch.nn.Linear(1, 10), torch.nn.Tanh(), torch.nn.Linear(10, 1))
    t = torch.linspace(0, 2, 24).unsqueeze(1).requires_grad_()
    solver = torch.optim.LBFGS(u.parameters(), max_iter=2, max_eval=12, history_size=8, line_search_fn="strong_wolfe")

    def closure():
        solver.zero_grad()
        loss = residual(u, t)
        loss.backward(inputs=list(u.parameters()))
        return loss

    iteration = read_restart(workdir / "restart.pkl", u, solver)
    while iteration < 24:
        loss = solver.step(closure)
        iteration += 1
        if iteration % 5 == 0:
            print(f"{iteration:3d} {loss.item():.3e}")
            write_restart(workdir / "restart.pkl", iteration, u, solver, profile)
    torch.save(u.state_dict(), workdir / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--profile", choices="pq", required=True)
    options = parser.parse_args()
    solve(options.workdir, options.profile)
