"""`train(trainer, store)`: runs a Hugging Face Trainer with its checkpoints in a store.

Trainer has no public hook for where checkpoints go, so this replaces methods on the one instance.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset
from transformers.trainer_callback import ExportableState, TrainerState

from samerun.errors import SamerunError
from samerun.store import rng
from samerun.store.loader import DataLoader
from samerun.store.manifest import Metric
from samerun.store.patching import replaced
from samerun.store.store import Store


def train(trainer: Any, store: Store, *, wait: bool = True, **options: Any) -> Any:
    """Use in place of `trainer.train()`. It resumes if the store has a checkpoint."""
    _check_supported(trainer)
    hooks = _Hooks(trainer, store, wait)
    methods = {
        **dict.fromkeys(("_load_from_checkpoint", "_load_scaler", "_load_rng_state"), lambda *_: None),
        "get_train_dataloader": hooks.get_train_dataloader,
        "get_resumed_dataloader": lambda loader, batches: loader,
        "_load_optimizer_and_scheduler": hooks.restore,
        "_save_checkpoint": hooks.save,
        "_run_epoch": hooks.run_epoch,
        "_evaluate": hooks.evaluate,
    }
    with tempfile.TemporaryDirectory() as folder, replaced(trainer, **methods):
        # Trainer reads its counters from a file, before it builds the optimizer.
        if hooks.checkpoint:
            saved: dict[str, Any] = {"trainer": None}
            store.restore(saved, hooks.checkpoint.id, partial=True)
            TrainerState(**saved["trainer"]).save_to_json(str(Path(folder, "trainer_state.json")))
        result = trainer.train(resume_from_checkpoint=folder if hooks.checkpoint else None, **options)
    store.wait()
    return result


def _check_supported(trainer: Any) -> None:
    args = trainer.args
    for used, what, advice in (
        (trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled, "DeepSpeed or FSDP", ""),
        (isinstance(trainer.train_dataset, IterableDataset), "a streamed dataset", ""),
        (args.load_best_model_at_end, "load_best_model_at_end", "Use Store.best and Store.restore."),
        (args.save_total_limit, "save_total_limit", "Give the store a Retention."),
        (args.save_only_model, "save_only_model", "Use Store.export."),
        (args.ignore_data_skip, "ignore_data_skip", "A store resumes in mid-epoch without loading any batch."),
    ):
        if used:
            raise SamerunError("unsupported-trainer", f"A store cannot drive a Trainer with {what}.", advice)


class _Hooks:
    def __init__(self, trainer: Any, store: Store, wait: bool) -> None:
        self._trainer, self._store, self._wait = trainer, store, wait
        self._own_loader, self._own_epoch = trainer.get_train_dataloader, trainer._run_epoch
        self._own_evaluate = trainer._evaluate
        self._metrics: tuple[int, dict[str, Metric]] = (0, {})
        self.checkpoint = store.newest_sound()

    def get_train_dataloader(self) -> DataLoader:
        own = self._own_loader()
        shared = ("batch_sampler", "collate_fn", "num_workers", "pin_memory", "prefetch_factor")
        options = {name: getattr(own, name) for name in (*shared, "multiprocessing_context")}
        self._loader = DataLoader(own.dataset, seed=self._trainer.args.seed, **options)
        return self._loader

    def _state(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "model": trainer.model,
            "optimizer": trainer.optimizer,
            "scheduler": trainer.lr_scheduler,
            "scaler": trainer.accelerator.scaler,
            "data": self._loader,
        }

    def restore(self, folder: str) -> None:
        assert self.checkpoint
        self._store.restore(self._state() | {"trainer": None}, self.checkpoint.id)

    def run_epoch(self, **how: Any) -> None:
        # Resumed from its last step, Trainer would train one more.
        if self._trainer.state.global_step >= self._trainer.state.max_steps:
            self._trainer.control.should_training_stop = True
        else:
            self._own_epoch(**how)

    def evaluate(self, *args: Any, **options: Any) -> Any:
        with rng.preserved():  # a resume skips an evaluation that follows the save
            found = self._own_evaluate(*args, **options)
        settings = self._trainer.args
        name = "eval_" + (settings.metric_for_best_model or "loss").removeprefix("eval_")
        if name in found:
            metric = Metric(found[name], "Trainer.evaluate", "higher" if settings.greater_is_better else "lower")
            self._metrics = (self._trainer.state.global_step, {name: metric})
        return found

    def save(self, model: Any, trial: Any) -> None:
        trainer, progress = self._trainer, self._trainer.state
        trainer.store_flos()
        callbacks = [*trainer.callback_handler.callbacks, trainer.control]
        exportable = [it for it in callbacks if isinstance(it, ExportableState)]
        saved = dataclasses.asdict(dataclasses.replace(progress, stateful_callbacks=exportable))
        measured_at, metrics = self._metrics
        self._store.save(
            progress.global_step,
            self._state() | {"trainer": saved},
            epoch=progress.epoch,
            metrics=metrics if measured_at == progress.global_step else None,
            wait=self._wait,
        )
