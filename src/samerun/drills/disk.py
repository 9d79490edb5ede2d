"""A model of the job's files, on which a recorded save is replayed: in part, and with some of it lost."""

import math
import os
import shutil
import stat
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from samerun.drills.journal import Journal
from samerun.jobs.calls import BLOCK, TEMPORARY, Call, is_log
from samerun.jobs.snapshots import Entry, Snapshot, Tree, same_bytes

COPY_UP = ".samerun-"


@dataclass(eq=False)
class Node:
    """A file, folder or link, under whatever names."""

    first: Entry
    children: dict[str, "Node"] = field(default_factory=dict)
    """Before the save."""
    edits: list["Effect"] = field(default_factory=list)
    last: Entry | None = None
    """After the save, if it is still there."""


Names = dict[Node, dict[str, Node]]
"""The listings of the folders that have changed."""


@dataclass(eq=False)
class Effect:
    call: Call
    node: Node | None
    names: list[tuple[Node, str, Node | None]] = field(default_factory=list)
    """The folder, the name in it, and what that leads to afterwards. The last is the one that a sync must cover."""
    source: tuple[str, int] = ("", 0)
    """Where a write's bytes are kept."""
    ordinal: int = 0
    """Among the save's calls of its sort, from 1; 0 if no call was seen."""
    is_ours: bool = False
    """Whether it is the probe, making a private copy of one of the user's files."""


@dataclass(frozen=True)
class Crash:
    at: int
    """How many effects were complete."""
    is_torn: bool = False
    lost: frozenset[Effect] = frozenset()
    """Changes of name that never reached the disk; or for a file's data, the first edit that did not."""
    manner: Literal["empty", "holed"] = "empty"


class Disk:
    def __init__(self, tree: Tree, before: Snapshot, after: Snapshot, journal: Journal) -> None:
        self.tree, self.before, self.after = tree, before, after
        self._now = max(entry.modified for entry in after.values())
        self._root, self._temporary = (Node(Entry("folder", "", 0, 0, 0)) for _ in range(2))
        for name in sorted(before):
            if not (is_log(name) and before[name].kind == "file") and (above := self._find({}, os.path.dirname(name))):
                above.children[os.path.basename(name)] = Node(before[name])
        self.effects: list[Effect] = []
        names: Names = {}
        position, counts = 0, Counter[tuple[str, bool]]()
        for call in journal.calls:
            counts[call.sort] += 1
            self._add(names, call, (str(journal.path), position), counts[call.sort])
            position += call.size if call.kind == "write" else 0
        self.moved_in = [e for e in self.effects if e.call.is_temporary and e.call.other and e.call.kind != "symlink"]
        self.moved_in = [e for e in self.moved_in if not e.call.other.startswith(TEMPORARY)]
        kept = {
            node for e in self.moved_in if e.node for node in (e.node, *dict(self._walk(names, e.node, "")).values())
        }
        self.effects = [effect for effect in self.effects if not effect.call.is_temporary or effect.node in kept]
        self.unseen = self._add_unseen(names)
        """Files that changed without a call: through a mapping, or an asynchronous queue."""
        self._shrink(journal)

    def _shrink(self, journal: Journal) -> None:
        """Bytes that were never overwritten are in the finished file too, so the journal keeps only the others."""
        nodes = {effect.node for effect in self.effects if effect.node}
        for node in nodes:
            untouched_below = math.inf
            for effect in reversed(node.edits):
                call = effect.call
                if node.last and call.kind == "write" and call.offset + call.size <= untouched_below:
                    effect.source = node.last.source, call.offset
                untouched_below = min(untouched_below, call.offset if call.kind == "write" else call.size)
        shrunk = self.tree.new_file()
        with open(shrunk, "wb") as file:
            for effect in (effect for node in nodes for effect in node.edits):
                if effect.call.kind == "write" and effect.source[0] == str(journal.path):
                    start = file.tell()
                    file.writelines(_blocks(effect, effect.call.size))
                    effect.source = str(shrunk), start
        journal.path.unlink(missing_ok=True)

    def _find(self, names: Names, name: str) -> Node | None:
        node: Node | None = self._temporary if name.startswith(TEMPORARY) else self._root
        for part in filter(None, name.removeprefix(TEMPORARY).split("/")):
            node = names.get(node, node.children).get(part) if node else None
        return node

    def _add(self, names: Names, call: Call, source: tuple[str, int] = ("", 0), ordinal: int = 0) -> None:
        if call.is_temporary and not self._find(names, above := os.path.dirname(call.name)):
            self._add(names, Call("mkdir", above))
        node, bindings = self._find(names, call.name), []
        if call.kind in ("create", "mkdir", "symlink") or (node is None and call.kind == "rename"):
            node = Node(self._new(call))
        if node is None:
            return
        if call.kind not in ("write", "resize", "sync"):
            moves = call.kind in ("rename", "exchange", "link")
            left = self._find(names, call.other) if call.kind == "exchange" else None
            bindings = [] if call.kind == "link" else [(call.name, left if moves or call.kind == "remove" else node)]
            bindings += [(call.other, node)] if moves else []
        effect = Effect(call, node if call.name else None, source=source, ordinal=ordinal, is_ours=COPY_UP in call.name)
        for name, target in bindings:
            if folder := self._find(names, os.path.dirname(name)):
                effect.names.append((folder, os.path.basename(name), target))
        if effect.is_ours and call.kind == "rename" and self.effects[-1].call == Call("remove", call.other):
            self.effects[-1].is_ours = True
        _bind(names, effect)
        self.effects.append(effect)
        if call.kind in ("write", "resize"):
            node.edits.append(effect)

    def _new(self, call: Call) -> Entry:
        if call.kind == "symlink":
            return Entry("link", call.other, 0, 0, 0)
        if call.kind == "mkdir":
            return Entry("folder", "", 0, stat.S_IFDIR | 0o755, self._now)
        return Entry("file", os.devnull, 0, stat.S_IFREG | 0o644, self._now)

    def _add_unseen(self, names: Names) -> list[str]:
        """Make the replay end in the very files that the job left."""
        unseen = []
        for name, entry in sorted(self.after.items()):
            if is_log(name) and entry.kind == "file":
                continue
            if self._find(names, name) is None:
                kinds: dict[str, Call] = {"folder": Call("mkdir", name), "link": Call("symlink", name, entry.source)}
                self._add(names, kinds.get(entry.kind, Call("create", name)))
            if (node := self._find(names, name)) is None:
                continue
            if entry.kind == "file" and entry != node.first and not node.last and not self._replays_to(node, entry):
                unseen.append(name)
                self._write_unseen(node, name, entry)
            node.last = entry
        for name in sorted(dict(self._walk(names, self._root, "")).keys() - self.after.keys(), reverse=True):
            self._add(names, Call("remove", name))
        return unseen

    def _replays_to(self, node: Node, entry: Entry) -> bool:
        built = self._build(node, len(node.edits), None, "empty")
        is_same = same_bytes(built.source, entry.source)
        os.unlink(built.source)
        return is_same

    def _write_unseen(self, node: Node, name: str, entry: Entry) -> None:
        """It is taken to come as early as it can: before the file is next synced or renamed."""
        touching = (n for n, e in enumerate(self.effects) if e.node is node and e.call.kind not in ("sync", "rename"))
        at = max(touching, default=-1) + 1
        name = self.effects[at - 1].call.name if at else name
        added = [Effect(Call("write", name, size=entry.size), node, source=(entry.source, 0))]
        added.append(Effect(Call("resize", name, size=entry.size), node))
        self.effects[at:at] = added
        node.edits += added

    def _walk(self, names: Names, folder: Node, prefix: str) -> Iterator[tuple[str, Node]]:
        for name, node in names.get(folder, folder.children).items():
            yield prefix + name, node
            if node.first.kind == "folder":
                yield from self._walk(names, node, f"{prefix}{name}/")

    def _layout(self, crash: Crash) -> dict[str, tuple[Node, int, Effect | None]]:
        """Each name, with how many of its edits were made, and the one that is torn or the first that is lost."""
        names: Names = {}
        made: dict[Node | None, int] = {}
        cut: dict[Node | None, Effect] = {effect.node: effect for effect in crash.lost if not effect.names}
        for effect in self.effects[: crash.at]:
            if effect not in crash.lost:
                _bind(names, effect)
            if effect.call.kind in ("write", "resize"):
                made[effect.node] = made.get(effect.node, 0) + 1
        if crash.is_torn:
            cut[self.effects[crash.at].node] = self.effects[crash.at]
        return {name: (node, made.get(node, 0), cut.get(node)) for name, node in self._walk(names, self._root, "")}

    def final_name(self, effect: Effect) -> str:
        renames = (e.call.other for e in self.effects[::-1] if e.node is effect.node and e.call.kind == "rename")
        return next(renames, effect.call.name)

    def key(self, crash: Crash) -> Hashable:
        """Equal for two crashes that leave the same files."""
        layout = self._layout(crash)
        return frozenset((name, node, made, cut, cut and crash.manner) for name, (node, made, cut) in layout.items())

    def state(self, crash: Crash) -> Snapshot:
        state: Snapshot = {}
        for name, (node, made, cut) in self._layout(crash).items():
            if not cut and made == len(node.edits) and node.last:
                state[name] = node.last
            else:
                state[name] = self._build(node, made, cut, crash.manner) if made or cut else node.first
        for name, entry in (self.before | self.after).items():
            if is_log(name) and entry.kind == "file" and os.path.dirname(name) in state:
                state[name] = entry
        return state

    def _build(self, node: Node, made: int, cut: Effect | None, manner: str) -> Entry:
        path, edits = self.tree.new_file(), node.edits[:made]
        first_lost = edits.index(cut) if cut in edits else made
        is_emptied = bool(edits) and edits[0].call == Call("resize", edits[0].call.name)
        shutil.copyfile(os.devnull if is_emptied else node.first.source, path)
        with open(path, "r+b") as file:
            for effect in edits if manner == "holed" else edits[:first_lost]:
                _apply(file, effect, effect.call.size)
            if cut and cut not in edits:
                _apply(file, cut, cut.call.torn_size)
            elif cut and manner == "holed":
                writes = [effect.call for effect in edits[first_lost:] if effect.call.kind == "write"]
                start, end = min(c.offset for c in writes), max(c.offset + c.size for c in writes)
                file.seek(start + (end - start) // 3)
                file.write(bytes(min(max(1, (end - start) // 3), BLOCK)))
        return Entry("file", str(path), path.stat().st_size, node.first.mode, self._now)


def _bind(names: Names, effect: Effect) -> None:
    for folder, name, node in effect.names:
        listing = names[folder] if folder in names else names.setdefault(folder, dict(folder.children))
        if node:
            listing[name] = node
        else:
            listing.pop(name, None)


def _apply(file: BinaryIO, effect: Effect, size: int) -> None:
    if effect.call.kind == "resize":
        file.truncate(size)
        return
    file.seek(effect.call.offset)
    file.writelines(_blocks(effect, size))


def _blocks(write: Effect, size: int) -> Iterator[bytes]:
    with open(write.source[0], "rb") as source:
        source.seek(write.source[1])
        yield from (source.read(min(BLOCK, size - done)) for done in range(0, size, BLOCK))
