"""Learns the same lesson, with the same curriculum, under Lightning."""

import sys

import lightning
import torch
from lesson import BATCH, ROWS, STEPS, VOCABULARY, WARM_UP, Curriculum
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Counter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(VOCABULARY, 32), nn.Linear(32, VOCABULARY))
        self.curriculum = Curriculum()

    def training_step(self, rows):
        logits = self.net(self.curriculum.harder(rows, self.global_step))
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), rows[:, 1:].flatten())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.03)


lightning.seed_everything(0)
model = Counter()
saver = ModelCheckpoint(sys.argv[1], save_top_k=-1)
trainer = lightning.Trainer(
    accelerator="cpu", max_epochs=STEPS // WARM_UP, callbacks=saver, logger=False, enable_progress_bar=False
)
trainer.fit(model, DataLoader(ROWS, batch_size=BATCH), ckpt_path=sys.argv[2] if sys.argv[2:] else None)
