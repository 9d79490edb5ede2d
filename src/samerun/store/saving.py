"""One save, from captured state to a checkpoint that is ready to publish."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

from samerun.store import writer
from samerun.store.backend import DATA, Backend
from samerun.store.capture import Snapshot
from samerun.store.catalog import Phase
from samerun.store.manifest import File, Manifest, Object
from samerun.store.ranks import Ranks
from samerun.store.reader import Reader


class Save:
    """All ranks go through the same phases together. `manifest` starts without its contents."""

    def __init__(self, backend: Backend, ranks: Ranks, manifest: Manifest, enter: Callable[[Phase], None]):
        self.backend, self.ranks, self.manifest, self._enter = backend, ranks, manifest, enter
        self._files: list[writer.NewFile] = []

    def plan(self, snapshot: Snapshot, base: Manifest | None, read_reused: bool) -> int:
        """Decide where every byte goes. Returns how many the save will add to the store."""
        self._enter("serialising")
        self._parts = snapshot.parts
        if self.ranks.size > 1:
            from samerun.store.shards import share_out  # importing the planners takes a while

            self._parts = share_out(snapshot.parts, self.ranks)

        def place() -> tuple[dict[str, Any], dict[str, File], int]:
            reused = writer.reuse(self.backend, self._parts, base, read_reused)
            self._files = writer.lay_out(self._parts, self.manifest.id, self.ranks.rank)
            new = {file.name: file.record for file in self._files}
            return snapshot.trees, reused | new, sum(file.length for file in new.values())

        trees, files, lengths = zip(*self.ranks.each(place), strict=True)
        self.manifest.files = {name: file for found in files for name, file in found.items()}
        for key in dict.fromkeys(key for found in trees for key in found):
            each = [found.get(key) for found in trees]
            alike = len(each) == 1 or len(set(map(msgspec.json.encode, each))) == 1
            self.manifest.state[key] = each[:1] if alike else each
        return int(sum(lengths))

    def write(self) -> None:
        def own() -> list[Object]:
            writer.write(self.backend, self._files)
            return [part.record for part in self._parts]

        self._enter("writing")
        self.manifest.objects = [record for records in self.ranks.each(own) for record in records]

    def verify(self, read_back: bool) -> None:
        self._enter("verifying")
        reader = Reader(self.backend, self.manifest)
        self.manifest.check_coverage()
        if read_back:
            self.ranks.each(lambda: reader.verify([file.name for file in self._files]))
        # On rank 0, so that ranks that do not share a file system cannot publish.
        self.ranks.first(lambda: reader.check_lengths(self.manifest.files))

    def discard(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                self.backend.delete(f"{DATA}/{file.name}")
