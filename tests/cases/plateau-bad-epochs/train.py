"""Regression with a plateau schedule. Usage: train.py CONFIG.toml OUTPUT_DIR"""

import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau


@dataclass(frozen=True)
class Config:
    epochs: int
    batches: int
    lr: float
    patience: int
    checkpoint_format: int


class Experiment:
    def __init__(self, config: Config):
        torch.manual_seed(3)
        self.config = config
        self.inputs = torch.randn(config.batches + 1, 10, 5)
        self.targets = self.inputs.sum(-1, keepdim=True).sin()
        self.net = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 1))
        self.sgd = torch.optim.SGD(self.net.parameters(), config.lr, momentum=0.8)
        self.plateau = ReduceLROnPlateau(self.sgd, factor=0.5, patience=config.patience, threshold=0.2)
        self.epoch = 0

    def loss(self, batch: int) -> torch.Tensor:
        return nn.functional.huber_loss(self.net(self.inputs[batch]), self.targets[batch])

    def run_epoch(self) -> None:
        for batch in range(self.config.batches):
            self.sgd.zero_grad()
            self.loss(batch).backward()
            self.sgd.step()
        with torch.no_grad():
            self.plateau.step(self.loss(-1).item())
        self.epoch += 1

    def dump(self) -> dict:
        plateau = self.plateau.state_dict()
        if self.config.checkpoint_format == 1:
            plateau = {key: plateau[key] for key in ("best", "last_epoch", "_last_lr")}
        return {"net": self.net.state_dict(), "sgd": self.sgd.state_dict(), "plateau": plateau, "epoch": self.epoch}

    def restore(self, saved: dict) -> None:
        self.epoch = saved.pop("epoch")
        for name, state in saved.items():
            getattr(self, name).load_state_dict(state)


if __name__ == "__main__":
    config_file, output = map(Path, sys.argv[1:])
    experiment = Experiment(Config(**tomllib.loads(config_file.read_text())))
    last = output / "last.pth.tar"
    if last.is_file():
        experiment.restore(torch.load(last))
    while experiment.epoch < experiment.config.epochs:
        experiment.run_epoch()
        torch.save(experiment.dump(), output / "tmp.pth.tar")
        (output / "tmp.pth.tar").replace(last)
    torch.save(experiment.net.state_dict(), output / "final.pt")
