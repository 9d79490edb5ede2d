import argparse
import json
from pathlib import Path

import torch
from pipeline import VOCABULARY, documents, pack
from torch import nn

BLOCK = 33


def updates(model, optimizer, blocks):
    for block in blocks:
        tokens = torch.tensor(block)
        loss = nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--dump-folder", type=Path, required=True)
    parser.add_argument("--flavor", choices=["m", "n"], required=True)
    args = parser.parse_args()

    torch.manual_seed(12)
    model = nn.Sequential(nn.Embedding(VOCABULARY, 10), nn.RMSNorm(10), nn.Linear(10, VOCABULARY))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    start, position = 0, {"document": 0}
    pointer = args.dump_folder / "latest"
    if pointer.exists():
        folder = args.dump_folder / pointer.read_text()
        model.load_state_dict(torch.load(folder / "model.bin"))
        optimizer.load_state_dict(torch.load(folder / "optimizer.bin"))
        start, position = json.loads((folder / "stream.json").read_text())

    blocks = pack(documents(position), BLOCK, position.setdefault("leftover", []) if args.flavor == "n" else [])
    for step, loss in zip(range(start + 1, 29), updates(model, optimizer, blocks), strict=False):
        if step % 6 == 0:
            folder = args.dump_folder / f"step-{step}"
            folder.mkdir(exist_ok=True)
            torch.save(model.state_dict(), folder / "model.bin")
            torch.save(optimizer.state_dict(), folder / "optimizer.bin")
            (folder / "stream.json").write_text(json.dumps([step, position]))
            pointer.write_text(folder.name)
            print(f"step {step}: loss {loss:.3f}")
    torch.save(model.state_dict(), args.dump_folder / "final.pt")


if __name__ == "__main__":
    main()
