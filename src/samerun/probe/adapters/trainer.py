"""Hugging Face Trainer, and the trainers built on it."""

from typing import Any

from samerun.probe.adapters.protocol import Adapter
from samerun.probe.events import Note
from samerun.probe.link import link
from samerun.probe.observing import Call, wrap


def _also_save(on_step_end: Call, handler: Any, args: Any, state: Any, *rest: Any, **kwargs: Any) -> Any:
    control = on_step_end(handler, args, state, *rest, **kwargs)
    if link.plan.save_every and state.global_step % link.plan.save_every == 0:
        control.should_save = True
        link.emit(Note("save-every", ADAPTER.name))
    return control


ADAPTER = Adapter(
    name="Hugging Face Trainer",
    packages=("transformers",),
    patches={"transformers.trainer_callback": lambda module: wrap(module.CallbackHandler, "on_step_end", _also_save)},
    usual_resume="--resume_from_checkpoint {checkpoint}",
    fixes={
        "*": "write {get} into the checkpoint folder in a TrainerCallback's on_save, and restore it with "
        "{set} in on_train_begin",
        "optimizer": "keep save_only_model=False, and make sure that loading keeps the state's precision",
        "parameters": "load the weights with from_pretrained(checkpoint) before trainer.train(){load}",
        "batches": "keep ignore_data_skip=False, stream no more than one pass (dataset.repeat), and seed "
        "augmentation by the sample's index; or set save_strategy='epoch'",
    },
)
