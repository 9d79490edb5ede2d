"""Looks after a store apart from training: holds, rollbacks, archives, exports and deletion."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from samerun.errors import SamerunError
from samerun.store.backend import CHECKPOINTS, DATA, MARKS
from samerun.store.catalog import UNUSABLE, Catalog, Checkpoint, Which, next_id, now, sequence_of
from samerun.store.manifest import CHUNK, NAME, Manifest
from samerun.store.problems import Damaged
from samerun.store.reader import Reader
from samerun.store.retention import Retention


class Keeper(Catalog):
    def hold(self, which: Which = None, reason: str = "") -> str:
        """Forbid the deletion of a checkpoint until it is released."""
        with self.backend.lock():
            name = self.find(which).id
            self._mark(name, "held", reason=reason)
        return name

    def release(self, which: Which = None) -> str:
        name = self.find(which).id
        self.backend.delete(f"{MARKS}/{name}.held")
        return name

    def rollback(self, which: Which) -> str:
        """Make an earlier checkpoint the newest, under a new id. Nothing is copied or deleted."""
        with self.backend.lock():
            target, newest = self.verify(which), self._newest_id()
            self._check_can_sign(target)
            name = next_id(newest, target.step)
            lineage = {"id": name, "parent": target.id, "rolled_back_from": newest, "time": now()}
            self._publish(msgspec.structs.replace(target, **lineage))
        self._enter("available", target.step)
        return name

    def archive(self, which: Which, to: str | os.PathLike[str]) -> str:
        """Copy a checkpoint, with all that it needs, to another store, and verify it there."""
        with self.backend.lock():
            manifest = self.verify(which)
            self._archive(manifest, to)
        return manifest.id

    def export(self, path: str | os.PathLike[str], which: Which = None, entry: str = "model") -> str:
        """Write one entry's weights as a safetensors file, with their provenance."""
        from samerun.store.export import export  # needs torch

        with self._opened(which) as reader:
            export(reader, entry, Path(path))
        return reader.manifest.id

    def delete(self, which: Which) -> str:
        with self.backend.lock():
            found = self.find(self.find(which).id)  # with its marks as they are now
            if "held" in found.marks:
                raise SamerunError("held", f"{found.id} is held.", "Release it first.")
            if found.id == self._last_sound():
                raise SamerunError("last-checkpoint", f"{found.id} is the last sound checkpoint.")
            self._delete([found])
        return found.id

    def prune(self, retention: Retention | None = None, *, dry_run: bool = False) -> list[str]:
        """Delete what the policy does not keep, and what interrupted saves left. Returns the ids."""
        with self.backend.lock():
            return [found.id for found in self._unwanted(retention)] if dry_run else self._prune(retention)

    def _prune(self, retention: Retention | None, sound: str = "", reused: Collection[str] = ()) -> list[str]:
        """`sound` is a checkpoint that needs no verifying, and `reused` are files that a save will need."""
        doomed = self._unwanted(retention, sound)
        if retention and retention.archive:
            doomed = [found for found in doomed if self._archive_if_sound(found.id, retention.archive)]
        self._delete(doomed, reused)
        return [found.id for found in doomed]

    def _unwanted(self, retention: Retention | None, sound: str = "") -> list[Checkpoint]:
        anchor = self._last_sound(sound)
        if retention is None:
            return []
        readable = {found: summary for found in self.checkpoints() if (summary := self._summary(found.id))}
        usable = [summary for found, summary in readable.items() if not found.marks & UNUSABLE]
        kept = retention.keeps(usable) | {anchor}
        return [found for found in readable if found.id not in kept and not found.marks & {"held", "damaged"}]

    def _last_sound(self, trusted: str = "") -> str:
        """The newest checkpoint that is sound, and that training can resume from if any can."""

        def resumable() -> list[Checkpoint]:
            listed = [found for found in self.checkpoints() if "abandoned" not in found.marks]
            return [it for it in listed if (summary := self._summary(it.id)) and summary.resumable] or listed

        return self._first_sound(lambda name: name if name == trusted else self._verify(name).id, resumable) or ""

    def _delete(self, doomed: list[Checkpoint], reused: Collection[str] = ()) -> None:
        # The checkpoint whose step shows that others were abandoned may be about to go.
        marked = {*self._marked("abandoned"), *(found.id for found in doomed)}
        for found in self.checkpoints():
            if "abandoned" in found.marks and found.id not in marked:
                self._mark(found.id, "abandoned")
        for found in doomed:
            self.backend.delete(f"{CHECKPOINTS}/{found.id}.json")
            self._summaries.pop(found.id, None)
            self._enter("deleted", found.step)
        if doomed:
            self.backend.sync(CHECKPOINTS)  # or a power cut could bring back a manifest without its bytes
        for found in doomed:
            for kind in found.marks & UNUSABLE:
                self.backend.delete(f"{MARKS}/{found.id}.{kind}")
        self._collect_garbage(reused)

    def _collect_garbage(self, reused: Collection[str]) -> None:
        names = self.backend.names(DATA)
        for file in filter(re.compile(r"\.run\.\d+\.partial$").search, names):  # The first save was killed.
            self.backend.delete(f"{DATA}/{file}")
        files = [file for file in names if re.match(NAME, file) and file not in reused]
        summaries = {found.id: self._summary(found.id) for found in self.checkpoints()}
        needed = {file for summary in summaries.values() if summary for file in summary.files}
        # A manifest that cannot be read may need any file as old as itself.
        unknown = max((sequence_of(name) for name in summaries if not summaries[name]), default=0)
        newest = sequence_of(max(summaries, default=""))
        for file in files:
            in_flight = not self.backend.exclusive and sequence_of(file) > newest
            if file not in needed and sequence_of(file) > unknown and not in_flight:
                self.backend.delete(f"{DATA}/{file}")

    def _archive_if_sound(self, name: str, to: str | os.PathLike[str]) -> bool:
        try:
            manifest = self._verify(name)
        except Damaged as damage:
            self._report_damage(name, damage)
            return False
        self._archive(manifest, to)
        return True

    def _archive(self, manifest: Manifest, to: str | os.PathLike[str]) -> None:
        other = Catalog(to, storage_options=self._storage_options)
        if other.backend.root == self.backend.root:
            raise SamerunError("bad-argument", "A store cannot be its own archive.")
        with other.backend.lock():
            if other._known_runs() - {manifest.run}:
                raise SamerunError("foreign-checkpoint", f"{to} holds another run.", "Use an empty folder.")
            copy = Reader(other.backend, manifest)
            for name, file in manifest.files.items():
                try:
                    copy.verify([name])
                except Damaged:
                    other.backend.publish(f"{DATA}/{name}", self._pieces(f"{DATA}/{name}", file.length))
                    copy.verify([name])
            path = f"{CHECKPOINTS}/{manifest.id}.json"
            other.backend.publish(path, [self.backend.read(path)])
            other._mark(manifest.run, "run")
        self._mark(manifest.id, "archived", to=other.backend.location)
        self._enter("archived", manifest.step)

    def _pieces(self, path: str, length: int) -> Iterator[memoryview]:
        for offset in range(0, length, CHUNK):
            piece = memoryview(bytearray(min(CHUNK, length - offset)))
            self.backend.read_into(path, offset, [piece])
            yield piece
