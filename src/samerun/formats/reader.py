"""Open any checkpoint: a format from an entry point if one claims it, and otherwise one of our own."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from samerun.errors import SamerunError
from samerun.formats import store
from samerun.formats.checkpoint import Checkpoint, Format
from samerun.formats.folders.assembly import read_folder
from samerun.formats.folders.manifests import attach_manifest

ENTRY_POINTS = "samerun.formats"


@cache
def added_formats() -> list[Format]:
    return [entry.load() for entry in entry_points(group=ENTRY_POINTS)]


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.exists():
        raise SamerunError("no-such-path", f"{path} does not exist.")
    for added in (*added_formats(), store):
        if added.matches(path):
            return added.read(path)
    checkpoint = _read_folder(path) if path.is_dir() else Checkpoint.of_file(path)
    if isinstance(checkpoint.state, dict) and "pytorch-lightning_version" in checkpoint.state:
        checkpoint.format = "Lightning"
    attach_manifest(checkpoint, path)
    checkpoint.faults = list(dict.fromkeys(checkpoint.faults))
    return checkpoint


def _read_folder(path: Path) -> Checkpoint:
    checkpoint = read_folder(path)
    if all(file.suffix == ".json" for file in checkpoint.files) and not checkpoint.faults:
        raise SamerunError("unknown-format", f"{path} holds no checkpoint file.")
    if checkpoint.format == "folder" and len(checkpoint.state) == 1 and not checkpoint.faults:
        # A folder around one thing is that thing.
        (checkpoint.state,) = checkpoint.state.values()
    return checkpoint
