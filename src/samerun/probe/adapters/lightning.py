"""Lightning, under both of its names."""

from typing import Any

from samerun.probe.adapters.protocol import Adapter
from samerun.probe.events import Note
from samerun.probe.link import link
from samerun.probe.observing import Call, wrap

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _save_by_step(on_train_start: Call, callback: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    if link.plan.save_every and callback is trainer.checkpoint_callback:
        callback._every_n_train_steps, callback._train_time_interval = link.plan.save_every, None
        if callback.monitor is not None:  # Its metric may not exist yet, but last.ckpt needs none.
            callback.save_last, callback.save_top_k = True, 0
        link.emit(Note("save-every", ADAPTER.name))
    on_train_start(callback, trainer, *args, **kwargs)


def _save_on_schedule(module: Any) -> None:
    wrap(module.ModelCheckpoint, "on_train_start", _save_by_step)


ADAPTER = Adapter(
    name="Lightning",
    packages=("lightning", "pytorch_lightning"),
    patches={f"{package}.callbacks.model_checkpoint": _save_on_schedule for package in PACKAGES},
    usual_resume="--ckpt_path {checkpoint}",
    fixes={
        "*": "add {get} to the checkpoint in on_save_checkpoint, and restore it with {set} in on_load_checkpoint",
        "batches": "give the Trainer torchdata's StatefulDataLoader, or save only at the end of an epoch",
    },
)
