import json
import random
from pathlib import Path

import blake3
import numpy as np
import pytest
import torch
from torch import nn

import samerun


class Job:
    """A small training job that draws from every kind of RNG."""

    def __init__(self, seed=0, width=8, frozen=0):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        self.model = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1))
        self.model.register_buffer("frozen", torch.randn(frozen))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 5])
        self.state = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}

    def step(self):
        loss = self.model(torch.randn(6, 4) * random.random() + np.random.normal()).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return loss.item()

    def train(self, store, steps, **how):
        for step in steps:
            self.step()
            store.save(step, self.state, **how)
        return self

    def weights(self):
        return {name: tensor.tolist() for name, tensor in self.model.state_dict().items()}


class Files:
    """The files of a store, and ways to harm them."""

    def __init__(self, root):
        self.root = Path(root)

    def manifest(self, step):
        return max(self.root.glob(f"checkpoints/*-step{step}-*"))

    def data(self, step):
        return max(self.root.glob(f"data/*-step{step}-*"))

    def data_length(self):
        return sum(path.stat().st_size for path in self.root.glob("data/*"))

    @staticmethod
    def flip(path, at=-1):
        data = bytearray(path.read_bytes())
        data[at] ^= 1
        path.write_bytes(data)

    def forge(self, step, change):
        """Edit a manifest, and give it the right digest again."""
        envelope = json.loads(self.manifest(step).read_text())
        change(envelope)
        body = json.dumps(envelope["manifest"])
        envelope["digest"] = blake3.blake3((envelope["signature"] + body).encode()).hexdigest()
        self.manifest(step).write_text(json.dumps(envelope))


@pytest.fixture
def job():
    return Job


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def store(tmp_path):
    return samerun.Store(tmp_path)


@pytest.fixture
def refused():
    def expect(slug, words=""):
        return pytest.raises(samerun.SamerunError, match=rf"(?s){words}.*\[{slug}\]")

    return expect


@pytest.fixture
def steps():
    return lambda store: [found.step for found in store.checkpoints()]
