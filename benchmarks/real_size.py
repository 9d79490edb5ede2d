"""Full fine-tuning of GPT-2, with 1.5 GB of state, through each command: python benchmarks/real_size.py"""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import torch
from check import JOBS, timed
from transformers import AutoModelForCausalLM

import samerun

os.environ |= {"MODEL": "openai-community/gpt2", "LENGTH": "8"}
DRILL = "samerun drill --states 2 --no-timed --only kill-in-save,disk-full,bit-flip,missing-key"


def main(folder):
    plain, _ = timed(folder, "python distilgpt2.py out")
    saved = shutil.move(folder / "out/last.pt", folder.parent)
    print(f"  plain run: {plain:.0f} s, with a checkpoint of {os.path.getsize(saved) / 1e9:.2f} GB", flush=True)
    for title, command, flag, status in (
        ("check", "samerun check", "", 0),
        ("check and diagnosis", "samerun check", "forget", 1),
        ("drill", DRILL, "", 1),
    ):
        seconds, _ = timed(folder, f"{command} --json result.json -- python distilgpt2.py {{dir}} {flag}", (status,))
        result = json.loads((folder / "result.json").read_text())
        found = [one.get("slug") or one["kind"] for one in result.get("findings", result.get("causes"))]
        runs = len(result.get("drills", result.get("points")))
        print(f"  {title}: {seconds:.0f} s, {seconds / plain:.1f}x; {runs} resumes or drills; {found}", flush=True)
    shutil.copyfile(saved, folder.parent / "copy.pt")
    print(f"  diff with a copy: {timed(folder, ['samerun', 'diff', saved, folder.parent / 'copy.pt'])[0]:.1f} s")
    through_the_store(samerun.Store(folder / "store"))


def through_the_store(store):
    model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"])
    state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    model(input_ids=(tokens := torch.arange(8)[None]), labels=tokens).loss.backward()
    state["optimizer"].step()
    for title, action in (("save", lambda: store.save(1, state)), ("restore", lambda: store.restore(state))):
        began = time.perf_counter()
        action()
        print(f"  the store's {title}: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(shutil.copytree(JOBS, Path(scratch, "jobs"))))
