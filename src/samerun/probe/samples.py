"""For a check of samples: record the ledger's calls, make each `trained` a step, and vary the job's timing."""

import operator
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from samerun.probe import files, hosts, imports, observing
from samerun.probe.events import Hello, LedgerCall, LedgerVerb
from samerun.probe.link import link

DELAYED_CALLS, LONGEST_DELAY = 200, 0.002
DELAYED_BATCHES, BATCH_DELAY = 24, 0.04
PAUSE_AT_LEAST_EVERY = 1000
BURST_NANOSECONDS = 50_000
"""Nothing can have been saved between two steps that are closer than this, unless Python saw it written."""

_PLAIN = {int, str}


def install() -> None:
    assert link.plan.samples
    link.muted = link.plan.samples.by_ledger
    imports.after("torch.utils.data._utils.fetch", _slow_one_worker)


def recorder() -> Callable[..., None] | None:
    return _Ledger().record if link.plan.samples else None


class _Ledger:
    def __init__(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)
        files.listeners.append(self._note_write)

    def _start(self) -> None:
        assert link.plan.samples
        self._lock = threading.RLock()
        self._pid, self._world_size, self._trained_at = os.getpid(), 0, 0
        self._last = sys.maxsize if link.plan.samples.last is None else link.plan.samples.last
        self._random = random.Random()  # Never the job's own.
        self._delays_left = DELAYED_CALLS if link.plan.samples.number else 0

    def record(self, verb: LedgerVerb, ids: Any, version: Any, reason: object = None) -> None:
        link.muted = True
        if self._delays_left > 0:
            self._delays_left -= 1
            if self._random.random() < 0.25:
                time.sleep(self._random.uniform(0, LONGEST_DELAY))
        try:
            ids = ids if type(ids) is list and _PLAIN.issuperset(map(type, ids)) else _plain_ids(ids)
            version = None if version is None else operator.index(version)
            if verb == "trained":
                self._step(ids, version)
            else:
                self._emit(verb, ids, version, str(reason) if reason else None)
        except (TypeError, OverflowError, UnicodeError) as error:
            self._emit("misused", [], None, f"ledger.{verb}: {error}")

    def _emit(self, verb: LedgerVerb, ids: list[int | str], version: int | None, text: str | None = None) -> int:
        link.emit(LedgerCall(verb, ids, version, text, now := time.monotonic_ns(), self._pid ^ threading.get_ident()))
        return now

    def _step(self, ids: list[int | str], version: int | None) -> None:
        with self._lock:
            if not self._world_size:
                rank, self._world_size = observing.rank_and_world_size(int(os.environ.get("WORLD_SIZE", "1")))
                link.share_trace(rank)
                link.emit(Hello(hosts.own_id(), rank, self._world_size, None, 0), even_if_muted=True)
            link.trainer = threading.get_ident()
            before, self._trained_at = self._trained_at, self._emit("trained", ids, version)
            in_burst = self._trained_at - before < BURST_NANOSECONDS and not link.wrote and self._world_size == 1
            if in_burst and PAUSE_AT_LEAST_EVERY < link.passes < self._last and link.passes % PAUSE_AT_LEAST_EVERY:
                link.passes += 1
            else:
                link.pause(lambda: None, lambda: None, even_if_muted=True)
                self._trained_at = time.monotonic_ns()

    def _note_write(self, action: files.Action, path: str) -> None:
        """The first write of a save shows which calls came before the checkpoint."""
        if action == "write" and path.startswith(link.plan.writable[0]):
            self._emit("wrote", [], None, os.fsencode(path).decode(errors="replace"))


def _plain_ids(ids: Any) -> list[int | str]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(ids, str | bytes | int):
        raise TypeError("it takes a list of ids, and was given one id")
    listed = list(ids)
    return listed if _PLAIN.issuperset(map(type, listed)) else [_plain_id(one) for one in listed]


def _plain_id(one: Any) -> int | str:
    if isinstance(one, tuple):
        return str(tuple(map(_plain_id, one)))
    if isinstance(one, str | uuid.UUID):
        return str(one)
    if hasattr(one, "__index__"):
        return operator.index(one)
    raise TypeError(f"an id is an integer, a string or a tuple of those, and not a {type(one).__name__}")


def _slow_one_worker(fetching: Any) -> None:
    """Another of a DataLoader's workers in each run, so that batches that may overtake each other do."""

    left = DELAYED_BATCHES

    def fetch_slowly(fetch: observing.Call, fetcher: Any, indexes: Any) -> Any:
        nonlocal left
        worker = sys.modules["torch.utils.data"].get_worker_info()
        if left and worker and link.plan.samples and worker.id == link.plan.samples.number % worker.num_workers:
            left -= 1
            time.sleep(BATCH_DELAY * (worker.num_workers > 1))
        return fetch(fetcher, indexes)

    for fetcher in (fetching._MapDatasetFetcher, fetching._IterableDatasetFetcher):
        observing.wrap(fetcher, "fetch", fetch_slowly)
