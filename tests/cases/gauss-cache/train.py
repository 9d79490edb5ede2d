"""A denoiser, trained at a log-normal noise level that is drawn for each step."""

import argparse
import math
import random
from pathlib import Path

import storage
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output-dir", type=Path, required=True)
parser.add_argument("--schema", type=int, choices=[3, 4], required=True)
args = parser.parse_args()

random.seed(19)
torch.manual_seed(19)
clean, noise = torch.randn(12, 2) @ torch.randn(2, 8), torch.randn(32, 12, 8)
denoiser = nn.Sequential(nn.Linear(8, 14), nn.SiLU(), nn.Linear(14, 8))
optimizer = torch.optim.SGD(denoiser.parameters(), lr=0.03, momentum=0.9)

found = sorted(args.output_dir.glob("*.safetensors"))
start = storage.load(found[-1], denoiser, optimizer) if found else 0
for step in range(start, len(noise)):
    sigma = math.exp(random.gauss(-1.0, 0.6))
    optimizer.zero_grad()
    nn.functional.mse_loss(denoiser(clean + sigma * noise[step]), clean).backward()
    optimizer.step()
    if step % 5 == 4:
        storage.save(args.output_dir / f"{step + 1:04}.safetensors", step + 1, denoiser, optimizer, args.schema)

torch.save(denoiser.state_dict(), args.output_dir / "final.pt")
