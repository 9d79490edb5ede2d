"""Times the stages of a recovery, up to the end of its first step."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from samerun.probe import files, imports, observing
from samerun.probe.events import Spent
from samerun.probe.link import link

_STAGES = {
    "process start": ["importlib._bootstrap:_find_and_load"],
    "download or read": [
        "torch:load",
        "pathlib:Path.read_bytes",
        "pickle:load",
        "numpy:load",
        "orbax.checkpoint:Checkpointer.restore",
        "safetensors.torch:load_file",
        "torch.distributed.checkpoint.filesystem:FileSystemReader.read_data",
        "fsspec.spec:AbstractFileSystem.get",
        "shutil:copyfile",
        "samerun.store.reader:Reader.fill",
    ],
    "validation": [
        *(f"hashlib:{name}" for name in ("md5", "sha1", "sha256", "sha512", "file_digest")),
        "samerun.store.catalog:Catalog._unsealed",
        "samerun.store.reader:Reader.check_files",
    ],
    "resharding": ["torch.distributed.checkpoint.default_planner:DefaultLoadPlanner.create_local_plan"],
    "applying state": [
        "torch.nn:Module.load_state_dict",
        "torch.optim:Optimizer.load_state_dict",
        "torch.optim.lr_scheduler:LRScheduler.load_state_dict",
        "torch.distributed.checkpoint.state_dict:set_state_dict",
    ],
    "input position": [
        "torch.utils.data:DataLoader.__iter__",
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__",
        "torchdata.stateful_dataloader:StatefulDataLoader.__iter__",
    ],
}


class _Stopwatch(observing.Observer):
    def __init__(self) -> None:
        self.is_running, self.has_read, self.step_began = True, False, 0.0
        self.open = threading.local()

    def note(self, stage: str, start: float) -> None:
        if self.is_running:
            link.emit(Spent(stage, start, time.time(), threading.get_ident() != link.trainer))

    def timed(self, stage: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.is_running or vars(self.open).get(stage):
            return original(*args, **kwargs)
        vars(self.open)[stage], start = True, time.time()
        try:
            return original(*args, **kwargs)
        finally:
            vars(self.open)[stage] = False
            # Until a checkpoint is opened, files are read and hashed for other ends.
            if self.has_read or stage in ("process start", "resharding"):
                self.note(stage, start)

    def file_used(self, action: files.Action, path: str) -> None:
        if action == "read" and not self.has_read and path in link.plan.checkpoint_files:
            self.has_read, self.step_began = True, 0.0
            self.note("opened", time.time())

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        if observing.call_may_train():
            self.step_began = self.step_began or time.time()

    def backward_begins(self, losses: tuple[Any, ...], inputs: tuple[Any, ...] | None) -> None:
        self.step_began = self.step_began or time.time()

    def backward_ended(self) -> None:
        if observing.reported or not observing.optimizers:
            self._stop()

    def update_ended(self, optimizer: Any) -> None:
        if link.passes:
            self._stop()

    def _stop(self) -> None:
        self.note("first step", self.step_began or time.time())
        self.is_running = False


def start() -> None:
    watch = _Stopwatch()
    watch.note("process start", 0.0)
    observing.observers.append(watch)
    files.listeners.append(watch.file_used)
    for stage, targets in _STAGES.items():
        for module, _, path in (target.partition(":") for target in targets):
            imports.after(module, functools.partial(_time, path.split("."), functools.partial(watch.timed, stage)))


def _time(path: list[str], around: Callable[..., Any], module: object) -> None:
    observing.wrap(functools.reduce(getattr, path[:-1], module), path[-1], around)
