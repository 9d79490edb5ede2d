"""Train a head on a frozen backbone for two epochs, then train both."""

import argparse
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import BackboneFinetuning, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Transfer(LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(6, 10), nn.Tanh())
        self.head = nn.Linear(10, 1)

    def training_step(self, batch):
        return nn.functional.mse_loss(self.head(self.backbone(batch)), batch[:, :1] * batch[:, 1:2])

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), lr=0.05, momentum=0.9)


class Finetuning(BackboneFinetuning):
    def on_train_start(self, trainer, pl_module):
        if trainer.current_epoch > self.unfreeze_backbone_at_epoch:
            self.make_trainable(pl_module.backbone)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--schedule", choices=["s", "t"], required=True)
    args = parser.parse_args()

    seed_everything(15)
    module = Transfer()
    finetuning = {"s": BackboneFinetuning, "t": Finetuning}[args.schedule]
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=6,
        callbacks=[finetuning(unfreeze_backbone_at_epoch=2), ModelCheckpoint(args.root, save_last=True)],
        logger=False,
        enable_progress_bar=False,
    )
    last = args.root / "last.ckpt"
    trainer.fit(module, DataLoader(torch.randn(40, 6), batch_size=8), ckpt_path=last if last.exists() else None)
    torch.save(module.state_dict(), args.root / "final.pt")


if __name__ == "__main__":
    main()
