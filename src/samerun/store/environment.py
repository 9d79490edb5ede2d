"""Records where a checkpoint was made, and refuses to resume it where the user's rules forbid that."""

import functools
import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from samerun.errors import SamerunError
from samerun.store.manifest import Environment, Manifest, Versions

Closeness = Literal["major", "minor", "exact"]
PARTS_COMPARED = {"major": 1, "minor": 2, "exact": None}
RECORDED_IF_IMPORTED = ("torch", "numpy", "torchdata", "transformers", "peft", "accelerate", "lightning")


@functools.cache
def version_of(library: str) -> str:
    try:
        return platform.python_version() if library == "python" else importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def describe(named: Iterable[str], ranks: int, devices: Iterable[str]) -> Environment:
    libraries = {"python", "samerun", *named, *(name for name in RECORDED_IF_IMPORTED if name in sys.modules)}
    return Environment(
        program=os.path.basename(sys.argv[0]),  # not its arguments, which may hold credentials
        platform=f"{sys.platform}-{platform.machine()}",
        libraries={name: version_of(name) for name in sorted(libraries)},
        ranks=ranks,
        devices=sorted(set(devices)),
        durability="best_effort" if sys.platform == "win32" else "synced",
    )


def check_versions(manifest: Manifest, versions: Versions, weights_only: bool) -> None:
    for name, now in msgspec.structs.asdict(versions).items():
        saved = getattr(manifest.versions, name)
        if saved != now and (not weights_only or (name == "architecture" and now is not None)):
            problem = f"{manifest.id} was saved with {name}={saved!r}, and this store has {name}={now!r}."
            raise SamerunError("version-mismatch", problem, "Use the same version, or another folder.")


def check_resumable(manifest: Manifest, policy: Mapping[str, Closeness], ranks: int) -> None:
    saved = manifest.environment
    if manifest.capability == "weights_only":
        problem = f"{manifest.id} holds weights only, so training cannot resume from it."
        raise SamerunError("weights-only", problem, "Pass weights_only=True to load just the weights.")
    if manifest.capability == "replay_oriented":
        policy = dict.fromkeys(saved.libraries.keys() - {"samerun"}, "exact")
        if saved.ranks != ranks:
            raise SamerunError("topology", f"{manifest.id} replays on {saved.ranks} ranks, not {ranks}.")
    for library, closeness in policy.items():
        then, now, parts = (saved.libraries.get(library, "unknown"), version_of(library), PARTS_COMPARED[closeness])
        if then.split(".")[:parts] != now.split(".")[:parts]:
            problem = f"{manifest.id} was saved with {library} {then}, and this is {now}."
            raise SamerunError("library-mismatch", problem, f"The policy asks for the same {closeness} version.")
