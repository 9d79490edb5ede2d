import argparse
from pathlib import Path

import torch
from torch import nn
from writer import Writer


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--save", type=Path, required=True)
    parser.add_argument("--staging", type=int, choices=[0, 1], required=True)
    args = parser.parse_args()
    path = args.save / "state.pt"

    with Writer(path, args.staging) as writer:
        torch.manual_seed(27)
        sequences = torch.randn(30, 4, 5, 8)
        block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        optimizer = torch.optim.AdamW(block.parameters(), lr=4e-3)
        consumed = 0
        if path.exists():
            state = torch.load(path)
            block.load_state_dict(state["block"])
            optimizer.load_state_dict(state["optimizer"])
            consumed = state["consumed"]

        for batch in sequences[consumed:]:
            optimizer.zero_grad()
            nn.functional.l1_loss(block(batch), batch.flip(1)).backward()
            optimizer.step()
            consumed += 1
            writer.finalize()
            if consumed % 7 == 0:
                writer.stage({"block": block.state_dict(), "optimizer": optimizer.state_dict(), "consumed": consumed})
    torch.save(block.state_dict(), args.save / "final.pt")


if __name__ == "__main__":
    main()
