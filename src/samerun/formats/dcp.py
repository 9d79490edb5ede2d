"""torch.distributed.checkpoint: a pickled `.metadata` that says where each piece of each tensor lies."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

from samerun.errors import SamerunError
from samerun.formats.checkpoint import Checkpoint, Finding
from samerun.formats.damage import Damaged, Malformed, parsing
from samerun.formats.span import Span
from samerun.formats.tensors import Joined, Shape, Tensor, Tiled, sizes

METADATA = ".metadata"
Piece = tuple[Shape, Shape]  # corner and extent


def matches(path: Path) -> bool:
    return (path / METADATA).is_file()


def read(path: Path) -> Checkpoint:
    checkpoint = Checkpoint("DCP")
    with parsing(METADATA, "DCP index"):
        metadata = checkpoint.load(checkpoint.open(path, METADATA))[0].state
        places = {_piece_key(index.state): place.state for index, place in metadata["storage_data"].items()}
        shards = Shards(checkpoint, path, places)
        for key, entry in metadata["state_dict_metadata"].items():
            try:
                is_tensor = entry.kind.endswith(".TensorStorageMetadata")
                checkpoint.state[key] = (
                    shards.tensor(key, entry.state) if is_tensor else shards.load(key, None)
                )
            except Damaged as error:
                checkpoint.faults.append(Finding.of(error))
        ranks = {re.sub(r"_\d+\.distcp$", "", place["relative_path"]) for place in places.values()}
    checkpoint.about["world_size"] = len(ranks)
    return checkpoint


def _piece_key(index: dict[str, Any]) -> tuple[str, Shape | None]:
    return "".join(index["fqn"]), None if index.get("offset") is None else sizes(index["offset"])


class Shards:
    def __init__(self, checkpoint: Checkpoint, folder: Path, places: dict[Any, dict[str, Any]]) -> None:
        self.checkpoint, self.places = checkpoint, places
        self.open = cache(lambda name: checkpoint.open(folder, name))
        self.load_file = cache(lambda name: checkpoint.load(self.open(name))[0])
        self.ends: dict[str, int] = {}
        for place in places.values():
            name, end = place["relative_path"], sum(sizes([place["offset"], place["length"]]))
            self.ends[name] = max(self.ends.get(name, 0), end)
        self.is_safetensors = cache(lambda name: self.open(name).read(8, 1) == b"{")

    def load(self, key: str, corner: Shape | None) -> Any:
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
        return self.checkpoint.load(shard.part(place["offset"], place["length"]))[0]

    def tensor(self, key: str, entry: dict[str, Any]) -> Tensor:
        properties, shape = entry["properties"].state, sizes(entry["size"])
        dtype = (properties["dtype"] if isinstance(properties, dict) else properties[0]).removeprefix(
            "torch."
        )
        chunks = ((sizes(chunk.state["offsets"]), sizes(chunk.state["sizes"])) for chunk in entry["chunks"])
        pieces = sorted(piece for piece in chunks if math.prod(piece[1]))
        _check_cover(key, shape, pieces)
        tiles = [(corner, self.load(key, corner)) for corner, _ in pieces]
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
