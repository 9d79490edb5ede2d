"""Notice a job's saves while it is paused, whoever wrote them, and snapshot each once it is whole."""

import fnmatch
import functools
import os
import time
from dataclasses import dataclass

from samerun.jobs.snapshots import Scan, Snapshot
from samerun.jobs.trace import Trace
from samerun.jobs.workspace import Workspace
from samerun.probe.naming import is_bystander

QUIET_SECONDS = 0.08
STALLED_SECONDS = 3.0
FREE_SCAN_SECONDS, SCAN_SHARE = 0.25, 0.03
"""What a run may spend on looking for saves that the probe did not see begin."""


@dataclass
class Save:
    index: int
    """The pass before which it was complete."""
    snapshot: Snapshot
    changed: list[str]
    in_background: bool
    """Whether a thread or process other than the trainer wrote it, so that it may hold an earlier step."""

    @functools.cached_property
    def size(self) -> int:
        return sum(self.snapshot[name].size for name in self.changed)


class SaveWatch:
    def __init__(self, workspace: Workspace, trace: Trace) -> None:
        self._workspace, self._tree, self._trace = workspace, workspace.tree, trace
        self._uses_seen: dict[int, int] = {}
        self._always_open: set[str] = set()
        self._has_background_writer = False
        self._next_scan = time.monotonic() - FREE_SCAN_SECONDS / SCAN_SHARE

    def poll(self, index: int, is_last: bool = False) -> Save | None:
        by_trainers, by_others = self._new_writes()
        if not (by_trainers or by_others or is_last) and time.monotonic() < self._next_scan:
            return None
        started = time.thread_time()
        changed = self.changed(scan := self._tree.scan())
        self._next_scan = min(self._next_scan, time.monotonic()) + (time.thread_time() - started) / SCAN_SHARE
        if not changed and not by_others:
            return None
        claims = tuple(by_trainers)
        unclaimed = [name for name in changed if name not in by_trainers and not name.startswith(claims)]
        self._has_background_writer |= bool(by_others or unclaimed) and index > 0
        if self._has_background_writer:
            scan = self._wait_for_writers(scan)
        return self.take(index, self._has_background_writer, scan)

    def take(self, index: int, in_background: bool, scan: Scan) -> Save | None:
        changed = self.changed(scan)
        snapshot = self._tree.snapshot(scan) if changed else {}
        kept = sorted(name for name in changed if name in snapshot and snapshot[name].kind == "file")
        return Save(index, snapshot, kept, in_background) if kept else None

    def _is_bystander(self, name: str) -> bool:
        """Unless --checkpoint names it with its suffix."""
        glob = os.path.basename(self._workspace.job.checkpoint or "")
        return is_bystander(name) and not (is_bystander(glob) and fnmatch.fnmatchcase(os.path.basename(name), glob))

    def changed(self, scan: Scan) -> list[str]:
        files = (name for name in self._tree.changes(scan) if not os.path.islink(f"{self._tree.root}/{name}"))
        return [name for name in files if not self._is_bystander(name) and name not in self._always_open]

    def _new_writes(self) -> tuple[set[str], set[str]]:
        by_trainers: set[str] = set()
        by_others: set[str] = set()
        for pid, process in self._trace.processes.items():
            uses, self._uses_seen[pid] = process.files[self._uses_seen.get(pid, 0) :], len(process.files)
            for use in uses:
                if use.action == "write" and not self._is_bystander(use.path):
                    writers = by_trainers if process.hello and not use.in_background else by_others
                    writers.add(self._workspace.name_of(use.path))
        return by_trainers, by_others

    def _wait_for_writers(self, scan: Scan) -> Scan:
        """Until nothing has changed for a moment, and no changed file is still open."""
        changed_at = time.monotonic()
        while True:
            time.sleep(QUIET_SECONDS / 4)
            if (again := self._tree.scan()) != scan:
                moving = {name for name, _ in again.items() ^ scan.items() if not self._is_bystander(name)}
                scan, changed_at = again, time.monotonic() if moving else changed_at
            if (quiet := time.monotonic() - changed_at) < QUIET_SECONDS:
                continue
            held = {self._workspace.name_of(path) for path in self._workspace.processes.open_for_writing()}
            still_open = held.intersection(self.changed(scan))
            if not still_open and self._tree.scan() == scan:
                return scan
            if quiet > STALLED_SECONDS:
                self._always_open |= still_open
                return self._tree.scan()
