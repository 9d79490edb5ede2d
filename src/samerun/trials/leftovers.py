"""An earlier run's files in a hard-coded folder, which the job should neither see nor touch."""

import os
from pathlib import Path

from samerun.errors import SamerunError
from samerun.formats.contents import read_contents
from samerun.jobs.run import Run
from samerun.probe.naming import family
from samerun.trials.bench import Bench

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".tar", ".pkl", ".npz", ".zip", ".gz")
MOST_FILES_READ = 32


def find(bench: Bench, run: Run, is_usable: bool) -> set[Path]:
    workspace = bench.workspace

    def existing(action: str) -> list[Path]:
        ours = (Path(use.path) for use in run.trace.files(action) if use.passes == 0)
        real = (workspace.real(path) for path in ours if path.is_relative_to(workspace.root))
        return [path for path in dict.fromkeys(real) if path.exists() and not _is_hidden(bench, path)]

    read = existing("read")
    loaded = [path for path in read if path.suffix in CHECKPOINT_SUFFIXES or path.name == ".metadata"]
    stale = _like_its_own(bench, run, set(read))
    for path in loaded[:MOST_FILES_READ]:
        if not is_usable or _holds_optimizer_state(path):
            stale |= _with_its_run(path, workspace.origin)
    if not is_usable:  # It may refuse a folder that exists, or find its work there already done.
        stale |= {path for path in existing("mkdir") if not workspace.origin.is_relative_to(path)}
    return {path for path in stale if not _is_hidden(bench, path)}


def _is_hidden(bench: Bench, path: Path) -> bool:
    return not bench.workspace.hidden.isdisjoint((path, *path.parents))


def _holds_optimizer_state(path: Path) -> bool:
    try:
        return read_contents(path.parent if path.name == ".metadata" else path).has_optimizer_state
    except SamerunError:
        return False


def _with_its_run(checkpoint: Path, origin: Path) -> set[Path]:
    """The folder of the run that wrote a checkpoint; or in the working folder, just the files like it."""
    while not origin.is_relative_to(checkpoint.parent):
        checkpoint = checkpoint.parent
        if "#" not in family(checkpoint.name):
            return {checkpoint}
    return {path for path in checkpoint.parent.iterdir() if family(path.name) == family(checkpoint.name)}


def _like_its_own(bench: Bench, run: Run, read: set[Path]) -> set[Path]:
    """Files where the job saves that are versions of what it saves, or other checkpoints that it ignores."""
    workspace = bench.workspace
    saved = {workspace.files / name for save in run.saves if save.index for name in save.changed}
    families: dict[Path, set[str]] = {}
    for path in (workspace.real(path) for path in saved if path.is_relative_to(workspace.root)):
        # Numbered folders are versions too, and may lie below a folder with a number in its name.
        for part in (path, *(above for above in path.parents if not workspace.origin.is_relative_to(above))):
            if part == path or "#" in family(part.name):
                families.setdefault(part.parent, set()).add(family(part.name))
    return {
        path
        for folder, names in families.items()
        if os.path.isdir(folder)
        for path in folder.iterdir()
        if family(path.name) in names
        or (path.suffix in CHECKPOINT_SUFFIXES and path not in read and folder != workspace.origin)
    }
