"""`fit(trainer, model, store=store)`: runs a Lightning Trainer with its checkpoints in a store."""

from typing import Any

from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from samerun.errors import SamerunError
from samerun.store import rng
from samerun.store.loader import DataLoader
from samerun.store.store import Store

FROM_STORE = "samerun-store"


def fit(
    trainer: Any,
    model: Any,
    *args: Any,
    store: Store,
    steps: int | None = None,
    wait: bool = True,
    **options: Any,
) -> None:
    """Use in place of `trainer.fit(model, ...)`. It resumes if the store has a checkpoint.

    Saves after each epoch, or else every `steps` optimizer steps, and at the end.
    """
    strategy = trainer.strategy
    if isinstance(strategy, DeepSpeedStrategy) or not isinstance(
        strategy, SingleDeviceStrategy | DDPStrategy
    ):
        raise SamerunError("unsupported-trainer", f"A store cannot drive {type(strategy).__name__}.")
    saver, validation = _Saver(store, steps, wait), trainer.fit_loop.epoch_loop.val_loop
    own_io, strategy.checkpoint_io = strategy.checkpoint_io, _Source(saver)
    validation.run = rng.preserved()(validation.run)  # a resume skips a validation that follows the save
    trainer.callbacks.append(saver)
    try:
        trainer.fit(model, *args, ckpt_path=None if store.is_empty() else FROM_STORE, **options)
    finally:
        trainer.callbacks.remove(saver)
        strategy.checkpoint_io = own_io
        del validation.run
        store.wait()


class _Source(TorchCheckpointIO):  # type: ignore[misc]
    def __init__(self, saver: "_Saver") -> None:
        self._saver = saver

    def load_checkpoint(self, path: Any, *args: Any, **options: Any) -> Any:
        return self._saver.restore()


class _Saver(Checkpoint):  # type: ignore[misc]
    def __init__(self, store: Store, steps: int | None, wait: bool) -> None:
        self._store, self._steps, self._wait = store, steps, wait
        self._saved_step = 0
        self._restored_rng: dict[str, Any] | None = None

    def restore(self) -> Any:
        state: dict[str, Any] = {"model": None, "lightning": None}
        self._saved_step = self._store.restore(state) or 0
        self._restored_rng = rng.global_state()
        return state["lightning"] | {"state_dict": state["model"]}

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._restored_rng:  # setting up has drawn from them since the restore
            rng.set_global_state(self._restored_rng)
        for loader in trainer.fit_loop._combined_loader.flattened:
            if not isinstance(loader, DataLoader) or trainer.num_training_batches == float("inf"):
                problem = (
                    "To resume exactly, each training loader must be a samerun.DataLoader with a length."
                )
                raise SamerunError("inexact-loader", problem)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for loader in trainer.fit_loop._combined_loader.flattened:
            loader.set_epoch(trainer.current_epoch)
        # Only now is all of the last epoch done: its validation, its hooks and its plateau schedulers.
        if self._steps is None or self._is_due(trainer):
            self._save(trainer)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self._store.wait(block=False)
        if self._is_due(trainer) and not trainer.is_last_batch:
            self._save(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._save(trainer)

    def _is_due(self, trainer: Any) -> bool:
        return bool(self._steps and trainer.global_step // self._steps > self._saved_step // self._steps)

    def _save(self, trainer: Any) -> None:
        if trainer.global_step > self._saved_step:
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            state = {"model": checkpoint.pop("state_dict"), "lightning": checkpoint}
            self._store.save(trainer.global_step, state, epoch=trainer.current_epoch, wait=self._wait)
            self._saved_step = trainer.global_step
