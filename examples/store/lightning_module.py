"""Lightning, saved in mid-epoch, with dropout, augmentation, validation and a plateau scheduler."""

import argparse

import lightning
import torch
from torch import nn

import samerun
from samerun.store.lightning import fit


def augment(samples: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack(samples) + 0.1 * torch.randn(len(samples), 16)


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 8), nn.Dropout(0.2), nn.Linear(8, 16))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(self.layers(batch), batch)

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.Adam(self.parameters(), lr=1e-2)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", required=True)
    args = parser.parse_args()

    lightning.seed_everything(0)
    training = samerun.DataLoader(torch.randn(48, 16), batch_size=8, shuffle=True, collate_fn=augment)
    validation = torch.utils.data.DataLoader(torch.randn(16, 16), batch_size=8)
    trainer = lightning.Trainer(
        max_epochs=4,
        val_check_interval=4,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    fit(trainer, Autoencoder(), training, validation, store=samerun.Store(args.out), steps=4)


if __name__ == "__main__":
    main()
