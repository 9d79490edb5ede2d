import torch


class Pruner:
    """Removes the smallest weights at the given iterations, and holds them at zero."""

    def __init__(self, model, sparsity_at, keys):
        self.weights = {name: p for name, p in model.named_parameters() if p.ndim == 2}
        self.sparsity_at, self.keys = sparsity_at, keys
        self.masks = {}

    @torch.no_grad()
    def on_iteration(self, engine):
        if sparsity := self.sparsity_at.get(engine.iteration):
            self.masks = {name: w.abs() > w.abs().quantile(sparsity) for name, w in self.weights.items()}
        for name, mask in self.masks.items():
            self.weights[name].mul_(mask)

    def on_save(self, engine, checkpoint):
        checkpoint["pruner"] = {key: getattr(self, key) for key in self.keys}

    def on_load(self, engine, checkpoint):
        vars(self).update(checkpoint["pruner"])


class Checkpointer:
    def __init__(self, path, every, **objects):
        self.path, self.every, self.objects = path, every, objects

    def on_start(self, engine):
        if self.path.exists():
            checkpoint = torch.load(self.path)
            engine.iteration = checkpoint["iteration"]
            for name, item in self.objects.items():
                item.load_state_dict(checkpoint[name])
            engine.fire("load", checkpoint)

    def on_iteration(self, engine):
        if engine.iteration % self.every == 0:
            checkpoint = {name: item.state_dict() for name, item in self.objects.items()}
            checkpoint["iteration"] = engine.iteration
            engine.fire("save", checkpoint)
            torch.save(checkpoint, self.path)
