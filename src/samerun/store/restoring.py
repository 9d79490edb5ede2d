"""One restore, which either loads all of a checkpoint or leaves nothing that could be trained on."""

from collections.abc import MutableMapping
from typing import Any

import numpy
import torch

from samerun.errors import SamerunError
from samerun.store.binding import Binding
from samerun.store.capture import RNG
from samerun.store.manifest import Manifest, Tree, split
from samerun.store.memory import local, view_of
from samerun.store.problems import warn
from samerun.store.ranks import Ranks
from samerun.store.reader import Reader

LARGEST_UNDO = 128 << 20


def _backups(tensors: list[torch.Tensor]) -> list[tuple[Any, Any]]:
    """For each, somewhere to assign to, and what it holds now."""
    # NumPy asks for huge pages. Faulting in small ones would take as long as the read.
    spare = numpy.empty(sum(tensor.nbytes for tensor in tensors), numpy.uint8).data
    kept: list[tuple[Any, Any]] = []
    for tensor in tensors:
        if (view := view_of(tensor)) is None:
            target = tensor.detach()[None]  # a scalar cannot be sliced
            kept.append((target, target.clone()))
        else:
            copy, spare = spare[: len(view)], spare[len(view) :]
            copy[:] = view
            kept.append((view, copy))
    return kept


class Restore:
    def __init__(self, ranks: Ranks, state: MutableMapping[str, Any], partial: bool, rngs: bool) -> None:
        self._ranks, self._state, self._partial, self._rngs = ranks, state, partial, rngs
        self.half_loaded = False
        self._overwritten: list[torch.Tensor] = []

    def attempt(self, reader: Reader) -> None:
        ranks, manifest = self._ranks, reader.manifest

        def bind() -> Binding:
            reader.check_files(list(manifest.files)[ranks.rank :: ranks.size])
            rank = ranks.rank if manifest.environment.ranks == ranks.size else 0
            binding = Binding(reader, rank)
            binding.bind(self._trees(manifest, rank), self._state, self._partial)
            return binding

        binding = ranks.privately(bind)
        was_half_loaded, self.half_loaded = self.half_loaded, True
        self._overwritten = [local(tensor) for tensor in binding.live.values()]
        # Bytes go straight into the live tensors. A large state has no room for a copy to go back to.
        small = sum(tensor.nbytes for tensor in self._overwritten) <= LARGEST_UNDO
        reader.once = not small and ranks.size == 1
        before = _backups(self._overwritten) if small else None
        try:
            ranks.each(binding.read)
        except BaseException:
            if before is not None:
                for target, copy in before:
                    target[:] = copy
                self.half_loaded = was_half_loaded
            raise
        ranks.each(binding.load)
        self.half_loaded = False

    def spoil(self) -> None:
        """Make half-loaded tensors useless, in case the script catches the error and trains on."""
        for tensor in self._overwritten:
            if tensor.is_floating_point():
                tensor.detach().fill_(torch.nan)

    def _trees(self, manifest: Manifest, rank: int) -> dict[str, Tree]:
        trees = {key: each[rank % len(each)] for key, each in manifest.state.items()}
        saved, now = manifest.environment.ranks, self._ranks.size
        if saved != now:
            uneven = {item.name.partition("/")[0] for item in manifest.objects if item.ranks}
            for key in self._state.keys() & trees.keys():
                tag, body = split(trees[key])
                is_module = tag == "$live" and body["kind"] == "module"
                if len(manifest.state[key]) > 1 or (key in uneven and not is_module):
                    raise SamerunError(
                        "topology",
                        f"{key} differs between the {saved} ranks that saved it, and there are {now} now.",
                        "Leave it out of the state, and pass partial=True.",
                    )
            if self._rngs and self._ranks.rank == 0:
                warn("resharded", f"Resuming {saved} ranks as {now}: RNG states are not restored.")
        if saved != now or not self._rngs:
            trees.pop(RNG, None)
        return trees
