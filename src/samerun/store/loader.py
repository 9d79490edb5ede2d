"""`samerun.DataLoader`: resumes in mid-epoch with the same samples and the same random augmentation.

Each batch is made under RNGs seeded from its position, so no worker's RNG needs saving, and loading never
draws from the generators that training uses. torchdata carries the state of datasets that have one.
"""

import copy
import dataclasses
import functools
import itertools
import os
import signal
import sys
import threading
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

from samerun.errors import SamerunError
from samerun.store import rng
from samerun.store.problems import warn
from samerun.store.ranks import position

ORDER, BATCH, WORKER = range(3)  # separate streams of random numbers
INDEX_BLOCK = 256


def _state_of(value: Any) -> Any:
    return copy.deepcopy(value.state_dict()) if hasattr(value, "load_state_dict") else None


def _load(value: Any, state: Any) -> None:
    if state is not None:
        value.load_state_dict(copy.deepcopy(state))


@dataclasses.dataclass
class _Epoch:
    """What a worker needs to make the batches of one epoch."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    key: tuple[int, ...]


class _Indexed(_Epoch, data.Dataset[Any]):
    def __getitem__(self, job: tuple[int, Any]) -> tuple[int, Any]:
        number, indices = job
        with rng.seeded(BATCH, *self.key, number):
            if not self.batched:
                samples = self.dataset[indices]
            elif fetch_many := getattr(self.dataset, "__getitems__", None):
                samples = fetch_many(indices)
            else:
                samples = [self.dataset[index] for index in indices]
            return _checksum(indices), self.collate(samples)

    def state_dict(self) -> dict[str, Any]:
        return {"dataset": [_state_of(self.dataset)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _load(self.dataset, state["dataset"][0])


@dataclasses.dataclass
class _Streamed(_Epoch, data.IterableDataset[Any]):
    size: int
    drop_last: bool
    count: int = 0
    ended: bool = False
    samples: Iterator[Any] | None = None
    loaded: dict[str, Any] | None = None  # some datasets report a loaded state only once they move on

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return self

    def __next__(self) -> tuple[int, Any]:
        if self.ended:
            raise StopIteration
        self.loaded = None
        with self._seeded():
            self.samples = iter(self.dataset) if self.samples is None else self.samples
            samples = list(itertools.islice(self.samples, self.size))
            self.count, self.ended = self.count + 1, len(samples) < self.size
            if not samples or (self.ended and self.drop_last):
                raise StopIteration
            return 0, self.collate(samples if self.batched else samples[0])

    def _seeded(self) -> Any:
        worker = data.get_worker_info()
        return rng.seeded(BATCH, *self.key, worker.id if worker else 0, self.count)

    def state_dict(self) -> dict[str, Any]:
        # One list, which torchdata sends whole, where it would send a dict as differences.
        inner = None if self.samples is self.dataset else _state_of(self.samples)
        return self.loaded or {"stream": [self.count, self.ended, _state_of(self.dataset), inner]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        count, ended, dataset, inner = state["stream"]
        _load(self.dataset, dataset)
        if dataset is None and inner is None and not ended:
            for _ in range(count):
                next(self)
        elif count and not ended:
            with self._seeded():
                self.samples = iter(self.dataset)
            _load(self.samples, inner)
        self.count, self.ended, self.loaded = count, ended, state


def _checksum(indices: Any) -> int:
    return zlib.crc32(repr(indices).encode())


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(source: _Epoch, setup: Callable[[int], None] | None, shielded: bool, worker: int) -> None:
    if shielded:
        threading.Thread(target=_end_when_parent_asks, daemon=True).start()
    info = data.get_worker_info()
    object.__setattr__(info, "dataset", source.dataset)  # the user's code expects its own dataset here
    if setup:
        with rng.seeded(WORKER, *source.key, worker):
            setup(worker)


def _end_when_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


class DataLoader(data.DataLoader[Any]):
    """Takes the arguments of torch's DataLoader, and a `seed`, by default drawn from torch's RNG."""

    resumes_exactly = True

    def __init__(self, dataset: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
        super().__init__(dataset, *args, **options)
        if not getattr(self, "in_order", True):  # New in torch 2.6.
            raise SamerunError("inexact-loader", "With in_order=False, batches come in no repeatable order.")
        self.seed = int(torch.randint(1 << 62, (), generator=self.generator, device="cpu")) if seed is None else seed
        self.epoch = 0  # the one under way, or else the next
        self._begin(0)
        self._saved_at: tuple[int, int] | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of this epoch. A restored position in that same epoch is kept."""
        if epoch != self.epoch or self._started:
            self._begin(epoch)

    def _begin(self, epoch: int) -> None:
        self.epoch, self.batches, self._started = epoch, 0, False
        self._last_batch = 0
        self._sampler_states: list[Any] | None = None
        self._inner: Any = None
        self._inner_state: Any = None

    def state_dict(self) -> dict[str, Any]:
        self._saved_at = (self.epoch, self.batches)
        stateful = isinstance(self.dataset, data.IterableDataset) or hasattr(self.dataset, "load_state_dict")
        workers = self._inner.state_dict() if stateful and self._inner is not None else self._inner_state
        return {
            "layout": self._layout(stateful),
            "seed": self.seed,
            "epoch": self.epoch,
            "batches": self.batches,
            "last_batch": self._last_batch,
            "samplers": self._samplers_at_epoch_start(),
            "dataset": _state_of(self.dataset),
            "workers": copy.deepcopy(workers),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, now in self.state_dict()["layout"].items():
            if (saved := state["layout"][name]) != now:
                problem = f"The loader was saved with {name} {saved}, and has {now} now."
                raise SamerunError("loader-changed", problem, "Leave it out of the state, and pass partial=True.")
        self._begin(state["epoch"])
        self.seed, self.batches, self._last_batch = state["seed"], state["batches"], state["last_batch"]
        self._inner_state, self._sampler_states = state["workers"], state["samplers"]
        _load(self.dataset, state["dataset"])
        for sampler, saved in zip(self._samplers(), state["samplers"], strict=True):
            _load(sampler, saved)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._started:
            if self._saved_at == (self.epoch, self.batches):
                problem = f"Epoch {self.epoch} was cut short after a save, and a resume would finish it."
                warn("epoch-cut-short", f"{problem} Call loader.set_epoch(epoch) before each pass.")
            self._begin(self.epoch + 1)
        self._started = True
        epoch, batches, samplers = self.epoch, self.batches, self._samplers_at_epoch_start()
        inner = self._inner_loader()
        for checksum, batch in self._start(inner):
            batches += 1
            # Set anew for each batch, in case another pass over this loader ran meanwhile.
            self.epoch, self.batches, self._last_batch, self._started = epoch, batches, checksum, True
            self._sampler_states, self._inner = samplers, inner
            yield batch
        self._begin(epoch + 1)

    def _layout(self, stateful: bool) -> dict[str, Any]:
        return {
            "length": len(self.dataset) if isinstance(self.dataset, Sized) else None,
            "batch_size": self.batch_size,
            "ranks": position()[1],
            "num_workers": self.num_workers if stateful else None,
        }

    def _samplers(self) -> list[Any]:
        chain: list[Any] = [self._index_sampler]
        while (inner := getattr(chain[-1], "batch_sampler", getattr(chain[-1], "sampler", None))) is not None:
            chain.append(inner)
        return chain

    def _samplers_at_epoch_start(self) -> list[Any]:
        # torchdata's DistributedSampler counts what it has yielded, and we do the skipping ourselves.
        return self._sampler_states or [
            None if isinstance(it, data.DistributedSampler) else _state_of(it) for it in self._samplers()
        ]

    def _inner_loader(self) -> Any:
        for part in (self.dataset, *self._samplers()):
            if hasattr(part, "set_epoch"):
                part.set_epoch(self.epoch)
        key, batched = (self.seed, self.epoch, position()[0]), self.batch_sampler is not None
        source: _Epoch
        if isinstance(self.dataset, data.IterableDataset):
            source = _Streamed(self.dataset, self.collate_fn, batched, key, self.batch_size or 1, self.drop_last)
            jobs = None
        else:
            source, jobs = _Indexed(self.dataset, self.collate_fn, batched, key), _Jobs(self)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            inner = StatefulDataLoader(
                source,
                batch_size=None,
                sampler=jobs,
                collate_fn=_unchanged,
                generator=torch.Generator().manual_seed(_checksum(key)),
                worker_init_fn=functools.partial(_start_worker, source, self.worker_init_fn, self._shielded()),
                num_workers=self.num_workers,
                pin_memory=self.pin_memory,
                timeout=self.timeout,
                prefetch_factor=self.prefetch_factor,
                multiprocessing_context=self.multiprocessing_context,
            )
        inner.load_state_dict(copy.deepcopy(self._inner_state) or {})
        return inner

    def _shielded(self) -> bool:
        """Schedulers signal the whole process group. If the script means to save first, workers must last."""
        return sys.platform == "linux" and callable(signal.getsignal(signal.SIGTERM))

    def _start(self, inner: Iterable[Any]) -> Iterator[Any]:
        if not self._shielded():
            return iter(inner)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # the workers inherit this
        try:
            return iter(inner)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Jobs:
    """The numbered index batches that are left in an epoch. Skipping some loads no sample."""

    def __init__(self, loader: DataLoader) -> None:
        key = (ORDER, loader.seed, loader.epoch)
        for sampler in loader._samplers():
            if isinstance(getattr(sampler, "generator", None), torch.Generator):
                sampler.generator = torch.Generator().manual_seed(_checksum(key))
        self._jobs = enumerate(self._indices(loader._index_sampler, key))
        if loader.batches:
            _, last = next(itertools.islice(self._jobs, loader.batches - 1, None), (0, None))
            if _checksum(last) != loader._last_batch:
                raise SamerunError(
                    "loader-changed",
                    f"The sampler does not repeat its order for epoch {loader.epoch}.",
                    "If it keeps random state of its own, give it state_dict() and load_state_dict().",
                )

    @staticmethod
    def _indices(sampler: Any, key: tuple[int, ...]) -> Iterator[Any]:
        indices = itertools.chain.from_iterable([sampler])  # so that iter(sampler) is seeded too
        for number in itertools.count():
            with rng.seeded(*key, number):
                block = list(itertools.islice(indices, INDEX_BLOCK))
            if not block:
                return
            yield from block

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return self._jobs

    # Having a state keeps torchdata from skipping the batches that are already skipped.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The position comes from the loader."""
