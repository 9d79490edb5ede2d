"""Each example is rolled back to each of its last checkpoints, and must end with the same tensors."""

import runpy
import shutil
import sys
from pathlib import Path

import lightning
import pytest
import torch
import transformers
from lightning.pytorch.demos.boring_classes import BoringModel

import samerun
from samerun.store import huggingface
from samerun.store.lightning import fit

EXAMPLES = Path(__file__).parents[2] / "examples" / "store"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("example", ["plain", "lora", "lightning_module"])
def test_an_example_resumes_exactly_from_each_checkpoint(tmp_path, monkeypatch, example):
    def finish(folder):
        monkeypatch.setattr(sys, "argv", [example, "--out", str(folder)])
        runpy.run_path(str(EXAMPLES / f"{example}.py"), run_name="__main__")
        manifest = samerun.Store(folder).manifest()
        return manifest.step, {it.name: it.digests for it in manifest.objects}

    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what Lightning sets is undone
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    expected = finish(control := tmp_path / "control")
    checkpoints = samerun.Store(control).checkpoints()
    assert len(checkpoints) >= 4
    for found in checkpoints[-5:]:
        samerun.Store(folder := shutil.copytree(control, tmp_path / found.id)).rollback(found.id)
        assert finish(folder) == expected, found.step


def test_a_trainer_option_that_would_be_ignored_is_refused(tmp_path, store, refused):
    settings = transformers.TrainingArguments(tmp_path, save_total_limit=1, use_cpu=True)
    with refused("unsupported-trainer", "save_total_limit"):
        huggingface.train(transformers.Trainer(torch.nn.Linear(1, 1), settings, train_dataset=[1]), store)


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_a_loader_that_cannot_resume_is_refused(store, refused):
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    with refused("inexact-loader"):
        fit(trainer, BoringModel(), store=store)
