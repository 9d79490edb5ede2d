"""Fit a classifier until its validation loss has stopped falling."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import nn
from transformers import EarlyStoppingCallback, HfArgumentParser, Trainer, TrainingArguments, set_seed


@dataclass
class Job:
    output: str
    track: Literal["g", "h"]
    checkpoint: str | None = None


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(10, 12), nn.GELU(), nn.Linear(12, 2))

    def forward(self, features, labels):
        logits = self.layers(features)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def examples(count):
    return [{"features": torch.randn(10), "labels": index % 2} for index in range(count)]


def main(job: Job):
    set_seed(13)
    trainer = Trainer(
        model=Probe(),
        train_dataset=examples(24),
        eval_dataset=examples(16),
        callbacks=[EarlyStoppingCallback(early_stopping_patience=8, early_stopping_threshold=0.05)],
        args=TrainingArguments(
            job.output,
            max_steps=40,
            learning_rate=0.01,
            per_device_train_batch_size=4,
            eval_strategy="steps",
            eval_steps=3,
            save_steps=6,
            metric_for_best_model="eval_loss",
            restore_callback_states_from_checkpoint=job.track == "h",
            disable_tqdm=True,
            report_to="none",
            use_cpu=True,
        ),
    )
    trainer.train(resume_from_checkpoint=job.checkpoint)
    torch.save(trainer.model.state_dict(), Path(job.output, "final.pt"))


if __name__ == "__main__":
    main(*HfArgumentParser(Job).parse_args_into_dataclasses())
