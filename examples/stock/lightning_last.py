"""Lightning, with a ModelCheckpoint that keeps last.ckpt, resuming from that."""

import sys

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.demos.boring_classes import BoringModel

lightning.seed_everything(0)
model = BoringModel()
batches = model.train_dataloader()
trainer = lightning.Trainer(
    max_epochs=5,
    limit_train_batches=4,
    limit_val_batches=0,
    accelerator="cpu",
    logger=False,
    enable_progress_bar=False,
    callbacks=[ModelCheckpoint(sys.argv[1], save_last=True)],
)
trainer.fit(model, batches, ckpt_path="last")
print("weights", sum(parameter.double().sum().item() for parameter in model.parameters()))
