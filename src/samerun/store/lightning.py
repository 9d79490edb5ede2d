"""`fit(trainer, model, store=store)`: runs a Lightning Trainer with its checkpoints in a store.

It saves just before a batch or an epoch begins. No callback runs then, but it is the only time when all
the hooks, validation and schedulers of the last one are done. So this replaces methods on the one instance.
"""

from typing import Any

from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from samerun.errors import SamerunError
from samerun.store import rng
from samerun.store.loader import DataLoader
from samerun.store.patching import replaced
from samerun.store.store import Store


def fit(
    trainer: Any, model: Any, *args: Any, store: Store, steps: int | None = None, wait: bool = True, **options: Any
) -> None:
    """Use in place of `trainer.fit(model, ...)`. It resumes if the store has a checkpoint.

    Saves after each epoch, or else every `steps` optimizer steps, and at the end.
    """
    strategy, loop = trainer.strategy, trainer.fit_loop
    if isinstance(strategy, DeepSpeedStrategy) or not isinstance(strategy, SingleDeviceStrategy | DDPStrategy):
        raise SamerunError("unsupported-trainer", f"A store cannot drive {type(strategy).__name__}.")
    hooks = _Hooks(trainer, store, steps, wait)
    with (
        replaced(strategy, load_checkpoint=hooks.restore),
        replaced(loop, on_advance_start=hooks.start_epoch, on_run_end=hooks.end),
        replaced(loop.epoch_loop, advance=hooks.run_batch),
    ):
        trainer.fit(model, *args, ckpt_path=None if store.is_empty() else "samerun-store", **options)


class _Hooks:
    def __init__(self, trainer: Any, store: Store, steps: int | None, wait: bool) -> None:
        self._trainer, self._store, self._steps, self._wait = trainer, store, steps, wait
        self._loop = loop = trainer.fit_loop
        self._own_start, self._own_batch, self._own_end = (
            loop.on_advance_start,
            loop.epoch_loop.advance,
            loop.on_run_end,
        )
        self._saved_step = 0
        self._restored: tuple[dict[str, Any], dict[str, Any]] | None = None

    def restore(self, *args: Any, **options: Any) -> Any:
        state: dict[str, Any] = {"model": None, "lightning": None, "metrics": None}
        self._saved_step = self._store.restore(state) or 0
        self._restored = rng.global_state(), state["metrics"]
        return state["lightning"] | {"state_dict": state["model"]}

    def start_epoch(self) -> None:
        if self._restored:  # since the restore, setting up has drawn random numbers and cleared the metrics
            (rngs, metrics), self._restored = self._restored, None
            rng.set_global_state(rngs)
            self._trainer.callback_metrics.update(metrics)
        if not self._loop.restarted_mid_epoch:
            self._loop.restarting = False
        if self._steps is None or self._is_due():
            self._save()
        self._own_start()
        for loader in self._loop._combined_loader.flattened:
            # Without a length Lightning reads a batch ahead, and a checkpoint would lose it.
            if not isinstance(loader, DataLoader) or self._trainer.num_training_batches == float("inf"):
                problem = "To resume exactly, each training loader must be a samerun.DataLoader with a length."
                raise SamerunError("inexact-loader", problem)
            loader.set_epoch(self._trainer.current_epoch)

    def run_batch(self, fetcher: Any) -> None:
        # Nothing is left over to catch up on, and a restarting loop would skip its plateau schedulers.
        self._loop.restarting = False
        self._store.wait(block=False)
        if self._is_due():
            self._save()
        self._own_batch(fetcher)

    def end(self) -> None:
        self._save()
        self._store.wait()
        self._own_end()

    def _is_due(self) -> bool:
        return bool(self._steps and self._trainer.global_step // self._steps > self._saved_step // self._steps)

    def _save(self) -> None:
        trainer = self._trainer
        if trainer.global_step > self._saved_step:
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            for key in ("hyper_parameters", "datamodule_hyper_parameters"):
                checkpoint.pop(key, None)  # often arbitrary objects, and a resume does not read them
            state = {"model": checkpoint.pop("state_dict"), "lightning": checkpoint}
            state["metrics"] = dict(trainer.callback_metrics)  # a scheduler may read them before the next validation
            self._store.save(trainer.global_step, state, epoch=trainer.current_epoch, wait=self._wait)
            self._saved_step = trainer.global_step
