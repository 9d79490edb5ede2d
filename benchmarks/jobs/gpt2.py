"""Full training of GPT-2 on a GPU, from random weights, under bfloat16 autocast.

With `time`, it prints the milliseconds that a step takes at several sizes, and saves nothing.
With `forget`, its resume does not restore the CUDA RNG.
"""

import sys
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config()).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def train(batches):
    for tokens in batches:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if "time" in sys.argv:
    for shape in ((16, 1024), (8, 1024), (4, 128)):
        batches = torch.randint(50_000, (45, *shape), device="cuda")
        train(batches[:5])
        torch.cuda.synchronize()
        began = time.perf_counter()
        train(batches[5:])
        torch.cuda.synchronize()
        print("step", *shape, (time.perf_counter() - began) / 40 * 1000)
    sys.exit()

batches, path = torch.randint(50_000, (8, 4, 128), device="cuda"), Path(sys.argv[1], "last.pt")
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    if "forget" not in sys.argv:
        torch.cuda.set_rng_state(saved["rng"])
    del saved
else:
    train(batches[:4])
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "rng": torch.cuda.get_rng_state()}
    torch.save(state, path)
    del state
train(batches[4:])
