"""Plain PyTorch, whose fixes stand wherever a framework has none of its own."""

from samerun.probe.adapters.protocol import Adapter


def _teach() -> None:
    from samerun.probe.adapters import pytorch_state

    pytorch_state.teach()


ADAPTER = Adapter(
    name="PyTorch",
    teaches={"torch": _teach},
    fixes={
        "*": "save {get}{save}; restore it with {set}{load}",
        "batches": "save the position in the data{save} and go back to it{load}: use torchdata's "
        "StatefulDataLoader, or derive the order and the augmentation from the epoch and the sample's index",
        "gradients": "save only right after an update{save}, or save and restore each parameter's .grad",
        "ties": "tie the weights again once they are loaded, and before the optimizer is built{load}",
        "optimizer-parameters": "build {name} after the model's tensors are in place, on the same ones as before",
        "mode": "put the model back in the mode that it trained in (train(), requires_grad_()){load}",
        "counter": "save the number of the next step or epoch{save}, and start {name} from it{load}",
    },
)
