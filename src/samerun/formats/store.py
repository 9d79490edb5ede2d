"""samerun's own store: a folder, for its newest checkpoint, or one manifest in it."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from samerun.formats.checkpoint import Checkpoint, Finding
from samerun.formats.damage import Damaged, parsing
from samerun.formats.tensors import Stored, Tensor, Tiled
from samerun.store import problems
from samerun.store.backend import CHECKPOINTS, DATA
from samerun.store.catalog import MANIFEST_NAME, Catalog
from samerun.store.manifest import DTYPES, Manifest, split

ABOUT = ("id", "run", "parent", "time", "capability", "versions", "metrics")
NUMBERS = {"$int": int, "$float": float, "$bytes": bytes.fromhex}


def matches(path: Path) -> bool:
    manifests = (path / CHECKPOINTS).glob("*.json") if path.is_dir() else [path]
    return any(MANIFEST_NAME.fullmatch(it.name) and it.absolute().parent.name == CHECKPOINTS for it in manifests)


def read(path: Path) -> Checkpoint:
    root = path if path.is_dir() else path.absolute().parents[1]
    catalog = Catalog(root)
    found = catalog.find(None if path.is_dir() else path.stem)
    try:
        manifest = catalog.manifest(found)
    except problems.Damaged as error:
        raise Damaged("malformed", error.problem) from None

    def verify() -> Iterator[Finding]:
        try:
            catalog.verify(found)
        except problems.Damaged as error:
            yield Finding("wrong-digest", error.problem)

    checkpoint = Checkpoint("samerun store", files=[root / CHECKPOINTS / f"{found.id}.json"], verify=verify)
    checkpoint.about = {name: msgspec.to_builtins(getattr(manifest, name)) for name in ABOUT}
    checkpoint.about |= {"world_size": manifest.environment.ranks, **manifest.environment.libraries}
    if path.is_dir():
        checkpoint.notes.append(f"Read {found.id}, the newest in the store.")
    if manifest.signer:
        checkpoint.notes.append("Its signature was not checked: `samerun store verify --key` does that.")
    with parsing(found.id, "manifest"):
        _read_state(checkpoint, manifest, root / DATA)
    return checkpoint


def _read_state(checkpoint: Checkpoint, manifest: Manifest, folder: Path) -> None:
    """Rank 0's state. An entry in which another rank differs comes again, under that rank's number."""
    open_file = cache(lambda name: checkpoint.open(folder, name))
    uneven = {item.name.partition("/")[0] for item in manifest.objects if item.ranks}
    checkpoint.state = {"step": manifest.step, "epoch": manifest.epoch, "config": _plain(manifest.config, None)}
    for rank in range(manifest.environment.ranks):
        stored = manifest.objects_of(rank)

        @cache
        def tensor(name: str, stored: Any = stored) -> Tensor:
            dtype = DTYPES[stored[name][0].dtype][0]
            tiles: list[Any] = [
                (it.origin, Stored(dtype, it.shape, open_file(it.file).part(it.offset, it.length)))
                for it in stored[name]
            ]
            return Tiled(dtype, stored[name][0].whole, tiles) if len(tiles) > 1 else tiles[0][1]

        for key, trees in manifest.state.items():
            if not rank or len(trees) > 1 or key in uneven:
                with checkpoint.noting_damage():
                    label = "global_rng" if key == "$rng" else key
                    value = _plain(trees[rank % len(trees)], tensor)
                    checkpoint.state[f"{label}_rank{rank}" if rank else label] = value


def _plain(tree: Any, tensor: Any) -> Any:
    tag, body = split(tree)
    if tag in ("$tensor", "$array"):
        return tensor(body)
    if tag in ("$dict", "$ordered", "$counter"):
        return {key if type(key) in (str, int) else str(key): _plain(item, tensor) for key, item in body}
    if tag in NUMBERS:
        return NUMBERS[tag](body)  # type: ignore[operator]
    if tag in ("$live", "$deque", "$defaultdict", "$scalar"):
        return _plain(body["state"] if tag == "$live" else body[1], tensor)
    if isinstance(body, dict):
        return {key: _plain(item, tensor) for key, item in body.items()}
    return [_plain(item, tensor) for item in body] if isinstance(body, list) else body
