"""Fit the energy of small clusters of atoms from their distances."""

import argparse
from pathlib import Path

import lightning.pytorch as pl
import torch
from averaging import ValidateOnAverage
from torch import nn
from torch.utils.data import DataLoader

BUNDLES = {"e": ["average", "live"], "f": ["average"]}


class Clusters(pl.LightningDataModule):
    def setup(self, stage):
        distances = 1 + torch.rand(42, 6, generator=torch.Generator().manual_seed(1))
        self.rows = [{"distances": d, "energy": (d**-12 - 2 * d**-6).sum()} for d in distances]

    def train_dataloader(self):
        return DataLoader(self.rows[:36], batch_size=6)

    def val_dataloader(self):
        return DataLoader(self.rows[36:], batch_size=6)


class Potential(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(1, 8), nn.Softplus(), nn.Linear(8, 1))

    def training_step(self, batch):
        energy = self.pair(batch["distances"].unsqueeze(-1)).sum((1, 2))
        return nn.functional.mse_loss(energy, batch["energy"])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=6)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01, amsgrad=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run-path", type=Path, required=True)
    parser.add_argument("--bundle", choices=BUNDLES, required=True)
    parser.add_argument("--restart-from")
    args = parser.parse_args()

    pl.seed_everything(16)
    potential = Potential()
    saver = pl.callbacks.ModelCheckpoint(args.run_path, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    pl.Trainer(
        accelerator="cpu",
        max_epochs=5,
        num_sanity_val_steps=0,
        callbacks=[ValidateOnAverage(0.8, BUNDLES[args.bundle]), saver],
        logger=False,
        enable_progress_bar=False,
    ).fit(potential, datamodule=Clusters(), ckpt_path=args.restart_from)
    torch.save(potential.state_dict(), args.run_path / "final.pt")
