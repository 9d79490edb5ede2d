"""What all the runs of one check share."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from samerun.errors import SamerunError
from samerun.formats.contents import Contents, read_contents
from samerun.formats.tensors import Tensor
from samerun.jobs.run import Decision, Order, Run, execute
from samerun.jobs.snapshots import Snapshot
from samerun.jobs.workspace import Workspace
from samerun.probe import FORK_VARIABLE, REPAIR_VARIABLE
from samerun.probe.gpu import checksum
from samerun.probe.plan import Determinism, Drill, Plan
from samerun.settings import Settings

Progress = Callable[[Run], None]

DCP_INDEX = ".metadata"


def _gpu_digest(tensor: Tensor) -> int:
    return checksum.on_host(tensor.blocks())


@dataclass
class Bench:
    workspace: Workspace
    settings: Settings
    progress: Progress
    deterministic: Determinism | None = None
    repair: Path | None = None
    drill: Drill | None = None
    must_die: Callable[[Run], bool] = lambda _: False
    lingering: dict[int, float] = field(default_factory=dict)
    clocks: set[tuple[str, str]] = field(default_factory=set)
    """Saved tensors, by file family and key, that differ even between two resumes of one checkpoint."""
    _contents: dict[tuple[str, ...], Contents | SamerunError] = field(default_factory=dict)

    def run(
        self,
        name: str,
        start: Snapshot,
        decide: Callable[[Run], Decision],
        plan: Plan | None = None,
        *,
        checkpoint: tuple[str, int] | None = None,
        fork: str | None = "use",
        words: tuple[str, ...] = (),
    ) -> Run:
        """Every run starts here. Given a `checkpoint`'s name and step, the job is told to resume from it."""
        workspace, job, settings = self.workspace, self.workspace.job, self.settings
        written = (name for name in workspace.tree.written(start) if start[name].kind == "file")
        plan = msgspec.structs.replace(
            plan or Plan(),
            checkpoint_files=frozenset(f"{workspace.files}/{name}" for name in written),
            save_every=job.save_every,
            deterministic=self.deterministic,
            drill=self.drill,
            sample_weights=bool(settings.tolerance or settings.repeats),
        )
        order = Order(name, words or job.command, start, plan, decide, settings.timeout, self.must_die, self.lingering)
        if checkpoint:
            order.words = words or job.resuming
            order.values = {"checkpoint": str(workspace.files / checkpoint[0]), "step": str(checkpoint[1])}
        if fork and settings.fork:
            order.variables[FORK_VARIABLE] = fork
        if self.repair:
            order.variables[REPAIR_VARIABLE] = str(self.repair)
        if self.deterministic:
            order.variables["CUBLAS_WORKSPACE_CONFIG"] = os.environ.get("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            order.variables["FLASH_ATTENTION_DETERMINISTIC"] = "1"  # Transformers passes it on to flash-attn.
        return execute(workspace, order, self.progress)

    def reset(self) -> None:
        self.workspace.reset()
        self._contents.clear()

    def contents(self, snapshot: Snapshot, name: str, as_on_gpu: bool = False) -> Contents | SamerunError:
        """What a file in a snapshot holds, or why it cannot be read. A DCP index stands for its folder."""
        folder, _, base = name.rpartition("/")
        parts = [name]
        if base == DCP_INDEX:
            parts += [n for n in snapshot if n.rpartition("/")[0] == folder and n.endswith(".distcp")]
        key = (*(snapshot[part].source for part in parts), "gpu" if as_on_gpu else "host")
        if key not in self._contents:
            path = Path(key[0])
            if base == DCP_INDEX:
                path = self.workspace.new_folder()
                for part in parts:
                    os.link(snapshot[part].source, path / part.rpartition("/")[2])
            try:
                self._contents[key] = read_contents(path, _gpu_digest) if as_on_gpu else read_contents(path)
            except SamerunError as error:
                self._contents[key] = error
            if base == DCP_INDEX:
                shutil.rmtree(path)
        return self._contents[key]

    def readable(self, snapshot: Snapshot, names: list[str], as_on_gpu: bool = False) -> dict[str, Contents]:
        found = {name: self.contents(snapshot, name, as_on_gpu) for name in names if not name.endswith(".distcp")}
        return {name: contents for name, contents in found.items() if isinstance(contents, Contents)}
