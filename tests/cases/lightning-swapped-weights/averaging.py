import torch
from lightning.pytorch import Callback


class ValidateOnAverage(Callback):
    """Keeps a moving average of the weights, and lends it to the module for validation."""

    def __init__(self, decay, persist):
        self.decay, self.persist = decay, persist
        self.average = None
        self.live = None

    def on_train_epoch_start(self, trainer, pl_module):
        if self.live is not None:
            pl_module.load_state_dict(self.live)
            self.live = None

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        weights = pl_module.state_dict()
        previous = self.average or weights
        self.average = {name: torch.lerp(w, previous[name], self.decay) for name, w in weights.items()}

    def on_validation_start(self, trainer, pl_module):
        if self.average is not None and self.live is None:
            self.live = {name: w.clone() for name, w in pl_module.state_dict().items()}
            pl_module.load_state_dict(self.average)

    def state_dict(self):
        return {name: getattr(self, name) for name in self.persist}

    def load_state_dict(self, state_dict):
        vars(self).update(state_dict)
