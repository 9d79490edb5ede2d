"""torch.distributed.checkpoint: a pickled `.metadata` that says where each piece of each tensor lies."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from samerun.errors import SamerunError
from samerun.formats.checkpoint import Checkpoint, Finding, mixed_steps
from samerun.formats.damage import Damaged, Malformed, parsing, text
from samerun.formats.folders.pieces import Pieces
from samerun.formats.span import Span
from samerun.formats.tensors import Joined, Shape, Tensor, Tiled, sizes

METADATA = ".metadata"
Piece = tuple[Shape, Shape]  # corner and extent


def matches(path: Path) -> bool:
    return (path / METADATA).is_file()


def read(path: Path) -> Checkpoint:
    checkpoint = Checkpoint("DCP")
    with parsing(METADATA, "DCP index"):
        metadata = checkpoint.load_part(checkpoint.open(path, METADATA)).state
        places = {_piece_key(index.state): place.state for index, place in metadata["storage_data"].items()}
        shards, key_paths = Shards(checkpoint, path, places), metadata.get("planner_data") or {}
        step_counts = defaultdict(list)
        for key, entry in metadata["state_dict_metadata"].items():
            with checkpoint.noting_damage():
                is_tensor = entry.kind.endswith(".TensorStorageMetadata")
                value = shards.tensor(key, entry.state) if is_tensor else shards.load(key)
                _place(checkpoint.state, key_paths.get(key) or [text(key)], value)
                if key.endswith(".step") and is_tensor and not value.shape:
                    step_counts[places[key, ()]["relative_path"]].append(value.item())
        checkpoint.faults += _mixed_saves(step_counts)
        checkpoint.about["world_size"] = len({re.sub(r"_\d+\.distcp$", "", name) for name in shards.ends})
    return checkpoint


def _place(state: dict[Any, Any], key_path: Sequence[Any], value: Any) -> None:
    """Undo DCP's flattening. A list comes back as a dictionary from its indexes."""
    *parents, last = (part if type(part) is int else text(part) for part in key_path)
    for parent in parents:
        state = state.setdefault(parent, {})
    state[last] = value


def _mixed_saves(step_counts: dict[str, list[Any]]) -> Iterator[Finding]:
    """Ranks share out the optimizer's step counts. Counts that split cleanly by file are from two saves."""
    by_file = {name: set(counts) for name, counts in step_counts.items() if len(counts) > 1}
    if all(len(counts) == 1 for counts in by_file.values()):
        files = {counts.pop(): name for name, counts in by_file.items()}
        if len(files) > 1:
            yield mixed_steps({name: step for step, name in files.items()})


def _piece_key(index: dict[str, Any]) -> tuple[str, Shape | None]:
    return text(index["fqn"]), None if index.get("offset") is None else sizes(index["offset"])


class Shards:
    def __init__(self, checkpoint: Checkpoint, folder: Path, places: dict[Any, dict[str, Any]]) -> None:
        self.places, self.pieces = places, Pieces(checkpoint)
        self.open = cache(lambda name: checkpoint.open(folder, name))
        self.load_file = cache(lambda name: checkpoint.load_part(self.open(name)))
        self.ends: dict[str, int] = {}
        for place in places.values():
            name, end = text(place["relative_path"]), sum(sizes([place["offset"], place["length"]]))
            self.ends[name] = max(self.ends.get(name, 0), end)
        self.is_safetensors = cache(lambda name: self.open(name).read(8, 1) == b"{")

    def load(self, key: str, corner: Shape | None = None, extent: Shape | None = None) -> Any:
        place = self.places.get((key, corner))
        if place is None:
            raise Damaged("missing-shard", f"The index does not say where a piece of {key} is.")
        if place.get("transform_descriptors"):
            raise SamerunError("unsupported", f"{key} was saved through a DCP stream extension.")
        name = place["relative_path"]
        if self.is_safetensors(name):
            return self.load_file(name)[key]
        # Measured against the end of the whole shard, so that a cut is one fault and not one a tensor.
        shard: Span = self.open(name).part(0, self.ends[name])
        return self.pieces.load(shard.part(place["offset"], place["length"]), extent)

    def tensor(self, key: str, entry: dict[str, Any]) -> Tensor:
        properties, shape = entry["properties"].state, sizes(entry["size"])
        dtype = (properties["dtype"] if isinstance(properties, dict) else properties[0]).removeprefix("torch.")
        chunks = ((sizes(chunk.state["offsets"]), sizes(chunk.state["sizes"])) for chunk in entry["chunks"])
        pieces = sorted(piece for piece in chunks if math.prod(piece[1]))
        _check_cover(key, shape, pieces)
        tiles = [(corner, self.load(key, corner, extent)) for corner, extent in pieces]
        for (_, tile), (_, extent) in zip(tiles, pieces, strict=True):
            if not isinstance(tile, Tensor) or (tile.dtype, tile.shape) != (dtype, extent):
                raise Damaged("wrong-shard", f"A piece of {key} is not the tensor that the index describes.")
        if all(extent[1:] == shape[1:] for _, extent in pieces):
            return Joined(dtype, shape, [(tile, 0, tile.count) for _, tile in tiles])
        return Tiled(dtype, shape, tiles)


def _check_cover(key: str, shape: Shape, pieces: list[Piece]) -> None:
    reaching: list[Piece] = []
    for corner, extent in pieces:
        if any(start + size > whole for start, size, whole in zip(corner, extent, shape, strict=True)):
            raise Malformed(f"a piece of {key} lies outside it")
        # The pieces are sorted, so only those that reach this one's first row can overlap it.
        reaching = [other for other in reaching if not shape or other[0][0] + other[1][0] > corner[0]]
        for other in reaching:
            if all(a < b + m and b < a + n for a, n, b, m in zip(corner, extent, *other, strict=True)):
                raise Damaged("overlapping-shards", f"Two pieces of {key} overlap at {list(corner)}.")
        reaching.append((corner, extent))
    covered, count = sum(math.prod(extent) for _, extent in pieces), math.prod(shape)
    if covered < count:
        raise Damaged("uncovered-shards", f"The pieces of {key} cover {covered:,} of its {count:,} elements.")
