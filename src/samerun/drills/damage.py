"""The families that damage a complete checkpoint, file by file."""

import contextlib
import functools
import operator
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from samerun.drills import checksums, edits
from samerun.drills.causes import Cause
from samerun.drills.oracle import State
from samerun.drills.tally import Case, Skip, Tally, Trial
from samerun.jobs.calls import is_log
from samerun.jobs.snapshots import Snapshot
from samerun.probe.naming import family as kind_of
from samerun.trials.leftovers import CHECKPOINT_SUFFIXES
from samerun.trials.points import Point

MOST_KEYS = 10
UNSUPPORTED = 999
_STEP = re.compile(r"""(?<![^\s"'{,])((\w*(?:step|iteration|epoch))["']?\s*[:=]\s*|\A(?=\d+\s*\Z))(\d+)(?![\d.])""")
_VERSION = re.compile(r"""(?<![^\s"'{,])((\w*(?:version|schema))["']?\s*[:=]\s*["']?v?)\d+""")

Edit = Callable[[Path], object]
Harm = tuple[str, str, str, Callable[[], Snapshot | None] | None]
"""The file, what is done to it, the cause if the job trains on regardless, and how to make that state."""

_NOTHING_TO_HARM = {
    "missing": "the checkpoint is one file, and without it nothing is left to go back to",
    "truncate": "the job reads none of the checkpoint's files",
    "bit-flip": "the job reads no file that holds tensors",
    "wrong-generation": "it needs two checkpoints, each of several files",
    "manifest": "the job reads no manifest that gives a step or a checksum",
    "dependency": "the checkpoint has no shards, and needs no file of an earlier save",
    "version": "no file states a version",
    "missing-key": "no file is in a format that samerun can edit",
}


class Damage:
    def __init__(self, tally: Tally) -> None:
        self.tally, self.ground, self.point = tally, tally.ground, tally.ground.point
        self.workspace, self.files = self.ground.bench.workspace, self.point.snapshot
        self.saved = self._saved_with(self.point)
        read = self.ground.clean(self.point).run.read
        self.read = [name for name in self.saved if name in read or not read]
        self.texts = {name: text for name in self.read if (text := edits.text_of(self._path(name)))}

    def _saved_with(self, point: Point) -> list[str]:
        """A text file is no save by itself, but may be a part of one."""
        earlier = [save.snapshot for save in self.ground.control.saves if save.index < point.save.index]
        before = earlier[-1] if earlier else self.workspace.tree.base
        changed = (name for name, entry in point.snapshot.items() if entry.kind == "file" and before.get(name) != entry)
        return sorted(name for name in changed if not is_log(name))

    def cases(self, family: str) -> list[Case]:
        found: list[Case] = []
        seen: set[tuple[str, str]] = set()
        harms: Iterator[Harm] = getattr(self, f"_{family.replace('-', '_')}")()
        for number, (name, what, slug, make) in enumerate(harms, start=1):
            if make is None:
                continue
            trial, kind = functools.partial(self._trial, name, what, slug, make), (kind_of(name), kind_of(what))
            found.append(Case(family, str(number), f"{self.workspace.shown(name)} {what}", trial, kind not in seen))
            seen.add(kind)
        if not found:
            raise Skip(_NOTHING_TO_HARM[family])
        return found

    def _trial(self, name: str, what: str, slug: str, make: Callable[[], Snapshot | None], run: str) -> Trial | None:
        if (files := make()) is None:
            return None
        judged = self.tally.oracle.judge(run, State(files, self.point.save.index, self.point), thoroughly=True)
        subject = self.workspace.shown(name)
        if slug == "key-optional":
            subject = f"{what.removeprefix('lacks ')} of {subject}"
        cause = Cause(slug, subject, self.ground.line_reading(name))
        if judged.outcome == "lost":
            cause = Cause("starts-over", self.workspace.shown(name), cause.where)
        return Trial(judged, files, lambda: cause)

    def _path(self, name: str) -> Path:
        return Path(self.files[name].source)

    def _edited(self, name: str, edit: Edit, match: bool = False) -> Callable[[], Snapshot]:
        def make() -> Snapshot:
            files = checksums.altered(self.workspace.tree, self.files, name, edit)
            return checksums.matched(self.workspace.tree, self.files, files, name, [*self.texts]) if match else files

        return make

    def _rewritten(self, name: str, text: str, match: bool = False) -> Callable[[], Snapshot]:
        return self._edited(name, lambda path: path.write_bytes(text.encode()), match)

    def _without(self, name: str) -> Callable[[], Snapshot]:
        return lambda: {other: entry for other, entry in self.files.items() if other != name}

    def _missing(self) -> Iterator[Harm]:
        left = {name for point in self.ground.points for name in point.save.changed if name in self.files}
        for name in self.saved:
            if any(other != name and not is_log(other) for other in left):
                yield name, "is deleted", "part-optional", self._without(name)

    def _truncate(self) -> Iterator[Harm]:
        for name in self.read:
            size = self.files[name].size
            for what, length in {"is cut in half": size // 2, "lacks its last byte": size - 1, "is empty": 0}.items():
                if size:
                    yield name, what, "damage-unnoticed", self._edited(name, functools.partial(_cut, length))

    def _flips(self) -> Iterator[tuple[str, edits.Target, Edit]]:
        for name in self.read:
            for target in (
                edits.tensor_targets(self._path(name), name.endswith(".distcp")) if name not in self.texts else ()
            ):
                yield name, target, functools.partial(edits.flip, byte=target.byte)

    def _bit_flip(self) -> Iterator[Harm]:
        for name, target, flip in self._flips():
            yield name, f"has one bit flipped, in {target.label}", "damage-unnoticed", self._edited(name, flip)

    def _wrong_generation(self) -> Iterator[Harm]:
        older = self.ground.points[0]
        twins: dict[str, list[str]] = {}
        for name in reversed(self._saved_with(older)) if older is not self.point and self.read[1:] else ():
            twins.setdefault(kind_of(name), []).append(name)
        for name in self.saved:
            if (twin := (twins.get(kind_of(name)) or [""]).pop()) and name in self.read:
                entry = older.snapshot[twin]._replace(modified=self.files[name].modified)
                swap = functools.partial(operator.or_, self.files, {name: entry})
                yield name, f"is that of step {older.step}", "generations-unchecked", swap

    def _manifest(self) -> Iterator[Harm]:
        # No accident makes a checksum match, so a checkpoint that claims no author is spared that unless asked.
        forging = self.ground.settings.forges or checksums.is_signed(self.files, self.saved)
        for name, text in self.texts.items():
            for found in list({found[2]: found for found in list(_STEP.finditer(text))[::-1]}.values())[-MOST_KEYS:]:
                edited = self._rewritten(name, f"{text[: found.start(3)]}{int(found[3]) + 1}{text[found.end(3) :]}")
                what = f"gives {found[2] or 'its number'} as {int(found[3]) + 1}"
                yield name, what, "manifest-unchecked", edited
                forge = functools.partial(self._forged, name, edited, None)
                yield name, f"{what}, with a checksum to match", "unsigned", forge if forging else None
        for name, target, flip in (
            list(self._flips())[:1] if any(map(checksums.has_digests, self.texts.values())) else ()
        ):
            forge = functools.partial(self._forged, name, self._edited(name, flip), target)
            yield name, "has one bit flipped, with checksums to match", "unsigned", forge if forging else None
            if not forging:
                self.tally.notes.append("The checksums are unsigned, so no forged one was tried. --only manifest does.")

    def _forged(self, name: str, edited: Callable[[], Snapshot], tensor: edits.Target | None) -> Snapshot | None:
        files = edited()
        forged = checksums.matched(self.workspace.tree, self.files, files, name, [*self.texts], tensor)
        return None if forged == files else forged

    def _dependency(self) -> Iterator[Harm]:
        run = self.ground.clean(self.point).run
        opened = {self.workspace.name_of(use.path) for use in run.trace.files("read") if not use.passes}
        bases = {name for name in opened if name in self.files and name.endswith(CHECKPOINT_SUFFIXES)}
        earlier = {name for save in self.ground.control.saves if save.index for name in save.changed}
        alike = Counter(map(kind_of, self.read))
        shards = {name for name in self.read if alike[kind_of(name)] > 1}
        for name in sorted((bases | (run.read & earlier)) - {*self.saved} | shards):
            yield (
                name,
                f"(a {'shard' if name in shards else 'shared base'}) is gone",
                "part-optional",
                self._without(name),
            )

    def _version(self) -> Iterator[Harm]:
        for name in self.read:
            what = f"is of version {UNSUPPORTED}"
            for found in list(_VERSION.finditer(text := self.texts.get(name, "")))[:MOST_KEYS]:
                edited = f"{text[: found.end(1)]}{UNSUPPORTED}{text[found.end() :]}"
                yield (
                    name,
                    f"gives {found[2]} as {UNSUPPORTED}",
                    "version-unchecked",
                    self._rewritten(name, edited, True),
                )
            for entry in self._top_entries(name):
                if re.search("version|schema", entry.name) and entry.value.end - entry.value.start < 64:
                    edit = functools.partial(edits.set_entry, entry=entry, number=UNSUPPORTED)
                    yield (
                        name,
                        f"gives {entry.name} as {UNSUPPORTED}",
                        "version-unchecked",
                        self._edited(name, edit, True),
                    )
            if self._entries(name) and zipfile.is_zipfile(self._path(name)):
                edit = functools.partial(edits.edit_zip, replacement=_unsupported_archive)
                yield name, f"{what} of torch's format", "version-unchecked", self._edited(name, edit, True)

    def _missing_key(self) -> Iterator[Harm]:
        for name in self.read:
            weights = [entry for entry in self._entries(name) if entry.name.endswith("weight")][:1]
            top = [entry for entry in self._top_entries(name) if "." not in entry.name][:MOST_KEYS]
            for entry in dict.fromkeys([*weights, *top]):
                edit: Edit = functools.partial(edits.drop_entry, entry=entry)
                yield name, f"lacks {entry.name}", "key-optional", self._edited(name, edit, True)
            tensors = [key for key in edits.safetensors_header(self._path(name)) if key != "__metadata__"]
            for key in [key for key in tensors if key.endswith("weight")][:1] or tensors[:1]:
                edit = functools.partial(edits.drop_tensor, key=key)
                yield name, f"lacks {key}", "key-optional", self._edited(name, edit, True)

    @functools.cache  # noqa: B019
    def _entries(self, name: str) -> list[edits.Entry]:
        with contextlib.suppress(ValueError, IndexError, StopIteration, zipfile.BadZipFile):  # It is no pickle.
            return edits.entries(edits.pickle_in(self._path(name)) or b"")
        return []

    def _top_entries(self, name: str) -> list[edits.Entry]:
        return [entry for entry in self._entries(name) if not entry.depth]


def _cut(length: int, path: Path) -> None:
    os.truncate(path, length)


def _unsupported_archive(member: str) -> bytes | None:
    return f"{UNSUPPORTED}\n".encode() if member.endswith("/version") else None
