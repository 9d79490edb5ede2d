"""DeepSpeed."""

from samerun.probe.adapters.protocol import Adapter

ADAPTER = Adapter(
    name="DeepSpeed",
    packages=("deepspeed",),
    fixes={
        "*": "pass {get} in client_state to engine.save_checkpoint(){save}, and restore it with {set}{load}",
        "optimizer": "call engine.load_checkpoint() with load_optimizer_states=True{load}",
        "scheduler": "pass {name} to deepspeed.initialize(), and keep load_lr_scheduler_states=True{load}",
    },
)
