"""Matrix factorisation, in one pass over a log of ratings."""

import argparse
from pathlib import Path

import torch
from torch import nn


class RatingLog:
    def __init__(self, rows, batch_size):
        self.rows, self.batch_size = rows, batch_size
        self.cursor = {"offset": 0}

    def __next__(self):
        begin = self.cursor["offset"]
        self.cursor["offset"] += self.batch_size
        return self.rows[begin : begin + self.batch_size].unbind(1)


class Feed:
    """Gives a reader the state_dict protocol."""

    def __init__(self, reader, revision):
        self.reader, self.revision = reader, revision
        self.tracked = reader.cursor

    def state_dict(self):
        return dict(self.tracked)

    def load_state_dict(self, state):
        self.tracked.update(state)
        if self.revision == "r1":
            self.reader.cursor = dict(state)


class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(10, 4), nn.Embedding(10, 4)

    def forward(self, user, item):
        return (self.users(user) * self.items(item)).sum(1)


def fit(store: Path, revision: str):
    torch.manual_seed(44)
    log = RatingLog(torch.randint(10, (256, 3)), batch_size=8)
    factors = Factors()
    adagrad = torch.optim.Adagrad(factors.parameters(), lr=0.2)
    registry = {"factors": factors, "adagrad": adagrad, "feed": Feed(log, revision)}

    latest = max((int(path.stem) for path in store.glob("*.state")), default=0)
    if latest:
        for name, state in torch.load(store / f"{latest}.state").items():
            registry[name].load_state_dict(state)

    for update in range(latest + 1, 33):
        user, item, stars = next(log)
        adagrad.zero_grad()
        (factors(user, item) - stars / 2).square().mean().backward()
        adagrad.step()
        if update % 6 == 0:
            torch.save({name: part.state_dict() for name, part in registry.items()}, store / f"{update}.state")
    torch.save(factors.state_dict(), store / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--revision", choices=["r1", "r2"], required=True)
    fit(**vars(parser.parse_args()))
