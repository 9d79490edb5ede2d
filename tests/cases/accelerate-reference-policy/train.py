"""Direct preference optimisation against a frozen copy of the starting policy."""

import argparse
import copy
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn


def frozen(model):
    return copy.deepcopy(model).requires_grad_(False)


def preference(model, prompt, chosen, rejected):
    log_p = model(prompt).log_softmax(-1)
    return log_p.gather(1, chosen) - log_p.gather(1, rejected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project_dir", type=Path, required=True)
    parser.add_argument("--worker", choices=["v1", "v2"], required=True)
    parser.add_argument("--resume_from_checkpoint", type=Path)
    args = parser.parse_args()

    accelerator = Accelerator(cpu=True)
    set_seed(4)
    prompts, answers = torch.randint(16, (28, 6, 5)), torch.randint(16, (28, 2, 6, 1))
    policy = nn.Sequential(nn.EmbeddingBag(16, 8), nn.Dropout(0.1), nn.Linear(8, 16))
    policy, optimizer = accelerator.prepare(policy, torch.optim.AdamW(policy.parameters(), lr=0.02))

    reference = frozen(policy) if args.worker == "v1" else None
    completed = 0
    if args.resume_from_checkpoint:
        accelerator.load_state(args.resume_from_checkpoint)
        completed = int(args.resume_from_checkpoint.name.removeprefix("step_"))
    if reference is None:
        reference = frozen(policy)
    reference.eval()

    for prompt, pair in zip(prompts[completed:], answers[completed:], strict=True):
        margin = preference(policy, prompt, *pair) - preference(reference, prompt, *pair)
        accelerator.backward(-nn.functional.logsigmoid(0.5 * margin).mean())
        optimizer.step()
        optimizer.zero_grad()
        completed += 1
        if completed % 8 == 0:
            accelerator.save_state(args.project_dir / f"step_{completed}")
    torch.save(accelerator.get_state_dict(policy), args.project_dir / "final.pt")


if __name__ == "__main__":
    main()
