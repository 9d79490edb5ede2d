"""Keeps a repair on, in a check and in real training alike."""

import functools
from typing import Any

import msgspec

from samerun.probe import adapters, files, imports, observing
from samerun.probe.actions import AllowNumpyArrays, RepairFile

skipping_is_ours = False
"""While a restored loader is to do the winding on, the framework must not skip batches as well."""


def prepare() -> None:
    """Before any framework is imported, as other modules take these functions by name."""
    for adapter in adapters.ADAPTERS:
        if adapter.skips_batches:
            module, name = adapter.skips_batches
            imports.after(module, functools.partial(_make_skipping_optional, name))


def _make_skipping_optional(name: str, module: Any) -> None:
    def skip_unless_ours(skip: observing.Call, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        return dataloader if skipping_is_ours else skip(dataloader, *args, **kwargs)

    observing.wrap(module, name, skip_unless_ours)


def start(path: str) -> None:
    from samerun.probe.repairs.keeper import Keeper

    with open(path, "rb") as file:
        repair = msgspec.json.decode(file.read(), type=RepairFile)
    if AllowNumpyArrays() in repair.actions:
        imports.after("torch", _allow_numpy_arrays)
    keeper = Keeper(repair)
    observing.observers.insert(0, keeper)
    files.listeners.append(keeper.file_used)


def _allow_numpy_arrays(torch: Any) -> None:
    import numpy as np

    builders = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0], np.ndarray, np.dtype]
    numbers = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
    torch.serialization.add_safe_globals([*builders, *numbers])
