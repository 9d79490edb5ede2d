"""Forecast long signals with truncated backpropagation through time. Set up by environment variables."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

SAVE_DIR = Path(os.environ["SAVE_DIR"])
EDITION = os.environ["EDITION"]
WINDOW, WINDOWS, STREAMS, WIDTH = 5, 30, 3, 6


class Carry(NamedTuple):
    hidden: Tensor
    cell: Tensor


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, WIDTH)
        self.readout = nn.Linear(WIDTH, 1)

    def forward(self, past, carry):
        features, (hidden, cell) = self.lstm(past, carry)
        return self.readout(features), Carry(hidden.detach(), cell.detach())


def train():
    torch.manual_seed(8)
    clock = torch.arange(WINDOW * WINDOWS + 1).view(-1, 1, 1)
    signal = torch.sin(clock * torch.rand(1, STREAMS, 1))
    forecaster = Forecaster()
    optimizer = torch.optim.Adamax(forecaster.parameters(), lr=0.02)
    carry = Carry(*torch.zeros(2, 1, STREAMS, WIDTH))
    begin = 0

    file = SAVE_DIR / "forecaster.tar"
    if file.exists():
        with file.open("rb") as stream:
            saved = torch.load(stream)
        forecaster.load_state_dict(saved["weights"])
        optimizer.load_state_dict(saved["optimizer"])
        begin = saved["time"]
        carry = carry._replace(**saved.get("carry", {}))

    for time in range(begin, WINDOW * WINDOWS, WINDOW):
        guess, carry = forecaster(signal[time : time + WINDOW], carry)
        optimizer.zero_grad()
        nn.functional.mse_loss(guess, signal[time + 1 : time + WINDOW + 1]).backward()
        optimizer.step()
        if (time + WINDOW) % 35 == 0:
            saved = {"weights": forecaster.state_dict(), "optimizer": optimizer.state_dict(), "time": time + WINDOW}
            if EDITION == "blue":
                saved["carry"] = carry._asdict()
            with file.open("wb") as stream:
                torch.save(saved, stream)
    torch.save(forecaster.state_dict(), SAVE_DIR / "final.pt")


train()
