"""Full fine-tuning of distilgpt2. It prints each step's time, less any save, and its peak memory.

With `forget`, its resume does not restore the RNG. MODEL and LENGTH set another model, and sequences' length.
"""

import os
import resource
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

torch.manual_seed(0)
tokens = torch.randint(50_000, (6, 4, int(os.environ.get("LENGTH", "128"))))
model = AutoModelForCausalLM.from_pretrained(os.environ.get("MODEL", "distilbert/distilgpt2")).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
path, start = Path(sys.argv[1], "last.pt"), 0
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    start = saved["step"]
    if "forget" not in sys.argv:
        torch.set_rng_state(saved["rng"])
    del saved

for step in range(start, len(tokens)):
    began = time.perf_counter()
    model(input_ids=tokens[step], labels=tokens[step]).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("seconds", time.perf_counter() - began)
    if step == 2:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
        torch.save(state | {"rng": torch.get_rng_state()}, path)
print("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
