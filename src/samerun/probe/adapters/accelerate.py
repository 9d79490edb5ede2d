"""Accelerate."""

from samerun.probe.adapters.protocol import Adapter

_REGISTER = "pass {name} to accelerator.prepare() or accelerator.register_for_checkpointing()"

ADAPTER = Adapter(
    name="Accelerate",
    packages=("accelerate",),
    skips_batches=("accelerate.data_loader", "skip_first_batches"),
    reads_ahead="accelerate.data_loader",
    usual_resume="--resume_from_checkpoint {checkpoint}",
    fixes={
        "scheduler": _REGISTER,
        "optimizer": _REGISTER,
        "state": "give {name} an owner with state_dict() and load_state_dict(), and pass that to "
        "accelerator.register_for_checkpointing()",
        "batches": "use DataLoaderConfiguration(use_seedable_sampler=True) with loader.set_epoch() and "
        "accelerator.skip_first_batches(), or use_stateful_dataloader=True",
    },
)
